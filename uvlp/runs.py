"""The layout of a run's folder, and what a MODEL argument means. Light: it imports no torch."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from uvlp import folders
from uvlp.config import ModelSettings, built_in_recipes, load_recipe
from uvlp.errors import UserError, explain

CONFIG, WEIGHTS = "config.json", "model.safetensors"
TOKENIZER, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"
MODEL_FILES = (CONFIG, WEIGHTS, TOKENIZER, TOKENIZER_CONFIG)


class Fitted(BaseModel):
    """What a model's data, and not its settings, decide about it. Kept in its config.json."""

    extractor: str = ""  # what made the region features that it reads
    region_width: int = 0
    most_regions: int = 0
    tags: list[str] = []  # the classes of its region heads
    attributes: list[str] = []
    dictionary_words: int = 0
    task: str = ""  # what it was fine-tuned for
    labels: list[str] = []  # its task head's outputs
    trained_on: str = ""  # the fingerprint of the examples that it was fine-tuned on
    pictures: int = 1  # in one of that task's examples

    def refuse_other_extractor(self, extractor: str, owner: str) -> None:
        """Features of one width pass every check of shapes, whatever they mean."""
        if self.extractor and extractor and extractor != self.extractor:
            raise UserError(
                f"{owner} is for region features from {self.extractor}, but these are from "
                f"{extractor}; extract them with the same --backbone and --backbone-size"
            )


class RunState(BaseModel):
    identity: dict[str, Any]  # all that decides the updates, and so cannot change on a resume
    last_step: int  # where the latest command was to finish
    has_saved: bool = False


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.state_file = folder / "run.json"
        self.recipe_file = folder / "config.yaml"
        self.metrics_file = folder / "metrics.jsonl"
        self.lock_file = folder / "lock"
        self.events = folder / "tensorboard"
        self.checkpoints = folder / "checkpoints"

    def state(self) -> RunState | None:
        if not self.state_file.is_file():
            return None
        try:
            return RunState.model_validate_json(self.state_file.read_bytes())
        except ValidationError as error:
            raise UserError(
                f"{self.state_file} is damaged ({explain(error)}); restore it"
            ) from None

    def refuse_foreign(self) -> None:
        ours = {self.lock_file.name, f".{self.state_file.name}.partial"}  # all before run.json
        is_free = not self.folder.exists() or (
            self.folder.is_dir() and all(path.name in ours for path in self.folder.iterdir())
        )
        if not is_free and not self.state():
            raise UserError(f"{self.folder} exists and is not a uvlp run; choose another --out")

    def write_state(self, state: RunState) -> None:
        folders.write_whole(self.state_file, state.model_dump_json(indent=1))

    def note_saved(self) -> None:
        """From now on, finding no checkpoint is an error and not a fresh start."""
        if (state := self.state()) and not state.has_saved:
            self.write_state(state.model_copy(update={"has_saved": True}))

    def checkpoint(self, step: int) -> Path:
        return self.checkpoints / f"step-{step:08d}"

    def saved_steps(self) -> list[int]:
        names = (re.fullmatch(r"step-(\d+)", path.name) for path in self.checkpoints.glob("step-*"))
        return sorted(int(name[1]) for name in names if name)


def _checkpoint_of(run: Run, state: RunState, step: int | None) -> Path:
    steps = run.saved_steps()
    if step in steps or (step is None and state.last_step in steps):
        return run.checkpoint(step or state.last_step)
    fault = f"has no checkpoint at step {step}" if step is not None else "has not finished"
    choices = " or ".join(f"{run.folder}@{saved}" for saved in steps)
    cure = "run its command again to go on" + (f", or give {choices}" if steps else "")
    raise UserError(f"the run {run.folder} {fault}; {cure}")


def find_model(model: str | Path) -> Path:
    """The checked folder that holds the model files of an export, a finished run or RUN@STEP."""
    folder, step = Path(model).expanduser(), None
    if not folder.exists() and (at_step := re.fullmatch(r"(.+)@(\d+)", str(folder))):
        folder, step = Path(at_step[1]), int(at_step[2])
    if state := Run(folder).state():
        folder = _checkpoint_of(Run(folder), state, step)
    elif is_recipe(str(model)):
        raise UserError(
            f"{model} is a recipe, so nothing in it is trained; give a run or an export"
        )
    elif step is not None:
        raise UserError(f"{folder} is not a run, so it has no step {step}; leave out @{step}")
    check_model(folder, whole=False)
    return folder


def check_model(folder: Path, whole: bool) -> None:
    """Whoever reads the weights checks them `whole`, which takes a second a gigabyte."""
    manifest = folders.read_manifest(folder, "export", "checkpoint")
    for name in MODEL_FILES:
        folders.check_file(folder, manifest, name, whole or name != WEIGHTS)


def is_recipe(model: str) -> bool:
    """Whether a MODEL stands for no pre-training at all."""
    path = Path(model).expanduser()
    return path.suffix in (".yaml", ".yml") or (model in built_in_recipes() and not path.exists())


def saved_config(folder: Path) -> tuple[ModelSettings, Fitted, list[str]]:
    """The settings, and the parts, of the model in a folder from `find_model`."""
    config = json.loads((folder / CONFIG).read_bytes())
    settings = ModelSettings(**config["shape"], **config.get("training", {}))
    return settings, Fitted(**config.get("fitted", {})), config["parts"]


def refuse_untrained(folder: Path, fitted: Fitted, parts: Collection[str], task: str) -> None:
    """For a model that has no trained head for this task."""
    if task == "refcoco" and fitted.extractor:
        raise UserError(
            f"{folder} reads region features, and cannot point; give a model of patches"
        )
    if task == "refcoco" and "patch_head" not in parts:
        raise UserError(
            f"{folder} was fine-tuned for {fitted.task}, and cannot point; give the model before"
            if fitted.task
            else f"{folder} was trained without REM and cannot point; pre-train with it on"
        )
    if task not in ("refcoco", fitted.task):
        state = f"was fine-tuned for {fitted.task}" if fitted.task else "has not been fine-tuned"
        raise UserError(f"{folder} {state}; run `uvlp finetune {task}` first")


def settings_of(model: str) -> ModelSettings:
    return load_recipe(model).model if is_recipe(model) else saved_config(find_model(model))[0]


def step_of(folder: Path) -> int:
    return folders.read_manifest(folder, "export", "checkpoint").facts["step"]
