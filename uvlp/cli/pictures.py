"""Commands that only draw."""

from pathlib import Path

import uvlp
from uvlp import folders, plots
from uvlp.config import load_recipe
from uvlp.errors import UserError

MOST_PANELS = 64


def inspect(
    store: Path,
    /,
    plot: Path = Path("inspect.png"),
    count: int = 12,
    seed: int = 0,
    recipe: str | None = None,
) -> None:
    """Draws samples as the model gets them: tags in green, an expression's box and its patches.

    Args:
        store: A store from `uvlp prepare images`.
        plot: The .png file to draw to.
        count: How many samples.
        seed: Another seed gives other samples.
        recipe: Whose flips, masks and patches to show. None is the one for the store's size.
    """
    if not 1 <= count <= MOST_PANELS:
        raise UserError(f"--count must be from 1 to {MOST_PANELS}")
    plots.refuse_foreign(plot)
    size = folders.read_manifest(store, "store").facts["size"] or 0
    chosen = load_recipe(recipe or ("tiny" if size <= 128 else "small" if size <= 256 else "base"))
    from uvlp.objectives.inspection import inspect

    plots.save(inspect(chosen.changed({"train": {"seed": seed}}), store, count), plot)
    print(f"Drew {plot}.")


def explain(
    model: str,
    image: Path,
    text: str,
    /,
    word: tuple[str, ...] = (),
    plot: Path = Path("explain.png"),
) -> None:
    """Draws the patches that words attend to, averaged over all heads and layers.

    Args:
        model: An export, a finished run, or RUN@STEP.
        image: The picture.
        text: A question or a phrase.
        word: The words of the text to show. None shows them all.
        plot: The .png file to draw to.
    """
    plots.refuse_foreign(plot)
    image.stat()  # a wrong name fails before the slow imports
    words = uvlp.load(model).explain(image, text)
    wanted = {own.casefold() for own in word}
    if absent := wanted - {own.casefold() for own, _ in words}:
        raise UserError(f"`{min(absent)}` is no word of the text; give --word one that is")
    from uvlp.drawing import SHOWN_PIXELS, Panel, sheet
    from uvlp.model.grounding import open_picture

    picture = open_picture(image, SHOWN_PIXELS)[0]
    panels = [
        Panel(picture, own, weights / weights.max())
        for own, weights in words
        if not wanted or own.casefold() in wanted
    ]
    plots.save(sheet(panels[:MOST_PANELS]), plot)
    print(f"Drew {plot}.")
