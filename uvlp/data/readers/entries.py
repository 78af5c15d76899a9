"""What every format of boxes is read into, before its numbers are judged."""

import binascii
import unicodedata
from functools import lru_cache
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import AfterValidator, BaseModel, Field, FiniteFloat

from uvlp.data.records import Box
from uvlp.data.skips import Faulty

MAX_OBJECTS = 10_000
MIN_ATTRIBUTE_SCORE = 0.1  # these detectors give every box an attribute, however weak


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
