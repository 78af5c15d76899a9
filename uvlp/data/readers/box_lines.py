"""Our own format of boxes: a JSON object a line, as `uvlp detect` writes it."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from uvlp.data.readers.box_options import Reading
from uvlp.data.readers.entries import (
    MAX_OBJECTS,
    Corners,
    Detection,
    Entry,
    PictureSize,
    Score,
    Words,
    decoded_feature,
    plain_words,
)
from uvlp.data.skips import Faulty
from uvlp.errors import UserError


class _Object(BaseModel):
    tag: Annotated[str, Field(max_length=200), AfterValidator(lambda tag: tag and plain_words(tag))]
    box: Corners
    score: Score | None = None
    attributes: list[Words] | None = None
    crowd: bool = False
    feature: str | None = None


class _Line(PictureSize):
    image: str
    objects: Annotated[list[_Object], Field(max_length=MAX_OBJECTS)]
    min_score: Score | None = None
    extractor: str | None = None


def parse_line(text: str, place: str, reading: Reading) -> Entry:
    line, objects = _Line.model_validate_json(text), []
    extractor = line.extractor or reading.extractor or ""
    for number, item in enumerate(line.objects):
        if not (item.tag or item.feature):
            raise Faulty("not a record of boxes", f"objects.{number}.tag: must hold a word")
        feature = b""
        if item.feature and reading.features:
            if not extractor:
                raise UserError(
                    f'{place} has features but no "extractor" to say what made them; '
                    "name it with --extractor, or pass --no-features"
                )
            feature = decoded_feature(item.feature, "<f2", f"objects.{number}.feature")
        attributes = tuple(item.attributes or ())
        objects.append(Detection(item.tag, item.box, item.score, attributes, item.crowd, feature))
    return Entry(line.image, line.width, line.height, objects, place, extractor, line.min_score)
