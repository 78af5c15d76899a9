"""NLVR2: is the sentence true of this pair of pictures?"""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from uvlp.tasks.examples import Example, Line, Words, either
from uvlp.tasks.task import Metrics, Prediction, Task


class _Line(Line):
    # Split, set of pictures, pair within the set, sentence.
    identifier: Annotated[str, Field(pattern=r"^[^-]+(-\d+){3}$")] | None = None
    images: tuple[Words, Words] | None = None
    text: Words = either("text", "sentence")
    label: bool | None = None  # pydantic reads "False" as false

    @model_validator(mode="after")
    def _names_pictures(self) -> Self:
        if not (self.images or self.identifier):
            raise ValueError("give `images`, the left one and the right one")
        return self

    def example(self, number: int) -> Example:
        label = None if self.label is None else str(self.label)
        if self.images:
            return Example(self.own_id(number), self.images, self.text, label, group=self.text)
        assert self.identifier
        split, pictures, pair, sentence = self.identifier.split("-")
        images = tuple(f"{split}-{pictures}-{pair}-img{side}" for side in (0, 1))
        return Example(self.identifier, images, self.text, label, group=f"{pictures}-{sentence}")


class Nlvr2(Task):
    name, line, expected = "nlvr2", _Line, "train.json, dev.json and test1.json"
    pictures, classes = 2, ("False", "True")

    def metrics(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> Metrics:
        """Consistency is the share of sentences that are right for all their pairs."""
        sentences: dict[str, bool] = {}
        for example, hit in zip(examples, self.hits(examples, predictions), strict=True):
            sentences[example.group] = sentences.get(example.group, True) and hit
        consistency = float(np.mean(list(sentences.values())))
        return super().metrics(examples, predictions) | {"consistency": consistency}
