"""Masked language modelling, Eq. 5: predict a sentence's masked words, with no image."""

from bisect import bisect_left, bisect_right
from itertools import accumulate
from random import Random

from uvlp.data.masking import mask_words
from uvlp.data.sequences import Text
from uvlp.data.tokens import Word
from uvlp.objectives.objective import Example, WordPrediction


def _run_that_fits(words: list[Word], room: int, rng: Random) -> list[Word]:
    """A random run, not always the first, so that over the epochs every word is seen."""
    starts = [0, *accumulate(map(len, words))]
    if starts[-1] <= room:
        return words
    first = rng.randint(0, min(bisect_left(starts, starts[-1] - room), len(words) - 1))
    return words[first : bisect_right(starts, starts[first] + room) - 1] or [words[first][:room]]


class MaskedLanguageModelling(WordPrediction):
    name, modality, parts = "mlm", "text", {"word_head"}

    def examples(self, sample: str, rng: Random) -> list[Example]:
        room = self.recipe.data.sentence_tokens - 2  # [CLS] and [SEP]
        words = _run_that_fits(self.vocabulary.words(sample), room, rng)
        masked = mask_words(words, self.recipe.objectives.mask_rate, self.vocabulary, rng)
        return [Example(Text(masked.ids, masked.places), masked.labels)]
