"""Tells the formats of boxes apart, and reads any of them as entries."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path

from pydantic import ValidationError

from uvlp.data.readers.box_lines import parse_line
from uvlp.data.readers.box_options import Layout, Reading
from uvlp.data.readers.butd import COLUMNS, ButdRows
from uvlp.data.readers.coco_instances import coco_entries
from uvlp.data.readers.entries import Entry
from uvlp.data.readers.lines import format_suffix, read_lines
from uvlp.data.readers.vinvl import SizeOf, VinvlRows
from uvlp.data.skips import Faulty, Skips
from uvlp.errors import UserError, explain

VOTING_LINES = 9  # the first may be a header, or cut


def _parser(
    path: Path, lines: list[str], reading: Reading, size_of: SizeOf | None
) -> Callable[[str, str], Entry | None]:
    votes = Counter(1 if text.startswith("{") else text.count("\t") + 1 for text in lines)
    columns = max([*COLUMNS, 2, 1], key=votes.__getitem__)
    if votes[columns] and columns in COLUMNS:
        return ButdRows(path, columns, reading)
    if votes[columns] and columns == 2:
        return VinvlRows(path, reading, size_of)
    if lines and format_suffix(path) != ".jsonl" and not any(text[0] == "{" for text in lines):
        raise UserError(
            f"{path} has {votes.most_common(1)[0][0]} tab-separated columns; give LXMERT's 10, "
            "BUTD's 6, VinVL's 2, JSON lines or a COCO .json"
        )
    return partial(parse_line, reading=reading)


def _line_entries(
    path: Path, reading: Reading, skips: Skips, size_of: SizeOf | None
) -> Iterator[Entry]:
    lines = read_lines(path, skips)
    first = list(islice(lines, VOTING_LINES))
    parse = _parser(path, [text for _, text in first], reading, size_of)
    for place, text in chain(first, lines):
        try:
            if entry := parse(text, place):
                yield entry
        except ValidationError as error:
            skips.fault(place, Faulty("not a record of boxes", explain(error)))
        except Faulty as error:
            skips.fault(place, error)


def read_entries(
    path: Path, reading: Reading, skips: Skips, size_of: SizeOf | None
) -> tuple[Iterator[Entry], Layout]:
    """The entries, and the layout that their format prescribes."""
    if format_suffix(path) == ".json":
        return coco_entries(path, skips), "xywh"
    return _line_entries(path, reading, skips, size_of), "xyxy"
