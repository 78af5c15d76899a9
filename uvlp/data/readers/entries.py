"""What every format of boxes is read into, before its numbers are judged."""

import binascii
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import AfterValidator, BaseModel, Field, FiniteFloat

from uvlp.data.records import Box
from uvlp.data.skips import Faulty

MAX_OBJECTS = 10_000
MIN_ATTRIBUTE_SCORE = 0.1  # these detectors give every box an attribute, however weak
Layout = Literal["xyxy", "xywh", "cxcywh"]


@lru_cache(maxsize=1 << 14)
def plain_words(text: str) -> str:
    if not any(map(str.isalnum, text)):
        raise ValueError("must hold a word")
    # Two spellings of one tag would not know that they are rivals.
    words = unicodedata.normalize("NFKC", text).lower().replace("_", " ").split()
    return " ".join(words).rstrip(".")


Words = Annotated[str, Field(max_length=200), AfterValidator(plain_words)]
Corners = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
Score = Annotated[float, Field(ge=0, le=1)]


class PictureSize(BaseModel):
    width: FiniteFloat = Field(gt=0)
    height: FiniteFloat = Field(gt=0)


@dataclass(frozen=True)
class BoxReading:
    """What a file of boxes may not say about itself."""

    layout: Layout | None = None
    """What a box's four numbers are. By default its format's own, unless only another fits."""
    max_misfits: float = 0.1
    """Refuse a file if more than this share of its records do not fit their pictures."""
    objects_vocab: Path | None = None
    """The tags of an LXMERT TSV's ids. By default objects_vocab.txt beside it."""
    attributes_vocab: Path | None = None
    """The attributes of its ids. By default attributes_vocab.txt beside it."""
    first_id: Literal[0, 1] | None = None
    """The id of the vocabularies' first word: 0 in LXMERT's files, 1 if 0 is the background."""


@dataclass(frozen=True)
class Reading(BoxReading):
    """What a file of boxes and features may not say about itself."""

    features: bool = True
    """Keep the regions' features, if the boxes have them."""
    extractor: str | None = None
    """Names what made the features, in place of "butd" or "vinvl", or where a line names none."""


class Detection(NamedTuple):
    tag: str  # empty if the format has no labels
    numbers: Box  # as the file has them
    score: float | None = None
    attributes: tuple[str, ...] = ()
    crowd: bool = False
    feature: bytes = b""


class Entry(NamedTuple):
    image: str
    width: float
    height: float
    objects: list[Detection]
    place: str
    extractor: str = ""
    min_score: float | None = None


def tab_fields(text: str) -> list[str]:
    """Without the quotes that pandas and spreadsheets add. `csv` limits a field to 128 KB."""
    fields = (field.strip() for field in text.split("\t"))
    return [f[1:-1].replace('""', '"') if f[:1] == f[-1:] == '"' else f for f in fields]


def decoded(text: str, dtype: str, where: str) -> np.ndarray:
    try:
        return np.frombuffer(binascii.a2b_base64(text, strict_mode=True), dtype)
    except ValueError as error:
        raise Faulty("a base64 field is cut or damaged", f"{where}: {error}") from None


def in_half_precision(features: np.ndarray, where: str) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        halves = features.astype("<f2", copy=False)
    if not np.isfinite(halves).all():
        raise Faulty("a feature is not finite in half precision", f"{where}; its limit is 65,504")
    return halves


def decoded_feature(text: str, dtype: str, where: str) -> bytes:
    """One region's feature, from base64 to the fp16 that a `Detection` holds."""
    return in_half_precision(decoded(text, dtype, where), where).tobytes()
