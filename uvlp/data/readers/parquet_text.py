"""Text from a column of Parquet, a batch at a time."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import pyarrow
from pyarrow.parquet import ParquetFile

from uvlp.data.readers.columns import choose_field
from uvlp.data.readers.passages import Piece, gathered
from uvlp.errors import UserError

_SAMPLED_ROWS = 32  # few, as other columns may hold whole pictures
_BATCH_ROWS = 1024


def _pieces(path: Path, file: IO[Any], asked: Sequence[str]) -> Iterator[Piece]:
    # Unbuffered, or buffered ahead, a whole row group's column is read at once.
    table = ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
    if not table.metadata.num_rows:
        return
    sample = next(table.iter_batches(_SAMPLED_ROWS, use_threads=False)).to_pylist()
    column, name = choose_field(path, sample, asked), str(path)
    batches = table.iter_batches(_BATCH_ROWS, columns=[column], use_threads=False)
    values = (value for batch in batches for value in batch[column].to_pylist())
    passages = ((f"{name}, row {number}", value) for number, value in enumerate(values, 1))
    yield from gathered(f"Parquet, column {column}", passages, file)


def parquet_pieces(path: Path, asked: Sequence[str]) -> Iterator[Piece]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as file:
        try:
            yield from _pieces(path, file, asked)
        except (pyarrow.ArrowException, OSError, EOFError, zlib.error, UnicodeError) as error:
            raise UserError(f"{path} is not whole Parquet ({error}); fetch it again") from None
