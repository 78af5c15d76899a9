"""Text from a field of JSON lines, of a JSON list, or of COCO's `annotations`."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from uvlp.data.readers.columns import SAMPLED_ROWS, choose_field
from uvlp.data.readers.json_items import json_items
from uvlp.data.readers.lines import (
    BLOCK_CHARACTERS,
    Block,
    block_lines,
    open_text,
    position,
    read_blocks,
)
from uvlp.data.readers.passages import Passage, Piece, gathered
from uvlp.data.skips import Faulty
from uvlp.errors import UserError


def _parsed(line: str) -> object:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        return Faulty("not JSON", f"{error}; give one JSON object a line, in UTF-8")


def _chosen(path: Path, sample: Sequence[object], asked: Sequence[str]) -> str:
    records = [record for record in sample if isinstance(record, dict)]
    return choose_field(path, records, asked) if records else "text"


def _field(record: object, field: str) -> object:
    if not isinstance(record, dict):
        return record
    return record[field] if field in record else Faulty("a record lacks the column", field)


def _line_passages(path: Path, block: Block, field: str) -> Iterator[Passage]:
    return ((place, _field(_parsed(line), field)) for place, line in block_lines(path, block))


def json_lines_pieces(path: Path, file: TextIO, asked: Sequence[str]) -> Iterator[Piece]:
    field = None
    for block in read_blocks(path, file):
        if field is None:
            sample = [_parsed(line) for _, line in islice(block_lines(path, block), SAMPLED_ROWS)]
            field = _chosen(path, sample, asked)
        passages = partial(_line_passages, path, block, field)
        yield Piece(f"JSON lines, column {field}", passages, position(file))


def json_pieces(path: Path, file: TextIO, asked: Sequence[str]) -> Iterator[Piece]:
    with open_text(path) as again:
        head = again.read(BLOCK_CHARACTERS).lstrip()
    first, _, rest = head.partition("\n")
    record = _parsed(first)
    if not head or (isinstance(record, dict) and (rest.strip() or "annotations" not in record)):
        yield from json_lines_pieces(path, file, asked)
        return
    items = json_items(path, file, None if head.startswith("[") else "annotations")
    sample = list(islice(items, SAMPLED_ROWS))
    if not sample:
        raise UserError(f"{path} holds no records; give a list, or COCO captions' `annotations`")
    field = _chosen(path, sample, asked)
    passages = (
        (f"{path}, record {number}", _field(item, field))
        for number, item in enumerate(chain(sample, items), 1)
    )
    yield from gathered(f"JSON, column {field}", passages, file)
