"""The lines of a UTF-8 text file, gzipped or not."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from uvlp.data.skips import Faulty, Skips
from uvlp.errors import UserError

MAX_LINE_CHARACTERS = 1 << 24
# Bytes that are not UTF-8 decode to surrogates; UTF-16 and binary files are full of NULs.
_NOT_TEXT = re.compile("[\x00\udc80-\udcff]")


def format_suffix(path: Path) -> str:
    """`.jsonl` for both boxes.jsonl and BOXES.JSONL.GZ."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            yield file
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise UserError(f"{path} is not a whole gzip file ({error}); fetch it again") from None


def read_lines(path: Path, skips: Skips) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, with its place."""
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
            place = f"{path}:{number}"
            if len(line) == MAX_LINE_CHARACTERS:
                raise UserError(
                    f"{place} reaches the limit of {MAX_LINE_CHARACTERS:,} characters a line; "
                    "break it into lines"
                )
            if _NOT_TEXT.search(line):
                skips.fault(place, Faulty("not UTF-8 text", "save the file as UTF-8"))
            elif line := line.strip().lstrip("\ufeff"):  # joined files have a BOM in the middle
                yield place, line
