"""Which column of a table holds the text."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from uvlp.errors import UserError

USUAL_NAMES = {"caption", "captions", "text", "sentence", "sentences"}
SAMPLED_ROWS = 200
URL = re.compile(r"(?:https?://|ftp://|\bwww\.)\S+", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d[\d.,:/ -]*")

Kind = Literal["blank", "url", "number", "word", "text"]


def plain_name(name: str) -> str:
    return name.strip("# \t\xa0").casefold()


def kind_of(value: object) -> Kind:
    if isinstance(value, list) and value:
        return kind_of(value[0])
    if not isinstance(value, str) or not (value := value.strip()):
        return "blank"
    if URL.match(value):
        return "url"
    return "number" if _NUMBER.fullmatch(value) else "text" if len(value.split()) > 1 else "word"


def usual_kind(values: Iterable[object]) -> Kind:
    kinds = Counter(kind for kind in map(kind_of, values) if kind != "blank")
    return kinds.most_common(1)[0][0] if kinds else "blank"


def choose_column(path: Path, sample: Mapping[str, Sequence[object]], asked: Sequence[str]) -> str:
    """The first that was asked for; else the one with a usual name; else the only one of text."""
    numbered = {str(number): name for number, name in enumerate(sample, 1)}
    known = numbered | {plain_name(name): name for name in sample}
    kinds = {name: usual_kind(values) for name, values in sample.items()}
    if asked:
        fitting = [known[name] for name in map(plain_name, asked) if name in known][:1]
    else:
        fitting = [name for name in sample if plain_name(name) in USUAL_NAMES]
        fitting = fitting or [name for name in sample if kinds[name] == "text"]
        if not fitting and all(map(str.isdigit, sample)):
            fitting = [name for name in sample if kinds[name] == "word"]
    if len(fitting) == 1:
        return fitting[0]
    problem = (
        f"has no column {' or '.join(asked)}"
        if asked
        else f"has text in columns {' and '.join(fitting)}"
        if fitting
        else "has no column that is plainly text"
    )
    columns = ", ".join(
        f"{name} ({next(iter(values), '')!r:.40})" for name, values in list(sample.items())[:40]
    )
    raise UserError(f"{path} {problem}; give --column one of these: {columns}")


def choose_field(path: Path, records: Sequence[Mapping[str, object]], asked: Sequence[str]) -> str:
    names = dict.fromkeys(name for record in records for name in record)
    sample = {name: [record[name] for record in records if name in record] for name in names}
    return choose_column(path, sample, asked)
