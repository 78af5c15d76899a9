"""One picture and its record as a store holds them: square, and with boxes known to be its own."""

from typing import NamedTuple

import numpy as np
import pyarrow
import torch
from PIL import Image
from torch.nn import functional

from uvlp.data import beton
from uvlp.data.colours import coloured
from uvlp.data.readers.fitting import fitting_picture
from uvlp.data.readers.pictures import PictureFile
from uvlp.data.records import (
    WHOLE_PICTURE,
    Box,
    Fit,
    Record,
    cropped,
    fit_window,
    in_pixels,
)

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


def convert(file: PictureFile, record: Record, size: int, fit: Fit) -> Converted:
    picture, upright, correction = fitting_picture(file, record, size)
    window = fit_window(*upright, fit)
    pixels = quick_square(picture, window, size)
    objects = record.objects if window == WHOLE_PICTURE else cropped(record.objects, window)
    record = record._replace(width=upright[0], height=upright[1], objects=coloured(objects, pixels))
    return Converted(record, beton.encode(pixels), correction)
