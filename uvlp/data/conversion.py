"""One picture and its record as a store holds them: square, and with boxes known to be its own."""

from typing import NamedTuple

import numpy as np
import pyarrow
import torch
from PIL import Image
from torch.nn import functional

from uvlp.data import beton
from uvlp.data.colours import coloured
from uvlp.data.readers.img2dataset import original_size, unpadded
from uvlp.data.readers.pictures import PictureFile, lies_on_its_side, read_picture, upright_size
from uvlp.data.records import (
    WHOLE_PICTURE,
    Box,
    Fit,
    Record,
    cropped,
    fit_window,
    in_pixels,
    same_shape,
)
from uvlp.data.skips import Faulty, Misfit

Image.core.set_use_block_allocator(1)  # Arrow can share only a picture that is in one piece


class Converted(NamedTuple):
    record: Record
    encoded: bytes = b""
    correction: str = ""


def quick_square(picture: Image.Image, window: Box, size: int) -> np.ndarray:
    """`pictures.square` in torch's vectorised code, several times faster. [size, size, RGBX]."""
    if window != WHOLE_PICTURE:
        left, top, right, bottom = in_pixels(window, *picture.size)
        x, y = round(left), round(top)
        picture = picture.crop((x, y, x + round(right - left), y + round(bottom - top)))
    pixels = torch.from_dlpack(pyarrow.array(picture).values)  # a copy costs more than resizing
    pixels = pixels.view(1, picture.height, picture.width, 4).permute(0, 3, 1, 2)
    pixels = functional.interpolate(pixels, (size, size), mode="bicubic", antialias=True)
    return pixels.permute(0, 2, 3, 1).contiguous().numpy()[0]


def size_for_boxes(file: PictureFile) -> tuple[int, int]:
    """The size to assume for boxes that come with none."""
    size, original = upright_size(file), original_size(file)
    if original and original != size:
        raise Faulty(
            "the boxes may be for the picture before it was resized",
            f"{file} was {original[0]} x {original[1]}; give the boxes' sizes in a .hw.tsv",
        )
    return size


def _without_padding(file: PictureFile, record: Record, size: tuple[int, int]) -> Image.Image:
    """For a picture that is not of its record's shape, which only padding excuses."""
    drawn_on, original = (record.width, record.height), original_size(file)
    if original and same_shape(original, drawn_on):  # noqa: SIM102
        if picture := unpadded(read_picture(file)[0], original):
            return picture
    detail = (
        f"{record.image} is {size[0]} x {size[1]} when upright, but its record says "
        f"{record.width:g} x {record.height:g}; give boxes in pixels of the upright picture"
    )
    if same_shape(size, drawn_on[::-1]) and lies_on_its_side(file):
        raise Faulty("the record ignores the picture's EXIF rotation", detail)
    raise Misfit("the boxes are for a picture of another shape", detail)


def convert(file: PictureFile, record: Record, size: int, fit: Fit) -> Converted:
    picture, upright = read_picture(file, at_least=size)
    correction = ""
    if not same_shape(upright, (record.width, record.height)):
        picture = _without_padding(file, record, upright)
        upright, correction = picture.size, "img2dataset's padding cut off the picture"
    elif upright != (record.width, record.height):
        correction = "boxes scaled to a resized copy of their picture"
    window = fit_window(*upright, fit)
    pixels = quick_square(picture, window, size)
    objects = record.objects if window == WHOLE_PICTURE else cropped(record.objects, window)
    record = record._replace(width=upright[0], height=upright[1], objects=coloured(objects, pixels))
    return Converted(record, beton.encode(pixels), correction)
