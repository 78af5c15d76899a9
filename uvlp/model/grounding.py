"""Pointing at what a phrase describes, with a trained model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F
from torch.utils._pytree import tree_map_only

import uvlp_kernels
from uvlp.data.readers.pictures import read_picture, square, upright_rgb
from uvlp.data.records import WHOLE_PICTURE, Box, in_pixels
from uvlp.data.sequences import Text, pack
from uvlp.data.skips import Faulty
from uvlp.errors import UserError
from uvlp.model.saving import load_model

PHRASES_A_PASS = 64
FINENESS = 8  # cells along a patch's side when the box is traced


def _resized(values: np.ndarray, width: int, height: int) -> np.ndarray:
    return np.asarray(Image.fromarray(values).resize((width, height), Image.Resampling.BILINEAR))


@dataclass(frozen=True)
class Grounding:
    """An answer, in the pixels of the upright picture."""

    logits: np.ndarray = field(repr=False)  # [rows, columns] of patches
    size: tuple[int, int]  # the picture's width and height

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


def open_picture(
    image: str | Path | Image.Image, at_least: int
) -> tuple[Image.Image, tuple[int, int]]:
    try:
        if isinstance(image, Image.Image):
            picture = upright_rgb(image)
            return picture, picture.size
        return read_picture(Path(image).expanduser(), at_least)
    except Faulty as error:
        raise UserError(
            f"{image}: {error.reason} ({error.detail}); give a JPEG, PNG or WebP"
        ) from None


class Grounder:
    """What `uvlp.load` returns."""

    def __init__(self, folder: Path, device: str | None = None) -> None:
        self.folder = folder
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        if uvlp_kernels.mismatches(self.device, torch.float32):
            uvlp_kernels.use_reference(True)
        with torch.random.fork_rng(devices=[]):  # building draws weights, which are then replaced
            self.model = load_model(folder).to(self.device).eval()

    def _text(self, phrase: str) -> Text:
        ids, limit = (
            self.model.vocabulary.sentence(phrase),
            self.model.bert_config.max_position_embeddings,
        )
        if not phrase.strip():
            raise UserError("the text is empty; describe the object, as in 'dog on the left'")
        if len(ids) > limit:
            raise UserError(f"the text has {len(ids):,} tokens; shorten it to {limit}")
        return Text(ids, read=None)

    def ground(self, image: str | Path | Image.Image, text: str) -> Grounding:
        return self.ground_many(image, [text])[0]

    @torch.inference_mode()
    def ground_many(self, image: str | Path | Image.Image, texts: Sequence[str]) -> list[Grounding]:
        """An answer for each text, from one encoding of the picture."""
        model = self.model
        if "patch_head" not in model.parts:
            raise UserError(
                f"{self.folder} was trained without REM and cannot point; pre-train with it on"
            )
        phrases = [self._text(text) for text in texts]
        picture, size = open_picture(image, model.vision.size)
        pixels = np.array(square(picture, WHOLE_PICTURE, model.vision.size))
        patches = model.see(torch.from_numpy(pixels).to(self.device)[None])
        answers = []
        for start in range(0, len(phrases), PHRASES_A_PASS):
            some = phrases[start : start + PHRASES_A_PASS]
            packed = pack(some, [0] * len(some), patches.shape[1])
            packed = tree_map_only(
                np.ndarray, lambda array: torch.from_numpy(array).to(self.device), packed
            )
            logits = model.patch_logits(model(packed, patches)).view(-1, *model.vision.grid)
            answers += [Grounding(grid, size) for grid in logits.float().cpu().numpy()]
        return answers
