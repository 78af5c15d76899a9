"""One update, and one pass over held-out data."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from uvlp.config import TrainSettings
from uvlp.data.order import derived_seed
from uvlp.data.stream import MicroBatch, Update
from uvlp.display import say
from uvlp.objectives.objective import Score
from uvlp.training import ds_config
from uvlp.training.engine import check_kernels, full_weights, start_engine
from uvlp.training.job import Job
from uvlp.training.metrics import Tally
from uvlp.training.optimizer import learning_rate
from uvlp.training.ranks import Ranks


class Trainer:
    def __init__(
        self, job: Job, train: TrainSettings, steps: int, config: dict[str, Any], ranks: Ranks
    ) -> None:
        self.job, self.train, self.steps, self.ranks = job, train, steps, ranks
        # Taken now, in fp32: DeepSpeed keeps no master copy of a frozen weight.
        self._frozen = {
            name: weight.detach().clone()
            for name, weight in job.model.named_parameters()
            if ranks.leads and not weight.requires_grad
        }
        has_triton = check_kernels(ranks, ds_config.DTYPES[ds_config.precision(config)], say)
        self.engine = start_engine(job, train, config, ranks.device, has_triton)
        ranks.apply_timeout()
        self.engine.train()
        self.tally = Tally(job.losses, ranks.device)
        self.skipped_in_a_row = 0
        self.turn_losses: list[torch.Tensor] = []  # of the last update, still on the device

    def agree(self, updates: Iterator[Update]) -> Update:
        """The next update, with its counts over all ranks. If one loader has failed, all raise."""
        update, failure = Update(0, {}, iter(())), None
        try:
            update = next(updates)
        except Exception as error:
            failure = error
        own = [update.counts.get(name, 0) for name in self.job.losses]
        *counts, failures = self.ranks.sum([*own, failure is not None])
        if failures:
            self.ranks.raise_together(failure)
        return update._replace(counts=dict(zip(self.job.losses, map(int, counts), strict=True)))

    def update(self, update: Update) -> None:
        engine, tally = self.engine, Tally(self.job.losses, self.ranks.device)
        torch.manual_seed(derived_seed("dropout", self.train.seed, update.step, self.ranks.rank))
        for group in engine.optimizer.param_groups:
            group["lr"] = group["lr_scale"] * learning_rate(update.step, self.steps, self.train)
        # DeepSpeed averages gradients over ranks, but each rank has only a part of one mean.
        weights = {
            name: weight * self.ranks.count / max(update.counts[name], 1)
            for name, weight in self.job.losses.items()
        }
        self.turn_losses = []
        for batch in update.micro_batches:
            scores = engine(batch)
            loss: Any = sum(score.loss * weights[name] for name, score in scores.items())
            engine.backward(loss, scale_wrt_gas=False)
            engine.step()  # changes the weights only after the update's last micro-batch
            tally.add(scores, batch.counts)
            self.turn_losses.append(loss.detach())
        # DeepSpeed skips an update whose gradients are not finite.
        self.skipped_in_a_row = 0 if engine.was_step_applied() else self.skipped_in_a_row + 1
        if not self.skipped_in_a_row:
            self.tally.absorb(tally)

    def close(self) -> None:
        """Lets go of the engine, so that the next run in this process can have its memory."""
        self.job.model.memory = None
        self.engine.destroy()
        del self.engine

    def weights(self) -> dict[str, torch.Tensor]:
        """The whole model in fp32 on the first rank, nothing on the others. All must call it."""
        return full_weights(self.job.model, keep=self.ranks.leads) | self._frozen

    def metrics(self, step: int) -> dict[str, float]:
        """Means since the last call, and the last update's rate and gradient norm."""
        metrics = self.tally.means(self.ranks) | {"lr": learning_rate(step, self.steps, self.train)}
        if not self.skipped_in_a_row:
            metrics["grad_norm"] = float(self.engine.get_global_grad_norm())
        if self.engine.skipped_steps:
            metrics["skipped_updates"] = self.engine.skipped_steps
        return metrics

    @torch.no_grad()
    def validate(
        self, batches: Iterable[MicroBatch]
    ) -> tuple[dict[str, float], dict[str, tuple[MicroBatch, Score]]]:
        """The metrics, and for each loss the first micro-batch that it counted, with its score."""
        tally = Tally(self.job.losses, self.ranks.device)
        first: dict[str, tuple[MicroBatch, Score]] = {}
        self.engine.eval()
        for batch in batches:
            scores = self.engine(batch)
            tally.add(scores, batch.counts)
            first = {name: (batch, scores[name]) for name in scores if batch.counts[name]} | first
        self.engine.train()
        return tally.means(self.ranks, "val/"), first
