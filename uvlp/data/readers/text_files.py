"""Finds the files of text, and gives each to the reader of its format."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TextIO

from uvlp.data.readers.columns import USUAL_NAMES, plain_name
from uvlp.data.readers.delimited import delimited_pieces, has_url_column, likeliest_delimiter
from uvlp.data.readers.json_text import json_lines_pieces, json_pieces
from uvlp.data.readers.lines import block_lines, format_suffix, open_text, position, read_blocks
from uvlp.data.readers.passages import Piece, TextOptions
from uvlp.data.readers.prose import between_sentences, is_wrapped, prose_passages
from uvlp.data.readers.tar_text import tar_pieces
from uvlp.data.readers.walking import walk
from uvlp.data.skips import Skips
from uvlp.errors import UserError

JUDGED_CHARACTERS = 1 << 17
_JSON_LINES, _TARS = (".jsonl", ".ndjson"), (".tar", ".tgz")
# As Flickr30k's captions start, in files whose names say nothing of a table.
_NAMED_PICTURE = re.compile(
    r"^\S+\.(?:jpe?g|png|webp)(?:#\d+)?([\t,])", re.IGNORECASE | re.MULTILINE
)
SUFFIXES = (".txt", ".tsv", ".csv", ".json", *_JSON_LINES, ".parquet", *_TARS)


def _describes_a_neighbour(name: str, names: set[str]) -> bool:
    """img2dataset repeats its captions in SHARD.parquet and KEY.json, beside SHARD_stats.json."""
    shard = name.removesuffix(".parquet").removesuffix("_stats.json")
    if shard != name:
        return shard in names or f"{shard}.tar" in names
    return name.endswith(".json") and f"{name.removesuffix('.json')}.txt" in names


def _files_below(folder: Path, skips: Skips, out: Path | None) -> Iterator[Path]:
    def unreadable(error: OSError) -> None:
        skips.note(str(error.filename), "not a readable folder", str(error))

    for parent, names in walk(folder, unreadable, out):
        neighbours = set(os.listdir(parent))  # noqa: PTH208
        for path in (Path(parent, name) for name in names):
            if format_suffix(path) not in SUFFIXES:
                skips.note(str(path), "a file of another kind", f"not {', '.join(SUFFIXES)}")
            elif _describes_a_neighbour(path.name, neighbours):
                skips.note(str(path), "img2dataset's record of samples that are read themselves")
            else:
                yield path


def find_files(sources: Sequence[Path], skips: Skips, out: Path | None = None) -> list[Path]:
    """Each file once, in the order given, and a folder's by name. `out` is never an input."""
    files: dict[Path, Path] = {}
    for source in sources:
        if not source.exists():
            raise UserError(f"{source} does not exist; give a file of text, or a folder of them")
        for path in _files_below(source, skips, out) if source.is_dir() else [source]:
            if path.is_file() and not path.stat().st_size:
                skips.note(str(path), "an empty file")
            else:
                files.setdefault(path.resolve(), path)
    return list(files.values())


def _line_pieces(path: Path, file: TextIO, options: TextOptions) -> Iterator[Piece]:
    blocks = read_blocks(path, file)
    first, text = next(blocks, (1, ""))
    if not text:
        return
    suffix, head = format_suffix(path), (first, text[:JUDGED_CHARACTERS])
    named = _NAMED_PICTURE.findall(head[1])
    is_table = has_url_column(head, "\t") or len(named) > head[1].count("\n") / 2
    if suffix in (".csv", ".tsv") or (options.layout == "auto" and is_table):
        delimiter = likeliest_delimiter(head, by_tabs=suffix != ".csv" and "," not in named[:1])
        blocks = chain([(first, text)], blocks)
        yield from delimited_pieces(path, file, blocks, delimiter, options.columns)
    elif options.layout == "prose" or (options.layout == "auto" and is_wrapped(head[1])):
        for block in between_sentences(chain([(first, text)], blocks)):
            yield Piece("wrapped prose", partial(prose_passages, path, block), position(file))
    else:
        title, _, rest = text.partition("\n")
        if rest and plain_name(title) in USUAL_NAMES:
            first, text = first + 1, rest
        for block in chain([(first, text)], blocks):
            yield Piece("separate lines", partial(block_lines, path, block), position(file))


def file_pieces(path: Path, options: TextOptions, one_of_many: bool) -> Iterator[Piece]:
    suffix = format_suffix(path)
    if suffix in _TARS:
        yield from tar_pieces(path, one_of_many)
    elif suffix == ".parquet":
        from uvlp.data.readers.parquet_text import parquet_pieces  # pyarrow is slow to load

        yield from parquet_pieces(path, options.columns)
    else:
        with open_text(path) as file:
            if suffix in _JSON_LINES:
                yield from json_lines_pieces(path, file, options.columns)
            elif suffix == ".json":
                yield from json_pieces(path, file, options.columns)
            else:
                yield from _line_pieces(path, file, options)
