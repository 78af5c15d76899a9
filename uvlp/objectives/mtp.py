"""Masked tag prediction, Eq. 1: predict a masked tag from its box, the image and the other tags."""

from random import Random

from uvlp.config import Recipe
from uvlp.data.masking import mask_words
from uvlp.data.records import Object
from uvlp.data.tags import Tags, usable
from uvlp.model.network import Part
from uvlp.objectives.objective import Example, Terms, WordPrediction


class MaskedTagPrediction(WordPrediction):
    name, modality = "mtp", "image"

    @classmethod
    def is_on(cls, recipe: Recipe) -> bool:
        return recipe.objectives.mtp and recipe.model.visual == "patches"  # else see regions.py

    @classmethod
    def parts(cls, recipe: Recipe) -> set[Part]:
        return {"vision", "tags", "word_head"}

    def examples(self, sample: list[Object], rng: Random) -> list[Example]:
        settings = self.recipe.data
        chosen = usable(sample, settings.doubtful_tags)
        if not chosen:
            return []
        if len(chosen) > settings.tags:
            chosen = rng.sample(chosen, settings.tags)
        tags = Tags.of(sample, chosen, self.vocabulary)
        masked = mask_words(tags.words, self.recipe.objectives.mask_rate, self.vocabulary, rng)
        return [Example(tags.ending(masked.ids, masked.places), {"mtp": Terms(masked.labels)})]
