"""What img2dataset did to a picture, from the .json that it wrote beside it."""

from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import BaseModel, PositiveInt, ValidationError

from uvlp.data.readers.pictures import PictureFile

WHITE = 240  # its padding is 255, less what JPEG takes


class _Description(BaseModel):
    original_width: PositiveInt
    original_height: PositiveInt


def original_size(file: PictureFile) -> tuple[int, int] | None:
    try:
        text = (
            file.read(file.sidecar)
            if file.member
            else Path(file.path).with_suffix(".json").read_bytes()
        )
        description = _Description.model_validate_json(text)
    except (OSError, ValidationError):
        return None
    return description.original_width, description.original_height


def unpadded(picture: Image.Image, original: tuple[int, int]) -> Image.Image | None:
    """The original's part of a square that was padded with white; None if it was not.

    The description is the same when img2dataset crops the centre, so the pixels must decide.
    """
    side = picture.width
    width, height = (max(1, round(side * length / max(original))) for length in original)
    left, top = (side - width) // 2, (side - height) // 2
    is_padding = np.ones((picture.height, side), bool)
    is_padding[top : top + height, left : left + width] = False
    if picture.height != side or not is_padding.any():
        return None
    if np.asarray(picture)[is_padding].mean() < WHITE:
        return None
    return picture.crop((left, top, left + width, top + height))
