"""What the loop trains: a source of samples, and a function from a micro-batch to loss sums."""

from typing import Protocol

from uvlp.data.stream import MicroBatch, Source, Turn
from uvlp.model.network import Model
from uvlp.objectives.objective import Score


class Job(Source, Protocol):
    """A torch module that also draws its own micro-batches."""

    model: Model
    losses: dict[str, float]  # each one's weight in the total

    def describe(self, turn: Turn) -> str:
        """The turn's samples, for a message."""
        ...

    def forward(self, batch: MicroBatch) -> dict[str, Score]: ...
