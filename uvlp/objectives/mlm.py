"""Masked language modelling, Eq. 5: predict a sentence's masked words, with no image."""

from random import Random

from uvlp.config import Recipe
from uvlp.data.masking import mask_sentence
from uvlp.data.sequences import Text
from uvlp.model.network import Part
from uvlp.objectives.objective import Example, Terms, WordPrediction


class MaskedLanguageModelling(WordPrediction):
    name, modality = "mlm", "text"

    @classmethod
    def parts(cls, recipe: Recipe) -> set[Part]:
        hallucinates = recipe.model.hallucinator_layers > 0
        return {"word_head", "hallucinator", "regions"} if hallucinates else {"word_head"}

    def examples(self, sample: str, rng: Random) -> list[Example]:
        masked = mask_sentence(sample, self.recipe, self.vocabulary, rng)
        return [Example(Text(masked.ids, masked.places), {"mlm": Terms(masked.labels)})]
