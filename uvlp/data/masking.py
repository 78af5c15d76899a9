"""BERT's masking, on whole words and whole tags."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from random import Random
from typing import NamedTuple

from uvlp.config import Recipe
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


def choose(count: int, rate: float, rng: Random) -> set[int]:
    """`rate` of range(count) on average, and at least one, or the pass would teach nothing."""
    return set(rng.sample(range(count), max(1, int(rate * count + rng.random()))))


def mask_words(words: Sequence[Word], rate: float, vocabulary: Vocabulary, rng: Random) -> Masked:
    return mask_chosen(words, choose(len(words), rate, rng), vocabulary, rng)


def mask_chosen(
    words: Sequence[Word], chosen: set[int], vocabulary: Vocabulary, rng: Random
) -> Masked:
    ids, places, labels = masked = Masked([vocabulary.start], [], [])
    for number, word in enumerate(words):
        if number in chosen:
            places += range(len(ids), len(ids) + len(word))
            labels += word
            draw = rng.random()
            if draw < MASKED_SHARE:
                word = (vocabulary.mask,) * len(word)
            elif draw < MASKED_SHARE + RANDOM_SHARE:
                word = tuple(_random_piece(vocabulary, rng) for _ in word)
        ids += word
    ids.append(vocabulary.end)
    return masked


def _run_that_fits(words: list[Word], room: int, rng: Random) -> list[Word]:
    """A random run, not always the first, so that over the epochs every word is seen."""
    starts = [0, *accumulate(map(len, words))]
    if starts[-1] <= room:
        return words
    first = rng.randint(0, min(bisect_left(starts, starts[-1] - room), len(words) - 1))
    return words[first : bisect_right(starts, starts[first] + room) - 1] or [words[first][:room]]


def mask_sentence(text: str, recipe: Recipe, vocabulary: Vocabulary, rng: Random) -> Masked:
    room = recipe.data.sentence_tokens - 2  # [CLS] and [SEP]
    words = _run_that_fits(vocabulary.words(text), room, rng)
    return mask_words(words, recipe.objectives.mask_rate, vocabulary, rng)
