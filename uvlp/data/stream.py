"""From a step and a rank to micro-batches on the device, prepared off the training thread."""

import gc
import signal
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, Dataset

from uvlp.config import TrainSettings
from uvlp.errors import STOP_SIGNALS, UserError

if TYPE_CHECKING:
    from uvlp.data.beton import PayloadLoader

Modality = Literal["text", "image"]


class Turn(NamedTuple):
    modality: Modality
    positions: np.ndarray  # of its samples in the run; see `Order`


class MicroBatch(NamedTuple):
    inputs: Any  # nested tuples and dicts of arrays
    counts: dict[str, int]  # for each loss, how many terms its sum has
    payload: torch.Tensor | None = None  # pixels, or region features


class Source(Protocol):
    """What a job must say about its data."""

    def payload_ids(self, positions: np.ndarray) -> np.ndarray: ...

    def draw(self, turn: Turn) -> MicroBatch: ...


@dataclass(frozen=True)
class Plan:
    """How one rank's share of an update is split into micro-batches."""

    batch: int
    micro_batch: int
    first: int  # the place of this rank's share within the batch
    share: int
    modalities: tuple[Modality, ...]

    @classmethod
    def of(
        cls,
        train: TrainSettings,
        used: Iterable[Modality],
        rank: int,
        ranks: int,
        device: str = "cpu",
    ) -> "Plan":
        share, left_over = divmod(train.batch, ranks)
        if left_over:
            raise UserError(
                f"a batch of {train.batch} cannot be shared among {ranks} ranks; "
                f"use a rank count that divides it, or --train.batch {(share + 1) * ranks}"
            )
        most = train.micro_batch or (32 if device == "cuda" else 4)
        size = next(n for n in range(min(most, share), 0, -1) if share % n == 0)
        rounds = -(-(share // size) // train.pattern.count("i"))
        left = {"image": share // size, "text": share}  # no turn may be empty
        used, modalities = set(used), []
        for letter in train.pattern * rounds:
            modality: Modality = "text" if letter == "t" else "image"
            if modality in used and left[modality]:
                left[modality] -= 1
                modalities.append(modality)
        return cls(train.batch, size, rank * share, share, tuple(modalities))

    def _turns(self, positions: np.ndarray) -> list[Turn]:
        parts = {
            modality: iter(np.array_split(positions, self.modalities.count(modality)))
            for modality in set(self.modalities)
        }
        return [Turn(modality, next(parts[modality])) for modality in self.modalities]

    def training(self, step: int) -> list[Turn]:
        """The turns of update `step`, counted from 1."""
        return self._turns((step - 1) * self.batch + self.first + np.arange(self.share))

    def validation(self, held_out: int) -> list[Turn]:
        """Equally many turns on every rank, so the last ones may reach past the held-out part."""
        ranks, rank = self.batch // self.share, self.first // self.share
        starts = range(
            rank * self.micro_batch, held_out + rank * self.micro_batch, ranks * self.micro_batch
        )
        return [
            Turn(modality, -1 - start - np.arange(self.micro_batch))
            for start in starts
            for modality in dict.fromkeys(self.modalities)
        ]


class Uploader:
    """Copies to a GPU on a stream of its own, so as to overlap the previous batch's compute."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def __call__(self, batch: MicroBatch) -> MicroBatch:
        batch = tree_map_only(np.ndarray, torch.from_numpy, batch)
        if self._stream is None:
            return batch
        compute = torch.cuda.current_stream(self.device)

        def upload(tensor: torch.Tensor) -> torch.Tensor:
            tensor = tensor.pin_memory().to(self.device, non_blocking=True)
            tensor.record_stream(compute)  # or its memory could be reused while still being read
            return tensor

        with torch.cuda.stream(self._stream):
            batch = tree_map_only(torch.Tensor, upload, batch)
        compute.wait_stream(self._stream)
        return batch


class Update(NamedTuple):
    step: int
    counts: dict[str, int]  # over this rank's micro-batches
    micro_batches: Iterator[MicroBatch]


class _Draws(Dataset[list[MicroBatch] | Exception]):
    def __init__(self, source: Source, turns: Callable[[int], list[Turn]]) -> None:
        self.source, self.turns = source, turns

    def __getitem__(self, step: int) -> list[MicroBatch] | Exception:
        try:
            return [self.source.draw(turn) for turn in self.turns(step)]
        except (UserError, OSError) as error:
            return error  # raised, it would come back with the worker's traceback in its message


def _leave_stopping_to_the_rank(worker: int) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _as_it_is(drawn: Any) -> Any:
    return drawn


@contextmanager
def _drawing(draws: _Draws, steps: range, workers: int) -> Iterator[Iterator[Any]]:
    if not workers:
        yield map(draws.__getitem__, steps)
        return
    loader = DataLoader(
        draws,
        sampler=steps,
        batch_size=None,
        num_workers=workers,
        collate_fn=_as_it_is,
        worker_init_fn=_leave_stopping_to_the_rank,
        multiprocessing_context="fork",
        generator=torch.Generator(),
    )
    gc.freeze()  # a worker that collected inherited garbage holding CUDA tensors would abort
    running: Any = iter(loader)
    gc.unfreeze()
    try:
        yield running
    finally:
        running._shutdown_workers()  # at exit, Python would send SIGTERM and then wait for ever


class Stream:
    def __init__(
        self, source: Source, loader: "PayloadLoader | None", device: torch.device
    ) -> None:
        self._source, self._loader, self._upload = source, loader, Uploader(device)

    def _decoded(self, turns: Iterable[Turn]) -> Generator[torch.Tensor, None, None]:
        if self._loader:
            positions = (turn.positions for turn in turns if turn.modality == "image")
            yield from self._loader.batches(map(self._source.payload_ids, positions))

    def _finished(
        self, turns: Iterable[Turn], drawn: Iterable[MicroBatch], decoded: Iterator[torch.Tensor]
    ) -> Iterator[MicroBatch]:
        for turn, batch in zip(turns, drawn, strict=True):
            payload = next(decoded) if turn.modality == "image" else None
            yield self._upload(batch._replace(payload=payload))

    def micro_batches(self, turns: Sequence[Turn]) -> Iterator[MicroBatch]:
        """A short run of turns, drawn in this process."""
        with closing(self._decoded(turns)) as decoded:
            yield from self._finished(turns, map(self._source.draw, turns), decoded)

    def updates(
        self, plan: Plan, steps: range, workers: int | None
    ) -> Generator[Update, None, None]:
        if workers is None:
            # Drawing holds the GIL, which a GPU's pace cannot spare. On a CPU, a forked worker
            # would take a core from the step, and keep a stale copy of all the weights.
            workers = int(self._upload.device.type == "cuda")
        drawing = _drawing(_Draws(self._source, plan.training), steps, workers)
        every_turn = (turn for step in steps for turn in plan.training(step))
        with drawing as running, closing(self._decoded(every_turn)) as decoded:
            for step, drawn in zip(steps, running, strict=True):
                if isinstance(drawn, Exception):
                    raise drawn
                counts: dict[str, int] = {}
                for batch in drawn:
                    counts |= {name: counts.get(name, 0) + n for name, n in batch.counts.items()}
                yield Update(step, counts, self._finished(plan.training(step), drawn, decoded))
