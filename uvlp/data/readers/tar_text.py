"""The .txt captions of an img2dataset or WebDataset tar. Nothing is ever extracted."""

import gzip
import tarfile
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

from uvlp.data.readers.lines import MAX_LINE_CHARACTERS
from uvlp.data.readers.passages import Dropped, Passage, Piece, gathered
from uvlp.data.skips import Faulty

MAX_SHARD_BYTES = 1 << 31
_READ_AS = "a tar's captions"


def _captions(path: Path, file: IO[bytes]) -> Iterator[Passage]:
    last, captions = "its start", 0
    try:
        with tarfile.open(fileobj=file) as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # it would keep them all
                last, name = member.name, member.name.rpartition("/")[2].lower()
                if not member.isreg() or not name.endswith(".txt") or name.startswith("."):
                    continue
                place, captions = f"{path}, {last}", captions + 1
                if member.size >= MAX_LINE_CHARACTERS:
                    yield place, Faulty("a caption is past the limit", f"{member.size:,} bytes")
                elif content := tar.extractfile(member):
                    yield place, content.read().decode("utf-8-sig", "surrogateescape")
            # tarfile takes a cut or damaged header for the end, which is really marked by zeros.
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError
    except (tarfile.TarError, EOFError, gzip.BadGzipFile, zlib.error):
        cut = Faulty("a tar is cut short or damaged", f"near {last}; fetch it again for the rest")
        yield str(path), cut
    else:
        if not captions:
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
