"""What a task is: how its files are read, what it learns from, and how it is scored."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any, ClassVar, NamedTuple

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from uvlp.config import Recipe
from uvlp.model.network import Model, Part
from uvlp.objectives.objective import Score
from uvlp.tasks.examples import Example, Line, Splits, split_files

_DEFAULTS = Recipe()
Prediction = dict[str, Any]
Metrics = dict[str, Any]  # `score` is the headline figure, in 0..1


class Sample(NamedTuple):
    images: Sequence[int]  # in the store
    pairs: Sequence[tuple[int, str]]  # a place in `images`, and a text

    @classmethod
    def of(cls, example: Example) -> "Sample":
        return cls(example.images, [(n, example.text) for n in range(len(example.images))])


@dataclass(frozen=True)
class Task:
    labels: Sequence[str] = ()
    recipe: Recipe = _DEFAULTS

    name: ClassVar[str]
    line: ClassVar[type[Line]]
    expected: ClassVar[str]  # the published files, for a message
    pictures: ClassVar[int] = 1
    head: ClassVar[Part] = "task_head"
    classes: ClassVar[tuple[str, ...]] = ()
    read: ClassVar[tuple[int] | None] = (0,)  # [CLS], or None for the patches

    @classmethod
    def splits(cls, folder: Path) -> Splits:
        return split_files(folder, cls.line)

    @classmethod
    def completed(cls, examples: list[Example]) -> list[Example]:
        """A whole split, with whatever its examples must know of each other."""
        return examples

    @classmethod
    def ranked_labels(cls, training: list[Example]) -> list[str]:
        return list(cls.classes)

    @classmethod
    def is_labelled(cls, example: Example) -> bool:
        return example.label is not None

    @property
    def pictures_a_sample(self) -> int:
        return self.pictures

    def sample(self, example: Example, others: Sequence[Example], rng: Random) -> Sample:
        return Sample.of(example)

    def target(self, example: Example) -> Any:
        return self.labels.index(example.label)

    def score(self, model: Model, outputs: Tensor, targets: Tensor) -> Score:
        logits = model.task_head(outputs)
        loss = F.cross_entropy(logits, targets, reduction="sum")
        return Score(loss, (logits.argmax(1) == targets).sum())

    def chances(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def predict(self, model: Model, outputs: Tensor, sizes: Sequence[Any]) -> list[Prediction]:
        """`sizes` are the pictures' widths and heights."""
        chances, best = self.chances(model.task_head(outputs)).max(1)
        return [
            {"answer": self.labels[label], "score": chance}
            for label, chance in zip(best.tolist(), chances.tolist(), strict=True)
        ]

    def metrics(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> Metrics:
        accuracy = float(np.mean(self.hits(examples, predictions)))
        return {"score": accuracy, "accuracy": accuracy}

    @staticmethod
    def hits(examples: Sequence[Example], predictions: Sequence[Prediction]) -> list[bool]:
        return [e.label == p["answer"] for e, p in zip(examples, predictions, strict=True)]

    def submitted(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        """Its entry in a file of predictions."""
        return {"id": example.id, **prediction}
