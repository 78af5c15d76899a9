"""The items of a list in a JSON file that may be larger than the memory."""

from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import TextIO

import ijson

from uvlp.data.readers.lines import position
from uvlp.errors import UserError


def json_items(path: Path, file: TextIO, key: str | None) -> Iterator[object]:
    """Of the list under `key`, or with None of the list that is the whole file."""
    # ijson wants bytes, and the text has already lost its byte order mark.
    utf8 = SimpleNamespace(read=lambda size: file.read(size).encode(errors="surrogateescape"))
    try:
        yield from ijson.items(utf8, f"{key}.item" if key else "item", use_float=True)
    except (ijson.JSONError, UnicodeError) as error:
        why = " ".join(str(error).partition("(right here)")[0].split())
        raise UserError(
            f"{path} is not whole JSON in UTF-8, before byte {position(file):,} ({why:.120}); "
            "mend it. A file of one JSON object a line must be named .jsonl"
        ) from None
