"""Masked tag prediction, Eq. 1: predict a masked tag from its box, the image and the other tags."""

from random import Random

from uvlp.data.masking import mask_words
from uvlp.data.records import WHOLE_PICTURE, Object, Role
from uvlp.data.sequences import Text
from uvlp.objectives.objective import Example, WordPrediction


class MaskedTagPrediction(WordPrediction):
    name, modality, parts = "mtp", "image", {"vision", "tags", "word_head"}

    def examples(self, sample: list[Object], rng: Random) -> list[Example]:
        settings = self.recipe.data
        left_out = (Role.CUT,) if settings.doubtful_tags else (Role.CUT, Role.DOUBTFUL)
        objects = [item for item in sample if item.role not in left_out]
        if not objects:
            return []
        if len(objects) > settings.tags:
            objects = rng.sample(objects, settings.tags)
        tags = [self.vocabulary.phrase(item.tag) for item in objects]
        masked = mask_words(tags, self.recipe.objectives.mask_rate, self.vocabulary, rng)
        boxes = [item.box for item, tag in zip(objects, tags, strict=True) for _ in tag]
        pieces = [piece for tag in tags for piece in range(len(tag))]
        text = Text(
            masked.ids, masked.places, [WHOLE_PICTURE, *boxes, WHOLE_PICTURE], [0, *pieces, 0]
        )
        return [Example(text, masked.labels)]
