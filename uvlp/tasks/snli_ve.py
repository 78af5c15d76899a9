"""SNLI-VE: does the picture entail the sentence, contradict it, or neither?"""

from typing import Literal

from uvlp.tasks.examples import Example, Line, Words, either
from uvlp.tasks.task import Task


class _Line(Line):
    """`sentence1` is the picture's own caption, and is never read."""

    id: int | str | None = either("id", "pairID", default=None)
    image: Words = either("image", "Flickr30K_ID", "Flikr30kID")
    text: Words = either("text", "sentence2")
    label: Literal["entailment", "neutral", "contradiction", "-"] | None = either(
        "label", "gold_label", default=None
    )

    def example(self, number: int) -> Example | None:
        if self.label == "-":  # its annotators did not agree
            return None
        return Example(self.own_id(number), (self.image,), self.text, self.label)


class VisualEntailment(Task):
    name, line, expected = "snli-ve", _Line, "snli_ve_train.jsonl and snli_ve_dev.jsonl"
    classes = ("entailment", "neutral", "contradiction")
