"""`uvlp pretrain`: puts data, model, engine and run folder together, and starts the loop."""

import math
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from uvlp import folders
from uvlp.config import Recipe, differences
from uvlp.data.stream import Plan, Stream
from uvlp.display import say
from uvlp.errors import UserError
from uvlp.model.building import new_model
from uvlp.model.network import Model
from uvlp.model.saving import load_model, saved_shape, shape_of
from uvlp.objectives.heatmaps import heatmap_sheet
from uvlp.objectives.pretraining import Pretraining, PretrainingData
from uvlp.runs import WEIGHTS, Run, RunState, find_model
from uvlp.training import ds_config, run_folder
from uvlp.training.checkpoints import Checkpoints
from uvlp.training.engine import prepare_device
from uvlp.training.loop import Loop
from uvlp.training.metrics import MetricsLog
from uvlp.training.ranks import Ranks, explaining_lost_ranks
from uvlp.training.stopping import Stop
from uvlp.training.trainer import Trainer


class Setup:
    """All that follows from a command's arguments, checked to be the same on every rank."""

    def __init__(
        self, recipe: Recipe, images: Path | None, text: Path | None, ds_file: Path | None
    ) -> None:
        self.recipe, self.ranks = recipe, Ranks(recipe.ranks.timeout)
        train, ranks = recipe.train, self.ranks
        with ranks.patiently():
            self.data = PretrainingData(recipe, images, text)
            self.plan = Plan.of(train, self.data.samples, ranks.rank, ranks.count)
            self.ds_file = ds_config.find_file(ds_file, ranks.device)
            self.ds_config = ds_config.load(self.ds_file, train, self.plan, ranks.device)
        self.steps = train.steps or math.ceil((train.epochs or 0) * self.data.epoch / train.batch)
        self.last_step = min(self.steps, train.stop_at or self.steps)
        ranks.check_same(
            recipe.model_dump() | self.data.fingerprints | {"deepspeed": self.ds_config}
        )
        self.precision = ds_config.precision(self.ds_config)

    def _model(self, saved: Path | None) -> Model:
        settings, parts = self.recipe.model, self.data.parts
        torch.manual_seed(self.recipe.train.seed)
        if saved is None:
            return new_model(settings, parts, self.data.new_vocabulary, say)
        if changes := differences(saved_shape(saved), shape_of(settings)):
            shown = "; ".join(
                f"model.{key} is {old}, not {new}" for key, (old, new) in changes.items()
            )
            raise UserError(
                f"{saved} has another shape than the recipe: {shown}. "
                "Use the recipe that it was made with"
            )
        return load_model(saved, settings, parts, say)

    def start(self, saved: Path | None, converted: bool = False) -> tuple[Trainer, Stream]:
        """The engine around a new model or the one in `saved`, and its stream of batches."""
        ranks, recipe, store = self.ranks, self.recipe, self.data.store
        prepare_device(ranks, ds_config.DTYPES[self.precision], say)
        for downloads in (True, False):  # one rank a node goes first, and the rest find its files
            with ranks.patiently():
                if downloads == (ranks.local_rank == 0):
                    job = Pretraining(self._model(saved), self.data)
        config: dict[str, Any] = self.ds_config | {"checkpoint": {"load_universal": converted}}
        trainer = Trainer(job, recipe.train, self.steps, config, ranks)
        pixels = store.pixel_loader(self.plan.micro_batch, recipe.data.workers) if store else None
        return trainer, Stream(job, pixels, ranks.device)

    def announce(self) -> None:
        plan, ranks = self.plan, self.ranks
        passes = " and ".join(
            f"{self.last_step * plan.batch / order.epoch:,.2f} epochs of {order.epoch:,} "
            f"{'images' if modality == 'image' else 'sentences'}"
            for modality, order in sorted(self.data.orders.items())
        )
        say(f"{self.last_step:,} steps of {plan.batch} come to {passes}.")
        say(
            f"{ranks.count} x {ranks.device.type}, ZeRO-{ds_config.stage(self.ds_config)} in "
            f"{self.precision} ({self.ds_file.name}), micro-batches of {plan.micro_batch}."
        )
        if not ds_config.is_fast(self.precision, ranks.device):
            say(
                f"This device emulates {self.precision}, very slowly; leave out --deepspeed_config."
            )
        if (store := self.data.store) and store.size < (size := self.recipe.model.image_size):
            say(
                f"The store's {store.size} px pictures are enlarged; prepare it with --size {size}."
            )


def _init_fingerprint(run: Run, init: str | None) -> str | None:
    """Once a run has saved, it no longer needs the model that it started from to exist."""
    if init is None:
        return None
    try:
        return folders.read_manifest(find_model(init), "export", "checkpoint").fingerprint(WEIGHTS)
    except UserError:
        if (state := run.state()) and state.has_saved:
            return state.identity["--init"]
        raise


def pretrain(
    recipe: Recipe,
    images: Path | None,
    text: Path | None,
    out: Path,
    init: str | None = None,
    ds_file: Path | None = None,
) -> None:
    """Trains in `out`, going on from its newest whole checkpoint if it has one."""
    run, stop = Run(out), Stop(recipe.checkpoint.minutes)
    with explaining_lost_ranks(), ExitStack() as held:
        setup = Setup(recipe, images, text, ds_file)
        ranks, data = setup.ranks, setup.data
        with ranks.patiently():
            inputs = data.fingerprints | {"--init": _init_fingerprint(run, init)}
        state = RunState(identity=run_folder.identity(recipe, inputs), last_step=setup.last_step)
        lock = held.enter_context(run_folder.claimed(run, recipe, state, ranks))
        checkpoints = Checkpoints(run, ranks, setup.ds_config, recipe.checkpoint.keep, lock)
        done = checkpoints.newest_whole(say)
        if done == setup.last_step:
            say(f"{out} has already finished, at step {done:,}.")
            return
        setup.announce()
        saved = run.checkpoint(done) if done else find_model(init) if init else None
        trainer, stream = setup.start(
            saved, converted=bool(done) and checkpoints.needs_converting(done)
        )
        if done:
            say(f"Resuming from step {done:,}.")
            checkpoints.load(trainer.engine, done)

        def validate() -> tuple[dict[str, float], dict[str, Image.Image]]:
            turns = setup.plan.validation(max(order.held_out for order in data.orders.values()))
            scores, first = trainer.validate(stream.micro_batches(turns))
            drawn = ranks.leads and "rem" in first
            return scores, {
                "val/rem": heatmap_sheet(*first["rem"], trainer.job.model)
            } if drawn else {}

        log = held.enter_context(closing(MetricsLog(run, done))) if ranks.leads else None
        with stop.listening():
            Loop(recipe, trainer, stream, setup.plan, checkpoints, log, validate).run(
                done, setup.last_step, stop
            )
