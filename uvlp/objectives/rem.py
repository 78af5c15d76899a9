"""Referring expression matching, Eq. 2 to 4: mark the patches of the object that is described."""

from itertools import islice
from random import Random
from typing import Any

from torch import Tensor

from uvlp.config import ObjectiveSettings, Recipe
from uvlp.data.expressions import expressions
from uvlp.data.records import Object
from uvlp.data.sequences import Text
from uvlp.model.network import Model, Part
from uvlp.objectives.objective import Asked, Example, Objective, Score, Terms
from uvlp_kernels import patch_mask, rem_loss


def rem_score(model: Model, outputs: Tensor, boxes: Tensor, settings: ObjectiveSettings) -> Score:
    """Correct means that the highest patch is one of the object's."""
    logits, boxes, grid = model.patch_logits(outputs), boxes.float(), model.vision.grid
    dice, bce = rem_loss(logits, boxes, grid)
    patches = logits.shape[1] if settings.bce_over_patches == "mean" else 1
    hits = patch_mask(boxes, grid).gather(1, logits.argmax(1, keepdim=True))
    return Score(
        dice.sum() + bce.sum() * (settings.bce_weight / patches), hits.sum(), logits.detach()
    )


class ReferringExpressionMatching(Objective):
    name, modality = "rem", "image"

    @classmethod
    def parts(cls, recipe: Recipe) -> set[Part]:
        return {"vision", "patch_head"}

    @property
    def losses(self) -> dict[str, float]:
        return {"rem": self.recipe.objectives.rem_weight}

    def examples(self, sample: list[Object], rng: Random) -> list[Example]:
        drawn = expressions(sample, rng, self.recipe.wording)
        return [
            Example(Text(self.vocabulary.sentence(text), read=None), {"rem": Terms([box])})
            for text, box in islice(drawn, self.recipe.data.expressions)
        ]

    def score(self, loss: str, model: Model, outputs: Tensor, asked: Asked, payload: Any) -> Score:
        return rem_score(model, outputs, asked.targets, self.recipe.objectives)
