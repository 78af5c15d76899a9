"""`uvlp profile`: real updates of the real trainer, first timed whole and then taken apart."""

import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from uvlp import folders
from uvlp.config import Recipe
from uvlp.data.made_up import made_up_data
from uvlp.data.records import Fit
from uvlp.data.stream import Stream, Update
from uvlp.display import progress
from uvlp.objectives.sources import PretrainingData
from uvlp.profiling import memory, work
from uvlp.profiling.phases import ONCE, PHASES, Phases, device_time
from uvlp.profiling.report import Report
from uvlp.runs import find_model, is_recipe
from uvlp.tasks.files import TaskFiles
from uvlp.tasks.finetuning import TaskData
from uvlp.training import ds_config
from uvlp.training.job import Data
from uvlp.training.ranks import explaining_failures
from uvlp.training.setup import Setup
from uvlp.training.trainer import Trainer

WARM_UP = 2  # compiling, and Adam's first allocation
GIB = 2**30
TRACE, PLOT, REPORT = "trace.json.gz", "phases.png", "report.json"


def _seconds_an_update(trainer: Trainer, updates: Iterator[Update], steps: int) -> float:
    marks = []
    with progress("step") as bar:
        for step in range(1, WARM_UP + steps + 1):
            trainer.update(trainer.agree(updates))
            marks.append(device_time(trainer.ranks.device))
            bar.update(step, WARM_UP + steps)
    return statistics.median(
        b - a for a, b in zip(marks[WARM_UP - 1 :], marks[WARM_UP:], strict=False)
    )


def _trace(trainer: Trainer, updates: Iterator[Update], path: Path | None) -> float:
    """Traces one update. Returns the most bytes that one of its forward passes kept."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the tracer logs every start and stop
    most_kept, forward = 0, trainer.job.forward

    def measured_forward(*inputs: Any) -> Any:
        nonlocal most_kept
        with memory.kept_for_backward() as kept:
            scores = forward(*inputs)
        most_kept = max(most_kept, sum(kept.values()))
        return scores

    with (
        patch.object(trainer.job, "forward", measured_forward),
        torch.profiler.profile() as tracing,
    ):
        Phases(trainer).take_update(updates)
    if path:
        tracing.export_chrome_trace(str(path))
    return most_kept


def _gflop_per_sample(setup: Setup, trainer: Trainer, stream: Stream) -> float:
    """From the first micro-batch of each modality."""
    trainer.engine.eval()  # so that drop-path skips nothing
    turns = {turn.modality: turn for turn in reversed(setup.plan.training(1))}
    flops = sum(
        work.flop_count(trainer.engine, trainer.job.model, stream.micro_batches([turn]))
        / len(turn.positions)
        for turn in turns.values()
    )
    trainer.engine.train()
    return flops / 1e9


def _encodings_saved(setup: Setup, trainer: Trainer) -> float:
    """The share of the full run's images whose features would be remembered, not computed."""
    remembered = trainer.job.model.memory
    if not remembered:
        return 0.0
    views, draws = (
        setup.epoch * (1 + setup.recipe.data.flip),
        setup.last_step * setup.plan.share,
    )
    held = min(views, remembered.room())
    return max(0.0, held / views - held / draws)


