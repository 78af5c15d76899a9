"""A run, of pre-training or fine-tuning: claims its folder, resumes, and starts the loop."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from PIL import Image

from uvlp import folders
from uvlp.config import Recipe
from uvlp.display import say
from uvlp.errors import UserError
from uvlp.objectives.sources import PretrainingData
from uvlp.runs import WEIGHTS, Run, RunState, find_model
from uvlp.training import run_folder
from uvlp.training.checkpoints import Checkpoints
from uvlp.training.engine import monitor
from uvlp.training.job import Data
from uvlp.training.loop import Loop
from uvlp.training.metrics import MetricsLog
from uvlp.training.ranks import explaining_failures
from uvlp.training.setup import Setup
from uvlp.training.stopping import Stop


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


def train(
    recipe: Recipe,
    open_data: Callable[[], Data],
    out: Path,
    init: str | None = None,
    ds_file: Path | None = None,
    first_stage: Callable[[], Path] | None = None,
) -> None:
    """Trains in `out`, going on from its newest whole checkpoint if it has one.

    `first_stage` makes the model to start from, once the folder is ours.
    """
    run, stop = Run(out), Stop(recipe.checkpoint.minutes)
    with explaining_failures(), ExitStack() as held:
        setup = Setup(recipe, open_data, ds_file)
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
        start = first_stage() if first_stage and not done else init
        setup.announce()
        saved = run.checkpoint(done) if done else find_model(start) if start else None
        trainer = setup.trainer(saved, converted=bool(done) and checkpoints.needs_converting(done))
        held.callback(trainer.close)
        stream = setup.stream(trainer, setup.plan.micro_batch)
        if trainer.job.model.memory:
            say("The frozen encoder's features are kept, so steps speed up once the images recur.")
        if done:
            say(f"Resuming from step {done:,}.")
            checkpoints.load(trainer.engine, done)

        def validate() -> tuple[dict[str, float], dict[str, Image.Image]]:
            turns = setup.plan.validation(data.held_out)
            scores, first = trainer.validate(stream.micro_batches(turns))
            return scores, trainer.job.pictures(first) if ranks.leads else {}

        log = None
        with ranks.patiently():
            if ranks.leads:
                log = held.enter_context(closing(MetricsLog(run, done, monitor(setup.ds_config))))
        with stop.listening():
            Loop(recipe, trainer, stream, setup.plan, checkpoints, log, validate).run(
                done, setup.last_step, stop
            )


def pretrain(
    recipe: Recipe,
    images: Path | None,
    text: Path | None,
    out: Path,
    init: str | None = None,
    ds_file: Path | None = None,
) -> None:
    train(recipe, lambda: PretrainingData(recipe, images, text), out, init, ds_file)
