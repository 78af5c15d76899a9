"""`uvlp finetune`: a task's run, after the mask-and-predict stage if the recipe has one."""

from functools import partial
from pathlib import Path

from uvlp.config import Recipe
from uvlp.display import say
from uvlp.runs import is_recipe
from uvlp.tasks.files import TaskFiles
from uvlp.tasks.finetuning import TaskData
from uvlp.training.train import train

ADAPTATION = "adaptation"  # that stage's own run, inside the task's


def finetune(
    recipe: Recipe, task: str, model: str, files: TaskFiles, out: Path, ds_file: Path | None = None
) -> None:
    init = None if is_recipe(model) else model

    def adapt() -> Path:
        settings = recipe.task
        length = {"epochs": settings.adapt_epochs, "batch": settings.adapt_batch, "stop_at": None}
        own = recipe.changed({"train": length, "checkpoint": {"keep": 1}})
        say("First, mask-and-predict on the task's own pairs.")
        train(own, partial(TaskData, own, task, files, True), out / ADAPTATION, init, ds_file)
        say("Now the task itself.")
        return out / ADAPTATION

    first_stage = adapt if recipe.task.adapt_epochs else None
    train(recipe, partial(TaskData, recipe, task, files), out, init, ds_file, first_stage)
