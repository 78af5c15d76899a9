"""Commands that make, list and check data."""

import json
import sys
from pathlib import Path
from typing import Annotated

from tyro.conf import OmitArgPrefixes, arg

from uvlp import folders
from uvlp.config import Wording
from uvlp.data.readers.box_options import BoxReading, DetectionFilter, Reading
from uvlp.data.skips import Skips
from uvlp.errors import UserError
from uvlp.runs import Run

Believed = Annotated[DetectionFilter, OmitArgPrefixes]
_BELIEVED = DetectionFilter()


def shapes(out: Path, count: int = 8000, seed: int = 0, tasks: bool = True) -> None:
    """Generates scenes of coloured shapes: images/, boxes.jsonl, sentences.txt and five tasks.

    Args:
        out: The folder to write.
        count: How many scenes, and how many sentences.
        seed: Another seed gives other scenes.
        tasks: Also write vqa/, nlvr2/, snli-ve/, retrieval/ and refcoco/.
    """
    from uvlp.data.shapes import write_shapes

    if count < 1:
        raise UserError("--count must be at least 1")
    write_shapes(out, count, seed, tasks)
    print(f"Wrote {count:,} scenes to {out}.")


def expressions(
    boxes: Path,
    /,
    every_wording: Annotated[bool, arg(name="all")] = False,
    seed: int = 0,
    images: tuple[Path, ...] = (),
    believed: Believed = _BELIEVED,
    reading: Annotated[BoxReading, OmitArgPrefixes] = BoxReading(),  # noqa: B008
    wording: Wording = Wording(),  # noqa: B008
) -> None:
    """Prints JSON lines of image, text and box: one for each object that can be named.

    Args:
        boxes: A file of boxes, as `uvlp prepare images` takes.
        every_wording: Print every wording of each object, not a random one.
        seed: Decides which wording is printed.
        images: The pictures, to read colours from.
    """
    from uvlp.data.listing import expression_lines
    from uvlp.data.readers.image_sources import ImageSources

    objects = named = 0
    pictures = ImageSources(images) if images else None
    for lines, its_named, its_objects in expression_lines(
        boxes,
        believed,
        Skips(sys.stderr),
        seed,
        every_wording,
        wording,
        pictures,
        Reading(**vars(reading), features=False),
    ):
        named, objects = named + its_named, objects + its_objects
        sys.stdout.writelines(f"{json.dumps(line)}\n" for line in lines)
    print(
        f"{named:,} of {objects:,} objects ({named / max(objects, 1):.1%}) can be named.",
        file=sys.stderr,
    )


def verify(folder: Path, /) -> None:
    """Checks every byte of a folder that uvlp wrote against its manifest.

    Args:
        folder: A store, a corpus, an export, a checkpoint, or a run for all of its checkpoints.
    """
    run = Run(folder)
    for own in [*map(run.checkpoint, run.saved_steps())] or [folder]:
        manifest = folders.open_sealed(own, *folders.VERSIONS, whole=True)
        print(f"{own}: all {len(manifest.files):,} files of this {manifest.kind} are whole.")
