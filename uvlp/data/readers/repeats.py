"""Drops sentences that came before. Text and hashes wait on disk, so memory stays nearly flat."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from hashlib import blake2b
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from uvlp.data.readers.sentences import Batch
from uvlp.data.skips import Skips

BUCKETS = 128  # equal hashes share a bucket, and one bucket at a time is in memory


def _firsts(buckets: Sequence[IO[bytes]], count: int) -> np.ndarray:
    """For each sentence, whether it is the first with its hash."""
    is_first = np.zeros(count, bool)
    for bucket in buckets:
        bucket.seek(0)
        hashes, numbers = np.frombuffer(bucket.read(), ">u8").reshape(-1, 2).T
        is_first[numbers[np.unique(hashes, return_index=True)[1]]] = True
    return is_first


def without_repeats(batches: Iterable[Batch], scratch: Path, skips: Skips) -> Iterator[Batch]:
    with ExitStack() as stack:
        waiting, *buckets = (
            stack.enter_context(TemporaryFile(dir=scratch)) for _ in range(1 + BUCKETS)
        )
        count = 0
        for batch in batches:
            fields = str(batch.file), batch.read_as, batch.sentences, batch.places
            waiting.write(f"{json.dumps(fields)}\n".encode())
            for sentence in batch.sentences:
                digest = blake2b(sentence.casefold().encode(), digest_size=8).digest()
                buckets[digest[0] % BUCKETS].write(digest + count.to_bytes(8))
                count += 1
        is_first = iter(_firsts(buckets, count))
        waiting.seek(0)
        for file, read_as, sentences, places in map(json.loads, waiting):
            batch = Batch(Path(file), read_as)
            for sentence, place in zip(sentences, places, strict=True):
                if next(is_first):
                    batch.sentences.append(sentence)
                else:
                    skips.note(place, "a duplicate", sentence)
            yield batch
