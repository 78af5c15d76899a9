"""VinVL's predictions: a key, a tab and JSON, which does not say how large the picture was."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from uvlp.data.readers.box_options import Reading
from uvlp.data.readers.entries import (
    MAX_OBJECTS,
    MIN_ATTRIBUTE_SCORE,
    Corners,
    Detection,
    Entry,
    PictureSize,
    Score,
    Words,
    decoded_feature,
    tab_fields,
)
from uvlp.data.readers.lines import read_lines
from uvlp.data.scratch import scratch_database
from uvlp.data.skips import Faulty, NoSkips
from uvlp.errors import UserError, explain

SizeOf = Callable[[str], tuple[float, float]]  # an image's name to its width and height


class _Object(BaseModel):
    rect: Corners
    tag: Words = Field(alias="class")
    conf: Score | None = None
    attributes: list[Words] | None = None
    attr_scores: list[Score] | None = None
    feature: str | None = None


class _Prediction(BaseModel):
    objects: Annotated[list[_Object], Field(max_length=MAX_OBJECTS)]


def _key_and_json(text: str, is_first: bool) -> tuple[str, str] | None:
    """None for a header row."""
    key, *rest = tab_fields(text)
    return None if is_first and rest and rest[0][:1].isalpha() else (key, " ".join(rest))


def _sizes(path: Path) -> Iterator[tuple[str, float, float]]:
    for number, (place, text) in enumerate(read_lines(path, NoSkips())):
        if row := _key_and_json(text, is_first=number == 0):
            try:
                size = PictureSize.model_validate_json(row[1].strip("[]"))
            except ValidationError as error:
                example = '[{"height": 480, "width": 640}]'
                raise UserError(
                    f"{place}: {explain(error)}; give a key, a tab and {example}"
                ) from None
            yield row[0], size.width, size.height


def _size_table(path: Path) -> SizeOf:
    table = scratch_database("CREATE TABLE sizes (key PRIMARY KEY, width, height);")
    table.executemany("INSERT OR IGNORE INTO sizes VALUES (?, ?, ?)", _sizes(path))

    def size_of(key: str) -> tuple[float, float]:
        size = table.execute("SELECT width, height FROM sizes WHERE key = ?", (key,)).fetchone()
        if not size:
            raise Faulty("a key that the .hw.tsv lacks", f"{key} is not in {path}")
        return size

    return size_of


def _sizes_beside(path: Path) -> Path | None:
    """train.hw.tsv for train.label.tsv, or else the only such file in the folder."""
    files = sorted([*path.parent.glob("*.hw.tsv*"), *path.parent.glob("hw.tsv*")])
    files = [file for file in files if file.suffix in (".tsv", ".gz")]
    own = [file for file in files if path.name.startswith(file.name.rpartition("hw.tsv")[0])]
    if len(files) > 1 and not own:
        wanted = f"{path.name.partition('.')[0]}.hw.tsv"
        raise UserError(f"{files[0]} and {files[1]} lie beside {path}; name its own {wanted}")
    return max(own or files, key=lambda file: len(file.name), default=None)


def _picture_name(key: str) -> str:
    return key.rpartition("/")[2] if "://" in key else key


class VinvlRows:
    """Parses the rows of one file."""

    def __init__(self, path: Path, reading: Reading, size_of: SizeOf | None) -> None:
        self._reading, self._rows = reading, 0
        if sizes := _sizes_beside(path):
            self._size_of = _size_table(sizes)
        elif size_of:
            self._size_of = lambda key: size_of(_picture_name(key))
        else:
            raise UserError(
                f"{path} does not say how large its pictures are; give the pictures, or put "
                f"their sizes beside it in {path.name.partition('.')[0]}.hw.tsv"
            )

    def _detection(self, item: _Object, where: str) -> Detection:
        words = item.attributes or []
        scores = [1.0] * len(words) if item.attr_scores is None else item.attr_scores
        if len(scores) != len(words):
            raise Faulty(
                "not a record of boxes",
                f"{where}: {len(scores)} scores for {len(words)} attributes",
            )
        attributes = tuple(
            word for word, score in zip(words, scores, strict=True) if score > MIN_ATTRIBUTE_SCORE
        )
        feature = b""
        if item.feature and self._reading.features:
            feature = decoded_feature(item.feature, "<f4", f"{where}.feature")
        return Detection(item.tag, item.rect, item.conf, attributes, False, feature)

    def __call__(self, text: str, place: str) -> Entry | None:
        self._rows += 1
        if not (row := _key_and_json(text, is_first=self._rows == 1)):
            return None
        key, content = row
        if content.startswith("["):
            content = f'{{"objects": {content}}}'
        try:
            prediction = _Prediction.model_validate_json(content)
        except ValidationError as error:
            raise Faulty("not a record of boxes", f"column 2: {explain(error)}") from None
        objects = [
            self._detection(item, f"column 2, objects.{number}")
            for number, item in enumerate(prediction.objects)
        ]
        extractor = self._reading.extractor or "vinvl"
        return Entry(_picture_name(key), *self._size_of(key), objects, place, extractor)
