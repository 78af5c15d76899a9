"""COCO's instances file, streamed, with its annotations grouped by image on disk."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from uvlp.data.readers.entries import (
    MAX_OBJECTS,
    Corners,
    Detection,
    Entry,
    PictureSize,
    Score,
    Words,
)
from uvlp.data.readers.json_items import json_items
from uvlp.data.readers.lines import open_text
from uvlp.data.scratch import scratch_database
from uvlp.data.skips import Faulty, Skips
from uvlp.errors import UserError, explain

_SCHEMA = "CREATE TABLE images (id UNIQUE, json); CREATE TABLE annotations (image, json);"
_USED = {"file_name", "width", "height", "category_id", "bbox", "iscrowd", "score"}


class _Category(BaseModel):
    id: int | str
    name: Words


class _Annotation(BaseModel):
    category_id: int | str
    bbox: Corners
    iscrowd: bool = False
    score: Score | None = None


class _Image(PictureSize):
    file_name: str


class _Sample(BaseModel):
    image: _Image
    annotations: Annotated[list[_Annotation], Field(max_length=MAX_OBJECTS)]


def _not_coco(path: Path, why: str) -> UserError:
    return UserError(
        f"{path} is not a whole COCO instances file ({why}); "
        "a file of one JSON object a line must be named .jsonl"
    )


def _items(path: Path, key: str) -> Iterator[dict[str, Any]]:
    number = 0
    with open_text(path) as file:
        for number, item in enumerate(json_items(path, file, key), 1):
            if not isinstance(item, dict):
                raise _not_coco(path, f"item {number} of `{key}` is not an object")
            yield item
    if not number:
        raise _not_coco(path, f"it has no `{key}`")


def _rows(path: Path, key: str, id_field: str) -> Iterator[tuple[str, str]]:
    for item in _items(path, key):
        yield (
            str(item.get(id_field)),
            json.dumps({name: item[name] for name in _USED & item.keys()}),
        )


def _entry(sample: _Sample, place: str, tags: dict[str, str]) -> Entry:
    objects = []
    for item in sample.annotations:
        if str(item.category_id) not in tags:
            raise UserError(
                f"{place}: category {item.category_id} is not in `categories`; add it, "
                "or mend the ids if they are shifted"
            )
        objects.append(
            Detection(tags[str(item.category_id)], item.bbox, item.score, (), item.iscrowd)
        )
    return Entry(sample.image.file_name, sample.image.width, sample.image.height, objects, place)


def coco_entries(path: Path, skips: Skips) -> Iterator[Entry]:
    try:
        categories = map(_Category.model_validate, _items(path, "categories"))
        tags = {str(category.id): category.name for category in categories}
    except ValidationError as error:
        raise _not_coco(path, f"in `categories`, {explain(error)}") from None
    with closing(scratch_database(_SCHEMA)) as tables:
        try:
            tables.executemany("INSERT INTO images VALUES (?, ?)", _rows(path, "images", "id"))
        except sqlite3.IntegrityError:
            raise UserError(f"{path}: two images share an id; give each its own") from None
        annotations = _rows(path, "annotations", "image_id")
        tables.executemany("INSERT INTO annotations VALUES (?, ?)", annotations)
        tables.execute("CREATE INDEX by_image ON annotations (image)")
        of_image = f"SELECT json FROM annotations WHERE image = ? LIMIT {MAX_OBJECTS + 1}"
        for image_id, image in tables.execute("SELECT * FROM images ORDER BY rowid"):
            place = f"{path}, image {image_id}"
            objects = ",".join(row[0] for row in tables.execute(of_image, (image_id,)))
            text = f'{{"image": {image}, "annotations": [{objects}]}}'
            try:
                yield _entry(_Sample.model_validate_json(text), place, tags)
            except ValidationError as error:
                skips.fault(place, Faulty("not a record of boxes", explain(error)))
        strays = "SELECT DISTINCT image FROM annotations WHERE image NOT IN (SELECT id FROM images)"
        for (image_id,) in tables.execute(strays):
            skips.fault(f"{path}, image {image_id}", Faulty("boxes of an id that `images` lacks"))
