"""Commands that train."""

import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from uvlp.config import Recipe


@dataclass(frozen=True)
class PretrainOptions:
    """Pre-trains, or resumes. RECIPE is tiny, small, base, paper or a YAML file."""

    out: Path
    """The run's folder."""
    images: Path | None = None
    """A store from `uvlp prepare images`."""
    text: Path | None = None
    """A corpus from `uvlp prepare text`."""
    init: str | None = None
    """Start from the weights of this export, finished run or RUN@STEP."""
    deepspeed_config: Path | None = None
    """A DeepSpeed JSON file or a shipped one's name. None picks one that suits the device."""


def pretrain(recipe: Recipe, options: PretrainOptions) -> None:
    from uvlp.display import say
    from uvlp.training import pretrain

    pretrain.pretrain(
        recipe, options.images, options.text, options.out, options.init, options.deepspeed_config
    )
    say(f"Done. Next: uvlp export {shlex.quote(str(options.out))} --out MODEL")


def demo(out: Path = Path("demo"), steps: int | None = None) -> None:
    """Generates scenes, pre-trains the tiny model on them, and scores it on new ones.

    Args:
        out: The folder for all of it.
        steps: Train for this many steps in place of the recipe's.
    """
    from uvlp.demo import demo
    from uvlp.scoring import in_words

    summary = demo(out, steps)
    program = (
        "uvlp" if shutil.which("uvlp") else os.path.relpath(Path(sys.executable).with_name("uvlp"))
    )
    image, text = os.path.relpath(summary["example"]["image"]), summary["example"]["text"]
    command = [
        program,
        "ground",
        str(out / "model"),
        image,
        text,
        "--plot",
        str(out / "answer.png"),
    ]
    print(
        in_words(summary),
        f"See its answers: {summary['picture']}",
        f"Try next: {shlex.join(command)}",
        sep="\n",
    )
