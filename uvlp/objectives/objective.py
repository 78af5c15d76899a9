"""What an objective is: a way to draw examples from a sample, and a way to score the outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, ClassVar, NamedTuple

from torch import Tensor
from torch.nn import functional as F

from uvlp.config import Recipe
from uvlp.data.sequences import Text
from uvlp.data.stream import Modality
from uvlp.data.tokens import Vocabulary
from uvlp.model.network import Model, Part


class Example(NamedTuple):
    text: Text
    targets: Sequence[Any]  # one for each term of the loss


class Score(NamedTuple):
    """Sums, not means: the loop divides them by the whole update's count of targets."""

    loss: Tensor
    correct: Tensor
    answers: Tensor | None = None  # for pictures of the validation


@dataclass(frozen=True)
class Objective:
    recipe: Recipe
    vocabulary: Vocabulary

    name: ClassVar[str]  # its switch among the settings, and its name in the metrics
    modality: ClassVar[Modality]
    parts: ClassVar[set[Part]]

    @property
    def weight(self) -> float:
        return 1.0

    def examples(self, sample: Any, rng: Random) -> list[Example]:
        """Runs in a loader process, on a sentence or on an image's objects."""
        raise NotImplementedError

    def score(self, model: Model, outputs: Tensor, targets: Tensor) -> Score:
        """Runs on the device, on the rows that the examples asked to read."""
        raise NotImplementedError


class WordPrediction(Objective):
    """Cross-entropy over the vocabulary, at the masked places only."""

    def score(self, model: Model, outputs: Tensor, targets: Tensor) -> Score:
        logits = model.cls(outputs).float()  # [masked pieces, vocabulary]
        loss = F.cross_entropy(logits, targets, reduction="sum")
        return Score(loss, (logits.argmax(1) == targets).sum())
