"""The command that makes a store, and its summary."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tyro.conf import OmitArgPrefixes, Positional

from uvlp.data.readers.box_options import DetectionFilter, Reading
from uvlp.data.records import Fit
from uvlp.data.skips import SKIPPED_LIST

if TYPE_CHECKING:
    from uvlp.data.store import Store

COMMONEST = 8


def _summary(store: "Store") -> Iterator[str]:
    facts, tags = store.facts, store.facts["believed_tags"]
    yield f"Wrote {len(store):,} images with {facts['boxes']:,} boxes to {store.folder}."
    if store.size:
        yield f"{facts['found']:,} of {facts['records']:,} box records found their image."
    if regions := store.regions:
        yield (
            f"Features: up to {regions.most} regions an image, {regions.width:,} wide, from "
            f"{regions.extractor}{'' if store.size else '; no pixels'}."
        )
    if facts["tags"]:
        commonest = ", ".join(f"{tag} {n:,}" for tag, n in islice(tags.items(), COMMONEST))
        yield f"Commonest tags: {commonest or 'none is believed; see --min-score'}."
        yield f"{facts['with_expression'] / len(store):.0%} of the images have an expression."
    else:
        yield "The boxes have no tags, so there are no expressions: they serve only as regions."
    for correction, count in facts["corrected"].items():
        yield f"Corrected {count:,}: {correction}."
    for reason, count in facts["skipped"].items():
        first = facts["first_skipped"][reason].replace(f": {reason}", "", 1)
        yield f"Skipped {count:,}: {reason}. First: {first}"
    if facts["skipped"]:
        yield f"Each is listed in {store.folder / SKIPPED_LIST}."


def prepare_images(
    *,
    images: Positional[tuple[Path, ...]] = (),
    boxes: list[Path],
    out: Path,
    size: int = 384,
    fit: Fit = "whole",
    regions: int = 36,
    believed: Annotated[DetectionFilter, OmitArgPrefixes] = DetectionFilter(),  # noqa: B008
    reading: Annotated[Reading, OmitArgPrefixes] = Reading(),  # noqa: B008
) -> None:
    """Writes pictures and their boxes to a store.

    Args:
        images: Folders, tars or single pictures. Give none for a store of region features only.
        boxes: Files of JSON lines, COCO instances (.json), or LXMERT, BUTD or VinVL rows.
        out: The store to write.
        size: The side of the stored squares, in pixels. Best is the model's own.
        fit: Squeeze the whole picture into the square, or crop its centre as the paper does.
        regions: How many of an image's boxes keep their features, the most confident first.
    """
    from uvlp.data import preparation
    from uvlp.display import progress

    with progress("picture") as bar:
        store = preparation.prepare_images(
            images, boxes, out, size, fit, believed, bar.update, reading, regions
        )
    print(*_summary(store), sep="\n")
