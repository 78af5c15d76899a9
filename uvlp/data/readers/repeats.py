"""Knows a sentence that came before, from hashes that are kept on disk."""

import json
from collections.abc import Sequence
from hashlib import blake2b

from uvlp.data.scratch import scratch_database


def _hash(sentence: str) -> int:
    digest = blake2b(sentence.casefold().encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


class Repeats:
    def __init__(self) -> None:
        self._database = scratch_database("CREATE TABLE seen (hash INTEGER PRIMARY KEY)")

    def among(self, sentences: Sequence[str]) -> list[bool]:
        """For each, whether it was given before, in this call or an earlier one."""
        hashes = list(map(_hash, sentences))
        inserted = self._database.execute(
            "INSERT OR IGNORE INTO seen SELECT value FROM json_each(?) RETURNING hash",
            [json.dumps(sorted(hashes))],  # in order, they visit each page of the table once
        )
        new = {value: False for (value,) in inserted}
        return [new.pop(value, True) for value in hashes]

    def close(self) -> None:
        self._database.close()
