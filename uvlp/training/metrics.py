"""Losses and accuracies: added up on the device, and written to metrics.jsonl and TensorBoard."""

import json
import os
from collections.abc import Collection, Mapping
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.tensorboard import SummaryWriter

from uvlp import folders
from uvlp.objectives.objective import Score
from uvlp.runs import Run
from uvlp.training.ranks import Ranks


class Tally:
    """Sums over micro-batches. Only `means` waits for the device."""

    def __init__(self, names: Collection[str], device: torch.device) -> None:
        self._rows = {name: row for row, name in enumerate(names)}
        self._sums = torch.zeros(len(names), 2, device=device)  # loss, correct
        self._counts = np.zeros((len(names), 2))

    def add(self, scores: Mapping[str, Score], counts: Mapping[str, int]) -> None:
        for name, (loss, correct, _) in scores.items():
            row = self._rows[name]
            self._sums[row, 0] += loss.detach()
            self._counts[row, 0] += counts[name]
            if correct is not None:
                self._sums[row, 1] += correct
                self._counts[row, 1] += counts[name]

    def absorb(self, other: "Tally") -> None:
        self._sums += other._sums
        self._counts += other._counts

    def means(self, ranks: Ranks, prefix: str = "") -> dict[str, float]:
        """Over all ranks, and then starts afresh. A loss with nothing to predict is left out."""
        own = np.column_stack([self._sums.cpu().numpy(), self._counts])
        totals = np.reshape(ranks.sum(own.ravel().tolist()), own.shape).tolist()
        self._sums.zero_()
        self._counts[:] = 0
        return {
            f"{prefix}{kind}/{name}": sums[column] / sums[2 + column]
            for column, kind in enumerate(["loss", "accuracy"])
            for name, sums in zip(self._rows, totals, strict=True)
            if sums[2 + column]
        }


def _step_of(line: str) -> float:
    try:
        return json.loads(line)["step"]
    except ValueError:  # torn by a crash, so written after the last checkpoint
        return float("inf")


class MetricsLog:
    def __init__(self, run: Run, resumed_step: int, monitor: Any) -> None:
        """Forgets what was logged after `resumed_step`, as those steps will be taken again."""
        lines = (
            run.metrics_file.read_text(errors="replace").splitlines()
            if resumed_step and run.metrics_file.exists()
            else []
        )
        kept = takewhile(lambda line: _step_of(line) <= resumed_step, lines)
        folders.write_whole(run.metrics_file, "".join(f"{line}\n" for line in kept))
        self._monitor = monitor
        self._lines = run.metrics_file.open("a", buffering=1)
        self._board = SummaryWriter(str(run.events), purge_step=resumed_step + 1, flush_secs=10)

    def write(
        self,
        step: int,
        metrics: Mapping[str, float],
        pictures: Mapping[str, Image.Image],
        durably: bool,
    ) -> None:
        """`durably` goes before a checkpoint, so that no step it covers can be lost in a crash."""
        print(json.dumps({"step": step, **metrics}), file=self._lines)
        for name, value in metrics.items():
            self._board.add_scalar(name, value, step)
        self._monitor.write_events([(name, value, step) for name, value in metrics.items()])
        for name, picture in pictures.items():
            self._board.add_image(name, np.asarray(picture), step, dataformats="HWC")
        if durably:
            self._board.flush()
            os.fsync(self._lines.fileno())

    def close(self) -> None:
        self._board.close()
        self._lines.close()
