"""Commands that train."""

import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from uvlp import folders
from uvlp.config import Recipe
from uvlp.errors import UserError
from uvlp.runs import Run
from uvlp.training.stopping import heed_the_launcher


@dataclass(frozen=True)
class TrainerOptions:
    images: Path | None = None
    """A store from `uvlp prepare images`."""
    text: Path | None = None
    """A corpus from `uvlp prepare text`."""
    deepspeed_config: Path | None = None
    """A DeepSpeed JSON file or a shipped one's name. None picks one that suits the device."""


@dataclass(frozen=True, kw_only=True)
class PretrainOptions(TrainerOptions):
    """Pre-trains, or resumes. RECIPE is a built-in name, such as tiny or base, or a YAML file."""

    out: Path
    """The run's folder."""
    init: str | None = None
    """Start from the weights of this export, finished run or RUN@STEP."""


@dataclass(frozen=True)
class ProfileOptions(TrainerOptions):
    """Times a recipe's updates. With no --images and no --text, it makes up data."""

    out: Path = Path("profile")
    """The folder for the report, a Chrome trace and a plot."""
    steps: int = 5
    """Updates to time, after two to warm up."""
    find_micro_batch: bool = False
    """Also try ever larger micro-batches, up to a rank's share of the batch."""
    memory_gib: float | None = None
    """Fit into this much memory, in place of the device's."""
    json: bool = False
    """Print the report as JSON."""


@dataclass(frozen=True)
class FetchOptions:
    """Downloads a recipe's weights into the Hugging Face cache, which HF_HOME moves."""


def _check_early(options: TrainerOptions) -> None:
    """Before the slow imports. Under a launcher it waits until the ranks can fail together."""
    if "RANK" not in os.environ:
        if options.images:
            folders.read_manifest(options.images, "store")
        if options.text:
            folders.read_manifest(options.text, "corpus")


def pretrain(recipe: Recipe, options: PretrainOptions) -> None:
    _check_early(options)
    if "RANK" not in os.environ:
        Run(options.out).refuse_foreign()
    heed_the_launcher()
    from uvlp.display import say
    from uvlp.training import train

    train.pretrain(
        recipe, options.images, options.text, options.out, options.init, options.deepspeed_config
    )
    say(f"Done. Next: uvlp export {shlex.quote(str(options.out))} --out MODEL")


def profile(recipe: Recipe, options: ProfileOptions) -> None:
    if options.steps < 1:
        raise UserError("--steps must be at least 1")
    _check_early(options)
    heed_the_launcher()
    from uvlp.profiling import profile

    report = profile.profile(
        recipe,
        options.images,
        options.text,
        options.out,
        options.deepspeed_config,
        options.steps,
        options.find_micro_batch,
        options.memory_gib,
    )
    if report:
        print(report.model_dump_json() if options.json else report.text())


def fetch(recipe: Recipe, options: FetchOptions) -> None:
    from huggingface_hub.constants import HF_HUB_CACHE

    from uvlp.model.building import pretrained_bert
    from uvlp.model.vision import stock_encoder

    if recipe.model.visual == "patches":
        stock_encoder(recipe.model, pretrained=True)
    if recipe.model.fusion:
        pretrained_bert(recipe.model.fusion, print)
    print(f"All that the recipe needs is in {HF_HUB_CACHE}.")
    print("Let the nodes see that folder at the same place, and set HF_HUB_OFFLINE=1 on them.")


def demo(out: Path = Path("demo"), steps: int | None = None) -> None:
    """Generates scenes, pre-trains the tiny model on them, and scores it on new ones.

    Args:
        out: The folder for all of it.
        steps: Train for this many steps in place of the recipe's.
    """
    from uvlp.demo import demo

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
        f"Points inside the box for {summary['pointing']:.1%} of {summary['expressions']:,} "
        f"expressions ({summary['pointing_other_image']:.1%} when shown the wrong picture).",
        f"See its answers: {summary['picture']}",
        f"Try next: {shlex.join(command)}",
        sep="\n",
    )
