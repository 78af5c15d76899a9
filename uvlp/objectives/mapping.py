"""WFH's mapping loss: what is hallucinated for a tag should be its region's feature."""

from random import Random
from typing import Any

from torch import Tensor

from uvlp.config import Recipe
from uvlp.data.records import Object
from uvlp.data.tags import Tags, usable
from uvlp.model.network import Model, Part
from uvlp.objectives.objective import Asked, Example, Objective, Score, Terms


class Mapping(Objective):
    """Its unmasked tags pass through the hallucinator alone, so no masked one is given away."""

    name, modality, encoder = "mapping", "image", "hallucinator"

    @classmethod
    def parts(cls, recipe: Recipe) -> set[Part]:
        return {"regions", "hallucinator"}

    def examples(self, sample: list[Object], rng: Random) -> list[Example]:
        chosen = usable(sample, self.recipe.data.doubtful_tags)
        tags = Tags.of(sample, chosen, self.vocabulary, attributes="append")
        terms = {"mapping": Terms(tags.for_each_piece(tags.owners))}
        return [Example(tags.alone(self.vocabulary), terms)] if chosen else []

    def score(self, loss: str, model: Model, outputs: Tensor, asked: Asked, payload: Any) -> Score:
        """Squared L2 as a share of the feature's own, which suits features of any scale."""
        features = payload[asked.images, asked.targets].float()  # [tag pieces, region width]
        distances = (outputs.float() - features).square().sum(1)
        return Score((distances / features.square().sum(1).clamp(min=1e-3)).sum())
