"""Commands that take a RECIPE. Every setting is a flag, whose default is that recipe's value."""

from collections.abc import Callable
from dataclasses import field, make_dataclass
from itertools import pairwise, takewhile
from pathlib import Path
from types import GenericAlias
from typing import Annotated, Any, TypeVar, get_args

import tyro

from uvlp.config import (
    ModelSettings,
    Recipe,
    TaskName,
    built_in_recipes,
    finetuning_recipe,
    load_recipe,
)
from uvlp.errors import UserError
from uvlp.runs import Run, settings_of

Options = TypeVar("Options")
_PRETRAINING = (  # what fine-tuning does not read, and so has no flag for
    "wording",
    "objectives",
    *(f"data.{key}" for key in ("fit", "flip", "expressions", "tags", "doubtful_tags")),
)


def _unchecked(recipe: list[tuple[str, Any]], unused: tuple[str, ...]) -> Any:
    """The recipe as nested dataclasses: flags are checked together, once all are read."""
    sections = []
    for name, section in recipe:
        settings = [
            (
                key,
                Annotated[info.annotation, tyro.conf.arg(help=info.description)],
                field(default=getattr(section, key)),
            )
            for key, info in type(section).model_fields.items()
            if f"{name}.{key}" not in unused
        ]
        kind = make_dataclass(name, settings, frozen=True, namespace={"__doc__": ""})
        sections.append(
            (name, Annotated[kind, tyro.conf.arg(help=section.__doc__)], field(default=kind()))
        )
    return make_dataclass("Settings", sections, frozen=True, namespace={"__doc__": ""})


def _wants_help(arguments: list[str]) -> bool:
    return bool({"-h", "--help"} & set(arguments))


def parse(
    options: Callable[..., Options], prog: str, arguments: list[str]
) -> tuple[Recipe, Options]:
    """For `RECIPE FLAGS`: the recipe with the flags laid over it, and the command's own options."""
    named = bool(arguments) and not arguments[0].startswith("-")
    if not named and not _wants_help(arguments):
        raise UserError(
            f"name the recipe first: `{prog} RECIPE ...`, "
            f"with a YAML file or one of {', '.join(built_in_recipes())}"
        )
    recipe = load_recipe(arguments[0] if named else "base")
    return _with_flags(recipe, options, f"{prog} RECIPE", arguments[named:], ("task",))


def _settings(model: str, arguments: list[str]) -> ModelSettings:
    """A run that has saved goes on even if the model that it started from has gone."""
    try:
        return settings_of(model)
    except UserError:
        words = [part for word in arguments for part in word.split("=", 1)]
        for flag, value in pairwise(words):
            if flag == "--out" and (run := Run(Path(value))).saved_steps():
                return load_recipe(str(run.recipe_file)).model
        raise


def parse_for_model(
    options: Callable[..., Options], prog: str, arguments: list[str]
) -> tuple[str, str, Recipe, Options]:
    """For `TASK MODEL FLAGS`, where the model and the task decide the defaults."""
    named = list(takewhile(lambda word: not word.startswith("-"), arguments[:2]))
    task, model = [*named, *["vqa", "base"][len(named) :]]
    if task not in get_args(TaskName) or (len(named) < 2 and not _wants_help(arguments)):
        raise UserError(f"start with `{prog} TASK MODEL`; TASK is {', '.join(get_args(TaskName))}")
    settings, flags = _settings(model, arguments), arguments[len(named) :]
    usage = f"{prog} TASK MODEL"
    recipe, given = _with_flags(
        finetuning_recipe(settings, task), options, usage, flags, _PRETRAINING
    )
    if recipe.model.finetuning != settings.finetuning:  # that flag picks the others' defaults
        defaults = finetuning_recipe(recipe.model, task)
        recipe, given = _with_flags(defaults, options, usage, flags, _PRETRAINING)
    return task, model, recipe, given


def _with_flags(
    recipe: Recipe,
    options: Callable[..., Options],
    prog: str,
    arguments: list[str],
    unused: tuple[str, ...],
) -> tuple[Recipe, Options]:
    sections = [(name, section) for name, section in recipe if name not in unused]
    unnamed = tyro.conf.arg(name="")
    both: Any = GenericAlias(
        tuple, tuple(Annotated[kind, unnamed] for kind in (options, _unchecked(sections, unused)))
    )
    given, settings = tyro.cli(
        both,
        prog=prog,
        description=options.__doc__,
        args=arguments,
    )
    flags = {word.partition("=")[0].replace("_", "-") for word in arguments}
    changes = {
        name: {
            key: value
            for key, value in vars(getattr(settings, name)).items()
            if value != getattr(section, key) or f"--{name}.{key}" in flags
        }
        for name, section in sections
    }
    return recipe.changed(changes), given
