"""The one training loop."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from PIL import Image

from uvlp.config import Recipe
from uvlp.data.stream import Plan, Stream
from uvlp.display import progress, say
from uvlp.errors import Stopped, UserError
from uvlp.training.checkpoints import Checkpoints
from uvlp.training.metrics import MetricsLog
from uvlp.training.stopping import Stop
from uvlp.training.trainer import Trainer

# An update with gradients that are not finite is skipped. fp16 skips a few to lower its scale.
MAX_SKIPPED_IN_A_ROW = 10


def _summary(metrics: dict[str, float], prefix: str) -> str:
    return "  ".join(
        f"{name.removeprefix(prefix)} {value:.3f}"
        for name, value in metrics.items()
        if name.startswith(prefix)
    )


@dataclass
class Loop:
    recipe: Recipe
    trainer: Trainer
    stream: Stream
    plan: Plan
    checkpoints: Checkpoints
    log: MetricsLog | None  # on the first rank only
    validate: Callable[[], tuple[dict[str, float], dict[str, Image.Image]]]

    def run(self, done: int, last: int, stop: Stop) -> None:
        """Takes the steps after `done` up to `last`."""
        recipe, trainer, steps = self.recipe, self.trainer, range(done + 1, last + 1)
        updates = self.stream.updates(self.plan, steps, recipe.data.workers)
        logged, clock = done, time.perf_counter()
        with closing(updates), progress("step", done) as bar:
            for step in steps:
                trainer.update(trainer.agree(updates))
                stopping = trainer.ranks.sum([stop.wanted])[0] > 0
                if trainer.skipped_in_a_row >= MAX_SKIPPED_IN_A_ROW:
                    self._give_up(step)
                saves = stopping or step == last or step % recipe.checkpoint.every == 0
                validates = (not stopping and step % recipe.log.validate_every == 0) or step == last
                if not (saves or validates or step == 1 or step % recipe.log.every == 0):
                    bar.update(step, last)
                    continue
                metrics = trainer.metrics(step)
                speed = (step - logged) * recipe.train.batch / (time.perf_counter() - clock)
                bar.update(step, last, f"{_summary(metrics, 'loss/')}  {speed:.4g} samples/s")
                self._record(step, metrics | {"samples_per_s": speed}, validates, saves)
                if stopping and step != last:
                    raise Stopped(f"Saved and stopped at step {step:,}. The same command goes on.")
                logged, clock = step, time.perf_counter()

    def _record(self, step: int, metrics: dict[str, float], validates: bool, saves: bool) -> None:
        scores, pictures = self.validate() if validates else ({}, {})
        if scores:
            say(
                f"held out: loss {_summary(scores, 'val/loss/')}; "
                f"accuracy {_summary(scores, 'val/accuracy/')}"
            )
        if self.log:
            self.log.write(step, metrics | scores, pictures, durably=saves)
        if saves:
            start = time.perf_counter()
            self.checkpoints.save(self.trainer, step)
            say(f"Checkpoint {step:,} took {time.perf_counter() - start:.1f} s.")

    def _give_up(self, step: int) -> None:
        trainer, first = self.trainer, step - MAX_SKIPPED_IN_A_ROW + 1
        turns = zip(self.plan.training(step), trainer.turn_losses, strict=True)
        own = [trainer.job.describe(turn) for turn, loss in turns if not loss.isfinite()]
        blamed = [samples for theirs in trainer.ranks.gather(own) for samples in theirs]
        cause = f"the loss was not finite for {blamed[0]}" if blamed else "every loss was finite"
        raise UserError(
            f"the gradient was not finite in steps {first:,} to {step:,}, "
            f"so they changed no weight. In step {step:,}, {cause}. "
            "Start a run with a lower --train.lr from an earlier checkpoint, named as RUN@STEP"
        )
