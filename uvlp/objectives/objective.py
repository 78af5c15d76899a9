"""What an objective is: a way to draw examples from a sample, and a way to score the outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, ClassVar, Literal, NamedTuple

from torch import Tensor
from torch.nn import functional as F

from uvlp.config import Recipe
from uvlp.data.sequences import Text
from uvlp.data.stream import Modality
from uvlp.data.tokens import Vocabulary
from uvlp.model.network import Model, Part
from uvlp.runs import Fitted

Encoder = Literal["fusion", "hallucinator"]


class Terms(NamedTuple):
    """One loss's share of an example."""

    targets: Sequence[Any]  # one for each term of the loss
    rows: range | None = None  # which of the outputs that the text reads; None for all
    ignored: int = 0  # how many of the targets count for nothing


class Example(NamedTuple):
    text: Text
    terms: dict[str, Terms]  # by loss
    masked_regions: Sequence[int] = ()


class Asked(NamedTuple):
    """One loss's share of a micro-batch."""

    rows: Any  # of the encoder's outputs
    targets: Any
    images: Any  # for each target, its image in the micro-batch


class Score(NamedTuple):
    """Sums, not means: the loop divides them by the whole update's count of targets."""

    loss: Tensor
    correct: Tensor | None = None
    answers: Tensor | None = None  # for pictures of the validation


@dataclass(frozen=True)
class Objective:
    recipe: Recipe
    vocabulary: Vocabulary
    fitted: Fitted

    name: ClassVar[str]  # its switch among the settings
    modality: ClassVar[Modality]
    encoder: ClassVar[Encoder] = "fusion"

    @classmethod
    def is_on(cls, recipe: Recipe) -> bool:
        return getattr(recipe.objectives, cls.name)

    @classmethod
    def parts(cls, recipe: Recipe) -> set[Part]:
        """The parts of the model that it trains."""
        raise NotImplementedError

    @property
    def losses(self) -> dict[str, float]:
        """Their names in the metrics, and their weights in the total."""
        return {self.name: 1.0}

    def examples(self, sample: Any, rng: Random) -> list[Example]:
        """Runs in a loader process, on a sentence or on an image's objects."""
        raise NotImplementedError

    def score(self, loss: str, model: Model, outputs: Tensor, asked: Asked, payload: Any) -> Score:
        """Runs on the device, on the rows that the examples asked to read."""
        raise NotImplementedError


def word_score(model: Model, outputs: Tensor, targets: Tensor) -> Score:
    """Cross-entropy over the vocabulary, at the masked places only."""
    logits = model.cls(outputs).float()  # [masked pieces, vocabulary]
    loss = F.cross_entropy(logits, targets, reduction="sum")
    return Score(loss, (logits.argmax(1) == targets).sum())


class WordPrediction(Objective):
    def score(self, loss: str, model: Model, outputs: Tensor, asked: Asked, payload: Any) -> Score:
        return word_score(model, outputs, asked.targets)
