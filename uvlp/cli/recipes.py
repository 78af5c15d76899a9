"""Commands that take a RECIPE. Every setting is a flag, whose default is that recipe's value."""

from collections.abc import Callable
from dataclasses import field, make_dataclass
from types import GenericAlias
from typing import Annotated, Any, TypeVar

import tyro

from uvlp.config import Recipe, built_in_recipes, load_recipe
from uvlp.errors import UserError

Options = TypeVar("Options")


def _unchecked(recipe: Recipe) -> Any:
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
        ]
        kind = make_dataclass(name, settings, frozen=True, namespace={"__doc__": section.__doc__})
        sections.append((name, kind, field(default=kind())))
    return make_dataclass("Settings", sections, frozen=True, namespace={"__doc__": ""})


def parse(
    options: Callable[..., Options], prog: str, arguments: list[str]
) -> tuple[Recipe, Options]:
    """The recipe with the flags laid over it, and the command's own `options`."""
    named = bool(arguments) and not arguments[0].startswith("-")
    if not named and not {"-h", "--help"} & set(arguments):
        raise UserError(
            f"name the recipe first: `{prog} RECIPE ...`, "
            f"with a YAML file or one of {', '.join(built_in_recipes())}"
        )
    recipe = load_recipe(arguments[0] if named else "base")
    unnamed = tyro.conf.arg(name="")
    both: Any = GenericAlias(
        tuple, tuple(Annotated[kind, unnamed] for kind in (options, _unchecked(recipe)))
    )
    given, settings = tyro.cli(
        both,
        prog=f"{prog} RECIPE",
        description=options.__doc__,
        args=arguments[named:],
    )
    flags = {word.partition("=")[0].replace("_", "-") for word in arguments}
    changes = {
        name: {
            key: value
            for key, value in vars(getattr(settings, name)).items()
            if value != getattr(section, key) or f"--{name}.{key}" in flags
        }
        for name, section in recipe
    }
    return recipe.changed(changes), given
