"""Claiming a run's folder: for a new run, or for the same run again."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from uvlp import folders
from uvlp.config import Recipe, differences, in_words
from uvlp.errors import UserError
from uvlp.runs import Run, RunState
from uvlp.training.lock import RunLock
from uvlp.training.ranks import Ranks

# These change how a run is carried out, not what it computes.
_MAY_CHANGE: dict[str, Any] = {
    "model": {"recompute", "compile", "dictionary", "finetuning"},
    "data": {"workers", "fit"},
    "train": {"stop_at", "micro_batch", "pattern", "deterministic"},
    "checkpoint": True,
    "log": True,
    "ranks": True,
}


def identity(recipe: Recipe, inputs: dict[str, str | None]) -> dict[str, Any]:
    """`inputs` are fingerprints by flag, so data may move but not change."""
    return json.loads(recipe.model_dump_json(exclude=_MAY_CHANGE)) | inputs


def _claim(run: Run, recipe: Recipe, wanted: RunState) -> None:
    # A run that never saved has nothing to lose, so a first try's settings may be mended.
    if (earlier := run.state()) and (earlier.has_saved or run.saved_steps()):
        # A setting that came after the run began had its default value.
        usual = identity(Recipe(), {})
        before = earlier.identity | {
            name: section | earlier.identity.get(name, {}) for name, section in usual.items()
        }
        if changes := differences(before, wanted.identity):
            raise UserError(
                f"{run.folder} holds a run with other settings or data: "
                f"{in_words(changes, '{} was {}, is now {}')}. "
                "Put them back to resume, or choose another --out"
            )
        if wanted.last_step < (reached := max(run.saved_steps(), default=0)):
            raise UserError(f"{run.folder} is already at step {reached:,}; raise --train.stop-at")
        wanted = wanted.model_copy(update={"has_saved": True})
    run.write_state(wanted)
    folders.write_whole(run.recipe_file, recipe.as_yaml())


@contextmanager
def claimed(run: Run, recipe: Recipe, wanted: RunState, ranks: Ranks) -> Iterator[RunLock | None]:
    """Yields the folder's lock on the first rank."""
    lock = None
    with ExitStack() as held:
        with ranks.patiently():
            if ranks.leads:
                run.refuse_foreign()
                run.folder.mkdir(parents=True, exist_ok=True)
                lock = RunLock(run.lock_file)
                held.callback(lock.release)
                _claim(run, recipe, wanted)
        holder = ranks.gather(lock and lock.name)[0]
        with ranks.patiently():
            if holder and not ranks.leads and not RunLock.is_seen(run.lock_file, holder):
                raise UserError(
                    f"{run.folder} is not the folder that rank 0 writes; put --out on a shared disk"
                )
        yield lock
