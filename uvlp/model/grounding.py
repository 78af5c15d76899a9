"""From the logits of an image's patches to a point, a box and a heatmap."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

from uvlp.data.readers.pictures import PictureFile, read_picture, upright_rgb
from uvlp.data.records import Box, in_pixels
from uvlp.data.skips import Faulty
from uvlp.errors import UserError

Picture = str | Path | Image.Image | PictureFile
FINENESS = 8  # cells along a patch's side when the box is traced


def _resized(values: np.ndarray, width: int, height: int) -> np.ndarray:
    return np.asarray(Image.fromarray(values).resize((width, height), Image.Resampling.BILINEAR))


@dataclass(frozen=True)
class Grounding:
    """An answer, in the pixels of the upright picture."""

    logits: np.ndarray = field(repr=False)  # [rows, columns] of patches
    size: tuple[Any, Any]  # the picture's width and height

    @cached_property
    def patches(self) -> np.ndarray:
        """[rows, columns]: the chance that each patch belongs to the object."""
        return torch.from_numpy(self.logits).sigmoid().numpy()

    @cached_property
    def heatmap(self) -> np.ndarray:
        """[height, width]: `patches`, spread over the picture."""
        return _resized(self.patches, *self.size)

    @property
    def score(self) -> float:
        return float(self.patches.max())

    @property
    def _peak(self) -> tuple[int, int]:
        return divmod(int(self.logits.argmax()), self.logits.shape[1])

    @property
    def point(self) -> tuple[float, float]:
        """(x, y): the highest patch's centre, drawn towards its neighbours by their chances."""
        (row, column), (rows, columns) = self._peak, self.logits.shape
        ys, xs = np.indices(self.logits.shape)
        near = (abs(ys - row) <= 1) & (abs(xs - column) <= 1)
        weights = near * (self.patches + np.finfo(np.float32).tiny)
        x, y = (float(np.average(places + 0.5, weights=weights)) for places in (xs, ys))
        return (x / columns * self.size[0], y / rows * self.size[1])

    @cached_property
    def box(self) -> Box:
        """(x0, y0, x1, y1) of the connected area around the peak that is at least half as high."""
        rows, columns = (FINENESS * side for side in self.logits.shape)
        high = torch.from_numpy(_resized(self.patches, columns, rows) >= self.score / 2)
        area = torch.zeros(1, rows, columns)
        area[0, *(FINENESS * place + FINENESS // 2 for place in self._peak)] = 1
        while not torch.equal(grown := area.maximum(F.max_pool2d(area, 3, 1, 1) * high), area):
            area = grown
        ys, xs = (places.tolist() for places in area[0].nonzero(as_tuple=True))
        shares = (min(xs) / columns, min(ys) / rows, (max(xs) + 1) / columns, (max(ys) + 1) / rows)
        return in_pixels(shares, *self.size)


def open_picture(image: Picture, at_least: int) -> tuple[Image.Image, tuple[int, int]]:
    try:
        if isinstance(image, Image.Image):
            picture = upright_rgb(image)
            return picture, picture.size
        return read_picture(
            image if isinstance(image, PictureFile) else Path(image).expanduser(), at_least
        )
    except Faulty as error:
        raise UserError(
            f"{image}: {error.reason} ({error.detail}); give a JPEG, PNG or WebP"
        ) from None
