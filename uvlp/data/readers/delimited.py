"""Text from a column of TSV or CSV, with a header or none, with quoting or with bare quotes."""

import csv
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from io import StringIO
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from uvlp.data.readers.columns import (
    SAMPLED_ROWS,
    USUAL_NAMES,
    choose_column,
    kind_of,
    plain_name,
    usual_kind,
)
from uvlp.data.readers.lines import MAX_LINE_CHARACTERS, NOT_TEXT, NOT_UTF8, Block
from uvlp.data.readers.passages import Dropped, Passage, Piece, gathered
from uvlp.data.skips import Faulty

MAX_ROW_LINES = 1000
MAX_TITLE_ROWS = 10

Row = tuple[int, list[str]]  # its line's number, and its cells


def _first_row(lines: deque[str], delimiter: str) -> tuple[list[str], int]:
    """Its cells, and how many lines it takes. Quotes that are not sound quoting are text."""
    if '"' in lines[0]:
        reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
        try:
            cells = next(reader)
            # A bare quote can find a partner some rows on, and would swallow the rows between.
            if not any("\t" in cell and "\n" in cell for cell in cells):
                return cells, reader.line_num
        except csv.Error:
            pass
    return lines[0].rstrip("\n").split(delimiter), 1


def _rows(blocks: Iterable[Block], delimiter: str) -> Iterator[Row]:
    lines = chain.from_iterable(StringIO(text) for _, text in blocks)
    ahead, number = deque(islice(lines, MAX_ROW_LINES)), 1
    while ahead:
        cells, taken = _first_row(ahead, delimiter)
        if any(map(str.strip, cells)):
            yield number, cells
        number += taken
        for _ in range(taken):
            ahead.popleft()
        ahead.extend(islice(lines, taken))


def _shape(head: Block, delimiter: str) -> tuple[list[Row], int]:
    """The first rows, and the number of cells that most of them have."""
    rows = list(islice(_rows([head], delimiter), SAMPLED_ROWS))
    widths = Counter(len(cells) for _, cells in rows)
    return rows, max(widths, key=lambda width: (widths[width], width), default=1)


def likeliest_delimiter(head: Block, by_tabs: bool) -> str:
    """Commas in what should be TSV are the captions' own, unless they part off a URL."""

    def even_rows(delimiter: str) -> int:
        rows, width = _shape(head, delimiter)
        return sum(len(cells) == width > 1 for _, cells in rows)

    if by_tabs:
        return next((mark for mark in "\t;," if has_url_column(head, mark)), "\t")
    return max(",;\t|", key=even_rows)


def has_url_column(head: Block, delimiter: str) -> bool:
    if delimiter not in head[1]:
        return False
    rows, width = _shape(head, delimiter)
    columns = zip(*(cells for _, cells in rows if len(cells) == width), strict=True)
    return width > 1 and any(usual_kind(column) == "url" for column in columns)


def _header(rows: list[Row], asked: Sequence[str]) -> Row | None:
    """A row of short names: known ones, or above columns of another kind. Titles name none."""
    known = USUAL_NAMES | {plain_name(name) for name in asked if not name.isdigit()}
    title: Row | None = None
    for number, cells in rows[:MAX_TITLE_ROWS]:
        kinds = [kind_of(cell) for cell in cells]
        if "url" in kinds or "number" in kinds:
            return title
        if known & {*map(plain_name, cells)}:
            return number, cells
        below = [
            usual_kind(column)
            for column in zip(*(row for at, row in rows if at > number), strict=True)
        ]
        stands_out = {"url", "number"} & {*below} or ("text" in below and "text" not in kinds)
        if stands_out and all(kind != "blank" for kind in kinds[1:]):
            return (number, cells) if all(len(cell.split()) <= 3 for cell in cells) else None
        if len(cells) == 1:
            break
        title = (number, []) if "url" in below else None
    return None


def delimited_pieces(
    path: Path, file: TextIO, blocks: Iterator[Block], delimiter: str, asked: Sequence[str]
) -> Iterator[Piece]:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    head = next(blocks)
    rows, width = _shape(head, delimiter)
    rows = [row for row in rows if len(row[1]) == width]
    header_line, header = _header(rows, asked) or (0, [])
    names = [name.strip() for name in header] or [""] * width
    names = [name if name and name not in names[:n] else str(n + 1) for n, name in enumerate(names)]
    sample = {
        name: [cells[n] for number, cells in rows if number > header_line]
        for n, name in enumerate(names)
    }
    column = names.index(choose_column(path, sample, asked))

    def passages() -> Iterator[Passage]:
        name = str(path)
        for number, cells in _rows(chain([head], blocks), delimiter):
            place = f"{name}:{number}"
            if number <= header_line and cells != header:
                yield place, Dropped("a row above the header", cells[0])
            elif len(cells) < width or any(map(str.strip, cells[width:])):
                uneven = Faulty("a row of another width", f"{len(cells)} cells, not {width}")
                yield place, NOT_UTF8 if NOT_TEXT.search("".join(cells)) else uneven
            elif cells != header:  # joined files repeat it
                yield place, cells[column]

    yield from gathered(f"a table, column {names[column]}", passages(), file)