def _profile(
    recipe: Recipe,
    open_data: Callable[[], Data],
    saved: Path | None,
    out: Path,
    ds_file: Path | None,
    steps: int = 5,
    find_micro_batch: bool = False,
    memory_gib: float | None = None,
    made_up: bool = False,
) -> Report | None:
    with explaining_failures(), ExitStack() as held:
        if find_micro_batch and recipe.train.micro_batch is None:  # start from one that fits
            recipe = recipe.changed({"train": {"micro_batch": 4}})
        setup = Setup(recipe, open_data, ds_file)
        ranks, plan, device = setup.ranks, setup.plan, setup.ranks.device
        with ranks.patiently():
            folder = held.enter_context(folders.writing(out, "profile")) if ranks.leads else None
        trainer = setup.trainer(saved)
        if trainer.job.model.memory:
            trainer.job.model.memory.keeps = False  # or a small store would flatter the figures
        stream = setup.stream(trainer, plan.micro_batch)
        updates = stream.updates(plan, range(1, WARM_UP + steps + 3), recipe.data.workers)
        with closing(updates):
            seconds = max(ranks.gather(_seconds_an_update(trainer, updates, steps)))
            peak = max(ranks.gather(memory.peak_bytes(device)))
            phases = Phases(trainer)
            phases.take_update(updates)
            bytes_an_image = _trace(trainer, updates, folder and folder / TRACE) / plan.micro_batch
        gflop = _gflop_per_sample(setup, trainer, stream)
        (rate,) = ranks.sum([work.matmul_rate(device, ds_config.DTYPES[setup.precision])])
        capacity = memory_gib * GIB if memory_gib else memory.capacity_bytes(device)
        largest = (
            memory.largest_micro_batch(setup, trainer, bytes_an_image, capacity)
            if find_micro_batch
            else None
        )
        busy = ranks.gather(
            sum(spent for (_, phase), spent in phases.seconds.items() if phase != "communication")
        )
        if not folder:
            return None
        vision = phases.seconds["image", "vision"] / sum(phases.seconds.values())
        spared = 0 if made_up else vision * _encodings_saved(setup, trainer)
        knows_length = not (made_up and recipe.train.epochs)
        report = Report(
            device=torch.cuda.get_device_name(device)
            if device.type == "cuda"
            else f"{torch.get_num_threads()}-thread cpu",
            ranks=ranks.count,
            precision=setup.precision,
            zero_stage=ds_config.stage(setup.ds_config),
            batch=plan.batch,
            micro_batch=plan.micro_batch,
            made_up_data=made_up,
            samples_per_s=plan.batch / seconds,
            gflop_per_sample=gflop,
            matmul_gflop_per_s=rate / 1e9,
            peak_gib=peak / GIB,
            activation_gib_per_image=bytes_an_image / GIB,
            largest_micro_batch=largest,
            phases={
                column: {phase: phases.seconds[column, phase] for phase in PHASES}
                for column in ("text", "image", ONCE)
            },
            busy_seconds_by_rank=busy,
            run_steps=setup.last_step if knows_length else None,
            run_seconds=setup.last_step * seconds * (1 - spared) if knows_length else None,
            trace=str(out / TRACE),
            plot=str(out / PLOT),
        )
        report.draw(folder / PLOT)
        (folder / REPORT).write_text(report.model_dump_json(indent=1))
        folders.seal(folder, "profile", {})
        return report


def profile(
    recipe: Recipe,
    images: Path | None,
    text: Path | None,
    out: Path,
    ds_file: Path | None = None,
    steps: int = 5,
    find_micro_batch: bool = False,
    memory_gib: float | None = None,
) -> Report | None:
    """The report, on the first rank."""
    with ExitStack() as held:
        made_up = images is None and text is None
        if made_up:
            scratch = Path(held.enter_context(tempfile.TemporaryDirectory()))
            fit: Fit = "crop" if recipe.data.fit == "crop" else "whole"
            images, text = made_up_data(
                scratch,
                recipe.model.image_size,
                fit,
                with_features=recipe.model.visual == "regions",
            )
        data = partial(PretrainingData, recipe, images, text, for_training=False)
        return _profile(
            recipe, data, None, out, ds_file, steps, find_micro_batch, memory_gib, made_up
        )


def profile_task(
    recipe: Recipe, task: str, model: str, files: TaskFiles, out: Path, ds_file: Path | None
) -> Report | None:
    saved = None if is_recipe(model) else find_model(model)
    return _profile(recipe, partial(TaskData, recipe, task, files), saved, out, ds_file)
