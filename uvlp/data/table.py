"""Rows of bytes on disk, memory-mapped and read by number. Every read checks the row's CRC."""

import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from uvlp.errors import UserError

_ENTRY = struct.Struct("<QII")  # where the row starts, its length, its CRC-32


def table_files(name: str) -> tuple[str, str]:
    return f"{name}.rows", f"{name}.index"


def checked_bytes(data: np.memmap, start: int, length: int, crc: int) -> memoryview:
    row = data.data[start : start + length]
    if zlib.crc32(row) != crc:
        raise UserError(
            f"{data.filename} is damaged at byte {start:,}; restore it, or prepare it again"
        )
    return row


@contextmanager
def table_writer(folder: Path, name: str) -> Iterator[Callable[[bytes], None]]:
    rows_path, index_path = map(folder.joinpath, table_files(name))
    with rows_path.open("wb") as rows, index_path.open("wb") as index:
        start = 0

        def append(row: bytes) -> None:
            nonlocal start
            index.write(_ENTRY.pack(start, len(row), zlib.crc32(row)))
            start += rows.write(row)

        yield append


class Table:
    def __init__(self, folder: Path, name: str) -> None:
        self._rows, self._index = (np.memmap(folder / file, mode="r") for file in table_files(name))

    def __len__(self) -> int:
        return len(self._index) // _ENTRY.size

    def __getitem__(self, row: int) -> bytes:
        entry = _ENTRY.unpack_from(self._index.data, row * _ENTRY.size)
        return checked_bytes(self._rows, *entry).tobytes()
