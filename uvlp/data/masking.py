"""BERT's masking, on whole words and whole tags."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from uvlp.data.tokens import Vocabulary, Word

MASKED_SHARE, RANDOM_SHARE = 0.8, 0.1  # the other chosen words stay as they are


class Masked(NamedTuple):
    ids: list[int]  # [CLS], the pieces, [SEP]
    places: list[int]  # where in `ids` a piece is to be predicted
    labels: list[int]


def _random_piece(vocabulary: Vocabulary, rng: Random) -> int:
    while (piece := rng.randrange(vocabulary.size)) in vocabulary.special:
        pass
    return piece


def mask_words(words: Sequence[Word], rate: float, vocabulary: Vocabulary, rng: Random) -> Masked:
    """Chooses `rate` of the words on average, and at least one, or the pass would teach nothing."""
    count = max(1, int(rate * len(words) + rng.random()))
    chosen = set(rng.sample(range(len(words)), count))
    masked = Masked([vocabulary.start], [], [])
    for number, word in enumerate(words):
        if number in chosen:
            masked.places.extend(range(len(masked.ids), len(masked.ids) + len(word)))
            masked.labels.extend(word)
            draw = rng.random()
            if draw < MASKED_SHARE:
                word = (vocabulary.mask,) * len(word)
            elif draw < MASKED_SHARE + RANDOM_SHARE:
                word = tuple(_random_piece(vocabulary, rng) for _ in word)
        masked.ids.extend(word)
    masked.ids.append(vocabulary.end)
    return masked
