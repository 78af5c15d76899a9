"""The lines of a UTF-8 text file, gzipped or not."""

import gzip
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TextIO

from uvlp.data.skips import Faulty, Skips
from uvlp.errors import UserError

MAX_LINE_CHARACTERS = 1 << 24
BLOCK_CHARACTERS = 1 << 19
# Bytes that are not UTF-8 decode to surrogates; UTF-16 and binary files are full of NULs.
NOT_TEXT = re.compile("[\x00\ud800-\udfff]")
NOT_UTF8 = Faulty("not UTF-8 text", "save the file as UTF-8")

Block = tuple[int, str]  # the number of the first line, and whole lines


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


def position(file: IO[Any]) -> int:
    """In the file on disk, which for a gzipped one is not what `tell` gives."""
    with suppress(OSError):  # a pipe has none
        return os.lseek(file.fileno(), 0, os.SEEK_CUR)
    return 0


def read_blocks(path: Path, file: TextIO) -> Iterator[Block]:
    first = 1
    while block := file.read(BLOCK_CHARACTERS):
        block += file.readline(MAX_LINE_CHARACTERS)
        last_start = block.rfind("\n", 0, -1) + 1
        if len(block) - last_start >= MAX_LINE_CHARACTERS:
            number = first + block.count("\n", 0, last_start)
            raise UserError(
                f"{path}:{number} reaches the limit of {MAX_LINE_CHARACTERS:,} characters a line; "
                "break it into lines"
            )
        yield first, block.replace("\n\ufeff", "\n").lstrip("\ufeff")  # joined files have BOMs
        first += block.count("\n")


def block_lines(path: Path, block: Block) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, with its place."""
    (first, text), name = block, str(path)
    for number, line in enumerate(text.split("\n"), first):
        if line := line.strip():
            yield f"{name}:{number}", line


def read_lines(path: Path, skips: Skips) -> Iterator[tuple[str, str]]:
    """Each line that is UTF-8 and not blank, with its place."""
    with open_text(path) as file:
        for block in read_blocks(path, file):
            for place, line in block_lines(path, block):
                if NOT_TEXT.search(line):
                    skips.fault(place, NOT_UTF8)
                else:
                    yield place, line
