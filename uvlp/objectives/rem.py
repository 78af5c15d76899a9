"""Referring expression matching, Eq. 2 to 4: mark the patches of the object that is described."""

from itertools import islice
from random import Random

from torch import Tensor

from uvlp.data.expressions import expressions
from uvlp.data.records import Object
from uvlp.data.sequences import Text
from uvlp.model.network import Model
from uvlp.objectives.objective import Example, Objective, Score
from uvlp_kernels import patch_mask, rem_loss


class ReferringExpressionMatching(Objective):
    name, modality, parts = "rem", "image", {"vision", "patch_head"}

    @property
    def weight(self) -> float:
        return self.recipe.objectives.rem_weight

    def examples(self, sample: list[Object], rng: Random) -> list[Example]:
        return [
            Example(Text(self.vocabulary.sentence(text), read=None), [box])
            for text, box in islice(expressions(sample, rng), self.recipe.data.expressions)
        ]

    def score(self, model: Model, outputs: Tensor, targets: Tensor) -> Score:
        """Correct means that the highest patch is one of the object's."""
        settings, grid = self.recipe.objectives, model.vision.grid
        logits, boxes = model.patch_logits(outputs), targets.float()
        dice, bce = rem_loss(logits, boxes, grid)
        patches = logits.shape[1] if settings.bce_over_patches == "mean" else 1
        hits = patch_mask(boxes, grid).gather(1, logits.argmax(1, keepdim=True))
        return Score(
            dice.sum() + bce.sum() * (settings.bce_weight / patches), hits.sum(), logits.detach()
        )
