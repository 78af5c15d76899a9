"""Picture files as upright RGB, whatever their mode. Training and `ground` share this."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from uvlp.data.records import Box, in_pixels
from uvlp.data.skips import Faulty

# Pillow would otherwise hand PostScript to Ghostscript, and no file may run code.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "PPM")
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".tif", *(f".{name.lower()}" for name in FORMATS)}
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # half of its limit
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_QUARTER_TURNS = {5, 6, 7, 8}  # the EXIF orientations that swap width and height
Span = tuple[int, int]  # the start and the length of some bytes in a file


class PictureFile(NamedTuple):
    """A picture that is a file, or a member of a tar."""

    name: str  # by which `ImageSources.find` finds it
    path: str
    member: str = ""
    span: Span = (0, 0)
    sidecar: Span = (0, 0)  # the member that describes it, as img2dataset writes one
    number: int = 0  # its place among its sources' pictures

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else self.path

    def read(self, span: Span) -> bytes:
        with Path(self.path).open("rb", buffering=0) as file:
            return os.pread(file.fileno(), span[1], span[0])


def is_picture(name: str) -> bool:
    return not name.startswith(".") and name[name.rfind(".") :].lower() in SUFFIXES


def _source(file: Path | PictureFile) -> Path | io.BytesIO:
    if isinstance(file, Path):
        return file
    return io.BytesIO(file.read(file.span)) if file.member else Path(file.path)


def _orientation(picture: Image.Image) -> int:
    return picture.getexif().get(ExifTags.Base.Orientation, 1)


def upright_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode == "F" or (picture.mode == "I" and picture.format != "PPM"):
        raise Faulty("32-bit pixels, with no fixed range", "save it with 8 or 16 bits")
    picture.load()  # which turns a TIFF, and removes its tag
    # Not `exif_transpose`, which writes the other tags anew and fails on any that is malformed.
    if (turn := _TURNS.get(_orientation(picture))) is not None:
        picture = picture.transpose(turn)
    if picture.mode.startswith("I"):  # 16 bits, which `convert` would clip to white
        picture = Image.fromarray((np.asarray(picture) >> 8).clip(0, 255).astype(np.uint8))
    if picture.has_transparency_data:
        white = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(white, picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


@contextmanager
def _opened(file: Path | PictureFile) -> Iterator[Image.Image]:
    try:
        with Image.open(_source(file), formats=FORMATS) as picture:
            yield picture
    except Image.DecompressionBombError as error:
        raise Faulty("too many pixels", str(error)) from None
    except Image.UnidentifiedImageError:
        raise Faulty("not a readable picture", "it is empty, or of no known format") from None
    except Faulty:
        raise
    except Exception as error:  # Pillow's decoders raise all kinds
        raise Faulty("not a readable picture", str(error)) from None


def _upright_size(picture: Image.Image) -> tuple[int, int]:
    width, height = picture.size
    # Pillow turns a TIFF by itself, and reports the turned size.
    is_turned = _orientation(picture) in _QUARTER_TURNS and picture.format != "TIFF"
    return (height, width) if is_turned else (width, height)


def upright_size(file: Path | PictureFile) -> tuple[int, int]:
    with _opened(file) as picture:
        return _upright_size(picture)


def lies_on_its_side(file: Path | PictureFile) -> bool:
    with _opened(file) as picture:
        return _orientation(picture) in _QUARTER_TURNS


def read_picture(
    file: Path | PictureFile, at_least: int | None = None
) -> tuple[Image.Image, tuple[int, int]]:
    """The picture and its full upright size.

    With `at_least`, a large JPEG is decoded at a fraction of its size, with no side under that.
    """
    with _opened(file) as picture:
        size = _upright_size(picture)
        if at_least:
            picture.draft(None, (at_least, at_least))
        return upright_rgb(picture), size


def square(picture: Image.Image, window: Box, size: int) -> Image.Image:
    return picture.resize((size, size), Image.Resampling.BICUBIC, in_pixels(window, *picture.size))
