"""The TSV files of bottom-up attention: LXMERT's ten columns, and the first six with no labels."""

import re
from pathlib import Path

import numpy as np
from pydantic import Field

from uvlp.data.readers.box_options import Reading
from uvlp.data.readers.entries import (
    MAX_OBJECTS,
    MIN_ATTRIBUTE_SCORE,
    Detection,
    Entry,
    PictureSize,
    decoded,
    in_half_precision,
    plain_words,
    tab_fields,
)
from uvlp.data.readers.lines import read_lines
from uvlp.data.skips import Faulty, NoSkips
from uvlp.errors import UserError

_LABELS = ("objects_id", "objects_conf", "attrs_id", "attrs_conf")
COLUMNS = {
    10: ("id", "height", "width", *_LABELS, "num_boxes", "boxes", "features"),
    6: ("id", "width", "height", "num_boxes", "boxes", "features"),
}
STRAY_ROWS = 3  # with ids outside a vocabulary: one may be damage, but several are another's ids


class _Sizes(PictureSize):
    num_boxes: int = Field(ge=0, le=MAX_OBJECTS)


class _Vocabulary:
    def __init__(self, path: Path, flag: str, first_id: int | None) -> None:
        if not path.is_file():
            raise UserError(f"{path} is missing, and the ids mean nothing without it; give {flag}")
        self._path, self._flag, self._first, self._strays = path, flag, first_id or 0, 0
        lines = list(read_lines(path, NoSkips()))
        if lines and lines[0][1].startswith("__"):
            if first_id is None:
                raise UserError(
                    f"{lines[0][0]} is {lines[0][1]}, which LXMERT's ids do not count; pass "
                    "--first-id 0 if yours do not either, or --first-id 1 if they do"
                )
            del lines[0]
        self._words = []
        for place, synonyms in lines:
            try:
                self._words.append(plain_words(synonyms.partition(",")[0]))
            except ValueError:
                raise UserError(f"{place} holds no word; give each id its own line") from None

    def word(self, number: int, place: str) -> str:
        line, count = number - self._first, len(self._words)
        if 0 <= line < count:
            return self._words[line]
        self._strays += 1
        fault = f"id {number} is outside the {count:,} words of {self._path}"
        # Were the ids shifted by one, every other row would get its neighbour's word.
        if line == count or number == 0 or self._strays >= STRAY_ROWS:
            raise UserError(
                f"{place}: {fault}, so that the other ids cannot be trusted either; give the "
                f"detector's own {self._flag}, "
                f"or --first-id {1 - self._first} if they start there"
            )
        raise Faulty("an id outside the vocabulary", fault)


class ButdRows:
    """Parses the rows of one file."""

    def __init__(self, path: Path, columns: int, reading: Reading) -> None:
        self._names, self._reading = COLUMNS[columns], reading
        if "objects_id" in self._names:
            objects = reading.objects_vocab or path.with_name("objects_vocab.txt")
            attributes = reading.attributes_vocab or path.with_name("attributes_vocab.txt")
            self._tags = _Vocabulary(objects, "--objects-vocab", reading.first_id)
            self._attributes = _Vocabulary(attributes, "--attributes-vocab", reading.first_id)

    def _column(self, name: str) -> str:
        return f"column {self._names.index(name) + 1}, {name}"

    def _array(self, row: dict[str, str], name: str, dtype: str, count: int) -> np.ndarray:
        """[count, any]. Python 3 wraps the fields of the Python 2 scripts in b'...'."""
        values = decoded(row[name].removeprefix("b'").removesuffix("'"), dtype, self._column(name))
        each = {"boxes": 4, "features": max(len(values) // count, 1)}.get(name, 1)
        if len(values) != count * each:
            raise Faulty(
                "a column's length does not fit the number of boxes",
                f"{self._column(name)}: {len(values):,} values for {count} boxes",
            )
        return values.reshape(count, each)

    def _labelled(
        self, objects: list[Detection], row: dict[str, str], place: str
    ) -> list[Detection]:
        ids, scores, attribute_ids, attribute_scores = (
            self._array(row, name, dtype, len(objects)).ravel().tolist()
            for name, dtype in zip(_LABELS, ("<i8", "<f4") * 2, strict=True)
        )
        if not all(0 <= score <= 1 for score in scores + attribute_scores):
            raise Faulty("not a record of boxes", "a confidence is outside 0..1")
        attributes = [
            (self._attributes.word(number, place),) if score > MIN_ATTRIBUTE_SCORE else ()
            for number, score in zip(attribute_ids, attribute_scores, strict=True)
        ]
        return [
            Detection(
                self._tags.word(number, place), item.numbers, score, words, False, item.feature
            )
            for item, number, score, words in zip(objects, ids, scores, attributes, strict=True)
        ]

    def _objects(self, row: dict[str, str], count: int, place: str) -> list[Detection]:
        boxes, features = self._array(row, "boxes", "<f4", count), [b""] * count
        if not np.isfinite(boxes).all():
            raise Faulty("not a record of boxes", f"{self._column('boxes')}: not finite")
        if self._reading.features:
            singles = self._array(row, "features", "<f4", count)
            features = list(map(bytes, in_half_precision(singles, self._column("features"))))
        objects = [
            Detection("", tuple(box), feature=feature)
            for box, feature in zip(boxes.tolist(), features, strict=True)
        ]
        return self._labelled(objects, row, place) if "objects_id" in row else objects

    def __call__(self, text: str, place: str) -> Entry | None:
        fields = tab_fields(text)
        if len(text) < 1000 and len(fields) > 3 and fields[-1].lower().startswith("feat"):
            is_height = re.search(r"(?i)height|(\b|_)h$", fields[1])
            sides = ("height", "width") if is_height else ("width", "height")
            rest = fields[3:] if sorted(fields[3:]) == sorted(self._names[3:]) else self._names[3:]
            self._names = ("id", *sides, *rest)
            return None
        row = dict(zip(self._names, fields, strict=False))
        if len(fields) > len(self._names):
            raise Faulty("too many columns", f"{len(fields)}, not {len(self._names)}")
        if len(fields) < len(self._names) and row.get("num_boxes") != "0":
            raise Faulty("a row is cut short", f"it ends in {self._column(list(row)[-1])}")
        sizes = _Sizes.model_validate(row)
        objects = self._objects(row, sizes.num_boxes, place) if sizes.num_boxes else []
        extractor = self._reading.extractor or "butd"
        return Entry(row["id"], sizes.width, sizes.height, objects, place, extractor)
