"""The .txt captions of an img2dataset or WebDataset tar. Nothing is ever extracted."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

from uvlp.data.readers.lines import MAX_LINE_CHARACTERS
from uvlp.data.readers.passages import Dropped, Passage, Piece, gathered
from uvlp.data.readers.tars import CUT_SHORT, cut_at, members
from uvlp.data.skips import Faulty

MAX_SHARD_BYTES = 1 << 31
_READ_AS = "a tar's captions"


def _captions(path: Path, file: IO[bytes]) -> Iterator[Passage]:
    last = None
    try:
        for tar, member in members(file, "r:*"):
            name = member.name.rpartition("/")[2].lower()
            if name.endswith(".txt") and not name.startswith("."):
                place, last = f"{path}, {member.name}", member.name
                if member.size >= MAX_LINE_CHARACTERS:
                    yield place, Faulty("a caption is past the limit", f"{member.size:,} bytes")
                elif content := tar.extractfile(member):
                    yield place, content.read().decode("utf-8-sig", "surrogateescape")
    except Faulty as error:
        yield str(path), error
    except CUT_SHORT:  # within a compressed member
        yield str(path), cut_at(str(last))
    else:
        if last is None:
            yield str(path), Dropped("a tar with no .txt captions")


def _shard_captions(path: Path) -> Iterator[Passage]:
    with path.open("rb") as file:
        yield from _captions(path, file)


def tar_pieces(path: Path, one_of_many: bool) -> Iterator[Piece]:
    """Shards are read side by side, each as one piece; any other tar is streamed."""
    size = path.stat().st_size
    if one_of_many and size <= MAX_SHARD_BYTES:
        yield Piece(_READ_AS, partial(_shard_captions, path), size)
        return
    with path.open("rb") as file:
        yield from gathered(_READ_AS, _captions(path, file), file)
