"""What the loop trains. Pre-training and each fine-tuning task differ only in these two objects."""

from typing import Protocol

import torch
from PIL import Image

from uvlp.data.order import Order
from uvlp.data.store import Store
from uvlp.data.stream import MicroBatch, Modality, Source, Turn
from uvlp.data.tokens import Vocabulary
from uvlp.model.network import Model, Part
from uvlp.objectives.objective import Score
from uvlp.runs import Fitted


class Job(Source, Protocol):
    """A torch module from a micro-batch to loss sums, which also draws its own micro-batches."""

    model: Model
    losses: dict[str, float]  # each one's weight in the total

    def describe(self, turn: Turn) -> str:
        """The turn's samples, for a message."""
        ...

    def forward(self, batch: MicroBatch) -> dict[str, Score]: ...

    def pictures(self, first: dict[str, tuple[MicroBatch, Score]]) -> dict[str, Image.Image]:
        """For TensorBoard, from each loss's first held-out micro-batch."""
        ...


class Data(Protocol):
    """All that is known of a job before its model is built."""

    store: Store | None
    orders: dict[Modality, Order]
    units: dict[str, str]  # what each modality's samples are called
    held_out: int
    pictures_a_sample: int
    fingerprints: dict[str, str | None]  # by flag
    parts: set[Part]
    fitted: Fitted

    def new_vocabulary(self) -> Vocabulary: ...

    def job(self, model: Model, device: torch.device | None) -> Job:
        """`device` is given on the first rank alone, whose weights all the others get."""
        ...
