"""Where an update's time goes. Waits for the device at every boundary, so nothing overlaps."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch

from uvlp.data.stream import MicroBatch, Update
from uvlp.training.engine import deepspeed
from uvlp.training.trainer import Trainer

PHASES = ("data wait", "vision", "fusion", "losses", "backward", "communication", "optimizer")
ONCE = "update"  # the column for what belongs to no one micro-batch
_COLLECTIVES = (
    "all_gather",
    "all_gather_coalesced",
    "all_gather_into_tensor",
    "all_reduce",
    "all_reduce_coalesced",
    "broadcast",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_tensor",
)


def device_time(device: torch.device) -> float:
    """The time once the device has finished all that it was given."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


class Phases:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.seconds: dict[tuple[str, str], float] = defaultdict(float)  # by column and phase
        self._column, self._open, self._mark = ONCE, [""], 0.0

    def _book(self) -> None:
        now = device_time(self.trainer.ranks.device)
        if self._open[-1]:
            self.seconds[self._column, self._open[-1]] += now - self._mark
        self._mark = now

    @contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        """A phase inside another is taken out of the outer one's time."""
        self._book()
        self._open.append(name)
        with torch.profiler.record_function(name):
            yield
        self._book()
        self._open.pop()

    def _timed(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any, **keywords: Any) -> Any:
            if name == "optimizer":
                self._column = ONCE
            with self._phase(name):
                result = function(*arguments, **keywords)
                if isinstance(result, torch.distributed.Work):
                    result.wait()
                return result

        return timed

    def _waited_for(self, batches: Iterator[MicroBatch]) -> Iterator[MicroBatch]:
        while True:
            with self._phase("data wait"):
                if batch := next(batches, None):
                    self._column = "text" if batch.payload is None else "image"
            if batch is None:
                return
            yield batch

    def take_update(self, updates: Iterator[Update]) -> None:
        trainer, backend = self.trainer, deepspeed.comm.comm.cdb
        timed = [
            ("vision", trainer.job.model, "look"),
            ("fusion", trainer.job.model, "hallucinate"),
            ("fusion", trainer.job.model, "forward"),
            ("losses", trainer.job, "forward"),
            ("backward", trainer.engine, "backward"),
            ("optimizer", trainer.engine, "step"),
            ("communication", trainer.ranks, "sum"),
            *(("communication", backend, name) for name in _COLLECTIVES),
        ]
        with ExitStack() as patches:
            for name, owner, method in timed:
                patches.enter_context(
                    patch.object(owner, method, self._timed(name, getattr(owner, method)))
                )
            with self._phase("data wait"):
                update = trainer.agree(updates)
            trainer.update(update._replace(micro_batches=self._waited_for(update.micro_batches)))
