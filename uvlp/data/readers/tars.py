"""The members of an img2dataset or WebDataset tar. Nothing is ever extracted."""

import gzip
import os
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from tarfile import TarFile, TarInfo
from typing import IO, Literal

from uvlp.data.readers.pictures import Span, is_picture
from uvlp.data.skips import Faulty

CUT_SHORT = (tarfile.TarError, EOFError, gzip.BadGzipFile, zlib.error)


def members(file: IO[bytes], mode: Literal["r:", "r:*"]) -> Iterator[tuple[TarFile, TarInfo]]:
    """Every whole regular member; then raises Faulty if the tar stops short."""
    last = "its start"
    try:
        with tarfile.open(fileobj=file, mode=mode) as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # it would keep them all
                last = member.name
                if tar.fileobj is file and tar.offset > os.fstat(file.fileno()).st_size:
                    raise EOFError
                if member.isreg() and not member.issparse():
                    yield tar, member
            # tarfile takes a cut or damaged header for the end, which is really marked by zeros.
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError
    except CUT_SHORT:
        raise cut_at(last) from None


def cut_at(place: str) -> Faulty:
    return Faulty("a tar is cut short or damaged", f"at {place}; fetch it again for the rest")


def _files(path: Path) -> Iterator[tuple[str, Span]]:
    with path.open("rb") as file:
        for _, member in members(file, "r:"):
            yield member.name, (member.offset_data, member.size)


def pictures_in(path: Path) -> Iterator[tuple[str, Span, Span]]:
    """Each picture's name, its bytes, and those of the .json of its sample, if there is one.

    Raises Faulty after the last whole picture of a tar that is cut.
    """
    key, fault = "", None
    pictures: list[tuple[str, Span]] = []
    sidecar = (0, 0)
    try:
        for name, span in _files(path):
            stem, suffix = os.path.splitext(name)  # noqa: PTH122
            if stem != key:  # a sample's members are neighbours, in any order
                yield from ((*picture, sidecar) for picture in pictures)
                key, pictures, sidecar = stem, [], (0, 0)
            if suffix == ".json":
                sidecar = span
            elif is_picture(name.rpartition("/")[2]):
                pictures.append((name, span))
    except Faulty as error:
        fault = error
    yield from ((*picture, sidecar) for picture in pictures)
    if fault:
        raise fault
