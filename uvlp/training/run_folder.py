"""Claiming a run's folder: for a new run, or for the same run again."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from uvlp import folders
from uvlp.config import Recipe, differences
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
        if changes := differences(earlier.identity, wanted.identity):
            shown = "; ".join(
                f"{key} was {old}, is now {new}" for key, (old, new) in changes.items()
            )
            raise UserError(
                f"{run.folder} holds a run with other settings or data: {shown}. Put them back to "
                f"resume, or choose another --out (--init {run.folder} starts from its weights)"
            )
        if wanted.last_step < (reached := max(run.saved_steps(), default=0)):
            raise UserError(f"{run.folder} is already at step {reached:,}; raise --train.stop-at")
        wanted = wanted.model_copy(update={"has_saved": True})
    run.write_state(wanted)
    folders.write_whole(run.recipe_file, recipe.as_yaml())


def refuse_foreign(run: Run) -> None:
    ours = {run.lock_file.name, f".{run.state_file.name}.partial"}  # all that precedes run.json
    is_free = not run.folder.exists() or (
        run.folder.is_dir() and all(path.name in ours for path in run.folder.iterdir())
    )
    if not is_free and not run.state():
        raise UserError(f"{run.folder} exists and is not a uvlp run; choose another --out")


@contextmanager
def claimed(run: Run, recipe: Recipe, wanted: RunState, ranks: Ranks) -> Iterator[RunLock | None]:
    """Yields the folder's lock on the first rank."""
    lock = None
    with ExitStack() as held:
        with ranks.patiently():
            if ranks.leads:
                refuse_foreign(run)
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
