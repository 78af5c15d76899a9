"""From a command's arguments to ranks, data, a model and an engine."""

import gc
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from uvlp.config import Recipe, differences, in_words
from uvlp.data.stream import Plan, Stream
from uvlp.display import say
from uvlp.errors import UserError
from uvlp.hardware import is_fast
from uvlp.model.building import new_model
from uvlp.model.network import Model
from uvlp.model.saving import load_model, shape_of
from uvlp.runs import saved_config
from uvlp.training import ds_config
from uvlp.training.devices import prepare_device
from uvlp.training.job import Data
from uvlp.training.ranks import Ranks
from uvlp.training.trainer import Trainer


class Setup:
    """All that follows from a command's arguments, checked to be the same on every rank."""

    def __init__(self, recipe: Recipe, open_data: Callable[[], Data], ds_file: Path | None) -> None:
        self.recipe, self.ranks = recipe, Ranks(recipe.ranks.timeout)
        train, ranks = recipe.train, self.ranks
        prepare_device(ranks.device, train.deterministic)
        with ranks.patiently():
            self.ds_file = ds_config.find_file(ds_file, ranks.device, recipe.model)
            self.data = open_data()
            self.plan = Plan.of(train, self.data.orders, ranks.rank, ranks.count, ranks.device.type)
            self.ds_config = ds_config.load(self.ds_file, train, self.plan, ranks.device)
        orders = self.data.orders
        self.epoch = orders.get("image", next(iter(orders.values()))).epoch
        self.steps = train.steps or math.ceil((train.epochs or 0) * self.epoch / train.batch)
        self.last_step = min(self.steps, train.stop_at or self.steps)
        ranks.check_same(
            recipe.model_dump(mode="json") | self.data.fingerprints | {"deepspeed": self.ds_config}
        )
        self.precision = ds_config.precision(self.ds_config)

    def _model(self, saved: Path | None) -> Model:
        settings, parts = self.recipe.model, self.data.parts
        torch.manual_seed(self.recipe.train.seed)
        if saved is None:
            return new_model(settings, parts, self.data.new_vocabulary, say, self.data.fitted)
        if changes := differences(shape_of(saved_config(saved)[0]), shape_of(settings)):
            raise UserError(
                f"{saved} has another shape than the recipe: "
                f"{in_words(changes, 'model.{} is {}, not {}')}. "
                "Use the recipe that it was made with"
            )
        return load_model(saved, settings, parts, say, self.data.fitted)

    def trainer(self, saved: Path | None, converted: bool = False) -> Trainer:
        """The engine around a new model, or around the one in `saved`."""
        ranks = self.ranks
        if ranks.device.type == "cuda":
            gc.collect()  # an earlier run's engine is held by cycles
        device = ranks.device if ranks.leads else None
        job = ranks.one_a_node_first(lambda: self.data.job(self._model(saved), device))
        config: dict[str, Any] = self.ds_config | {"checkpoint": {"load_universal": converted}}
        # The monitors get our metrics. The engine's own would wait for the device at every update.
        config = {key: value for key, value in config.items() if key not in ds_config.MONITORS}
        return Trainer(job, self.recipe.train, self.steps, config, ranks)

    def stream(self, trainer: Trainer, micro_batch: int) -> Stream:
        store, pictures = self.data.store, micro_batch * self.data.pictures_a_sample
        loader = store.loader(pictures, self.recipe.data.workers or 1) if store else None
        return Stream(trainer.job, loader, self.ranks.device)

    def announce(self) -> None:
        plan, ranks = self.plan, self.ranks
        passes = " and ".join(
            f"{self.last_step * plan.batch / order.epoch:,.2f} epochs of {order.epoch:,} "
            f"{self.data.units[modality]}"
            for modality, order in sorted(self.data.orders.items())
        )
        say(f"{self.last_step:,} steps of {plan.batch} come to {passes}.")
        say(
            f"{ranks.count} x {ranks.device.type}, ZeRO-{ds_config.stage(self.ds_config)} in "
            f"{self.precision} ({self.ds_file.name}), micro-batches of {plan.micro_batch}."
        )
        if not is_fast(self.precision, ranks.device):
            say(
                f"This device emulates {self.precision}, very slowly; leave out --deepspeed_config."
            )
        store, size = self.data.store, self.recipe.model.image_size
        if store and store.payload == "pixels" and store.size < size:
            say(
                f"The store's {store.size} px pictures are enlarged; prepare it with --size {size}."
            )
