"""Commands that make, list and check data."""

import json
import sys
from pathlib import Path
from typing import Annotated

from tyro.conf import OmitArgPrefixes, arg

from uvlp import folders
from uvlp.data.readers.boxes import DetectionFilter
from uvlp.data.skips import SKIPPED_LIST, Skips
from uvlp.errors import UserError

Believed = Annotated[DetectionFilter, OmitArgPrefixes]
_BELIEVED = DetectionFilter()


def _print_skipped(reasons: dict[str, int], folder: Path) -> None:
    for reason, count in reasons.items():
        print(f"Skipped {count:,}: {reason}.")
    if reasons:
        print(f"Each is listed in {folder / SKIPPED_LIST}.")


def shapes(out: Path, count: int = 8000, seed: int = 0) -> None:
    """Generates scenes of coloured shapes: images/, boxes.jsonl and sentences.txt.

    Args:
        out: The folder to write.
        count: How many scenes, and how many sentences.
        seed: Another seed gives other scenes.
    """
    from uvlp.data.shapes import write_shapes

    if count < 1:
        raise UserError("--count must be at least 1")
    write_shapes(out, count, seed)
    print(f"Wrote {count:,} scenes to {out}.")


def expressions(
    boxes: Path,
    /,
    every_wording: Annotated[bool, arg(name="all")] = False,
    seed: int = 0,
    believed: Believed = _BELIEVED,
) -> None:
    """Prints JSON lines of image, text and box: one for each object that can be named.

    Args:
        boxes: A COCO instances .json, or a .jsonl with one picture a line.
        every_wording: Print every wording of each object, not a random one.
        seed: Decides which wording is printed.
    """
    from uvlp.data.listing import expression_lines

    objects = named = 0
    for lines, its_named, its_objects in expression_lines(
        boxes, believed, Skips(sys.stderr), seed, every_wording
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
        folder: A store, a corpus, a checkpoint or an export.
    """
    manifest = folders.open_sealed(folder, *folders.VERSIONS, whole=True)
    print(f"{folder}: all {len(manifest.files):,} files of this {manifest.kind} are whole.")
