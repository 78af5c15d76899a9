"""Where the pictures of an img2dataset or WebDataset tar lie. Nothing is ever extracted."""

import os
import tarfile
from collections.abc import Iterator
from pathlib import Path

from uvlp.data.readers.pictures import Span, is_picture
from uvlp.data.skips import Faulty


def _files(path: Path) -> Iterator[tuple[str, Span]]:
    """Every whole member; then raises Faulty if the tar stops short."""
    end, last = 0, "its first member"
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        try:
            tar = tarfile.TarFile(fileobj=file)
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # it would keep them all
                if member.offset_data + member.size > size:
                    last = member.name
                    break
                end, last = tar.offset, f"the member after {member.name}"
                if member.isreg() and not member.issparse():
                    yield member.name, (member.offset_data, member.size)
        except tarfile.TarError:
            pass
        # tarfile takes a cut or damaged header for the end, which is really marked by zeros.
        if os.pread(file.fileno(), tarfile.BLOCKSIZE, end) != bytes(tarfile.BLOCKSIZE):
            raise Faulty("a tar is cut short or damaged", f"at {last}; fetch it again for the rest")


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
