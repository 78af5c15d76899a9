"""From pictures and files of boxes to a store."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from uvlp import folders
from uvlp.data import beton
from uvlp.data.expressions import nameable
from uvlp.data.pairing import Pairing
from uvlp.data.readers.box_options import DetectionFilter, Reading
from uvlp.data.readers.image_sources import ImageSources
from uvlp.data.readers.lines import open_text
from uvlp.data.records import Fit, Record, Role
from uvlp.data.scratch import NameSet
from uvlp.data.skips import SKIPPED_LIST, Faulty, Skips
from uvlp.data.store import MOST_REGIONS, Store, StoreWriter
from uvlp.errors import UserError

MIN_SIZE = 16
_TAGGED = (Role.CLEAR, Role.CROWD)


class _Census:
    """What the kept records hold."""

    def __init__(self) -> None:
        self._tags: Counter[str] = Counter()
        self._believed: Counter[str] = Counter()
        self._attributes: Counter[str] = Counter()
        self._boxes, self._with_expression, self._rng = 0, 0, Random(0)

    def add(self, record: Record) -> None:
        objects = record.objects
        self._boxes += len(objects)
        self._tags.update([item.tag for item in objects if item.tag])
        self._believed.update([item.tag for item in objects if item.role in _TAGGED])
        self._attributes.update([word for item in objects for word in item.attributes])
        self._with_expression += any(nameable(objects, self._rng))

    @property
    def facts(self) -> dict[str, Any]:
        return {
            "boxes": self._boxes,
            "with_expression": self._with_expression,
            "tags": dict(self._tags.most_common()),
            "believed_tags": dict(self._believed.most_common()),
            "attributes": dict(self._attributes.most_common()),
        }


def check_size(size: int) -> None:
    if not MIN_SIZE <= size <= beton.MAX_SIZE:
        raise UserError(f"--size {size} must be from {MIN_SIZE} to {beton.MAX_SIZE}")


def _most_records(path: Path) -> int:
    """FFCV's index comes before its data, so room for it must be made first."""
    if not path.is_file():
        raise UserError(f"{path} must be a file, as it is read twice when there are no pictures")
    with open_text(path) as file:
        return 1 + sum(block.count("\n") for block in iter(partial(file.read, 1 << 20), ""))


def _why_useless(record: Record, has_pixels: bool) -> Faulty | None:
    objects = record.objects
    if all(item.role == Role.CUT for item in objects):
        return Faulty("no objects", record.image)
    if objects[0].feature:
        return None
    if not has_pixels:
        raise UserError(f"{record.place} has no features, so the pictures are needed; give them")
    if any(item.role in _TAGGED for item in objects):
        return None
    cure = "see --min-score" if objects[0].tag else "with no tags, only features can be kept"
    return Faulty("only doubtful boxes", f"{record.image}; {cure}")


def prepare_images(
    sources: Sequence[Path],
    boxes: Path | Sequence[Path],
    out: Path,
    size: int | None = 384,
    fit: Fit = "whole",
    believed: DetectionFilter = DetectionFilter(),  # noqa: B008
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    reading: Reading = Reading(),  # noqa: B008
    most_regions: int = MOST_REGIONS,
) -> Store:
    """With no `sources` or no `size`, the store holds regions only."""
    files = [boxes] if isinstance(boxes, Path) else boxes
    if size is not None:
        check_size(size)
    if most_regions < 1:
        raise UserError(f"--regions {most_regions} must be at least 1; or pass --no-features")
    if missing := [path for path in files if not path.exists() or path.is_dir()]:
        raise UserError(f"{missing[0]} is no file; --boxes takes files, and pictures go before it")
    if not (sources and size):
        size, fit = None, "whole"
    pictures = ImageSources(sources) if sources else None
    at_most = len(pictures) if pictures and size else sum(map(_most_records, files))
    census, written = _Census(), NameSet()
    with folders.writing(out, "store") as folder:
        with (
            StoreWriter(folder, size, at_most, most_regions) as writer,
            (folder / SKIPPED_LIST).open("w") as listing,
        ):
            skips = Skips(listing)
            pairing = Pairing(pictures, size, fit, believed, reading, skips)
            for number, path in enumerate(files):
                own_source = number if len(files) == len(sources) > 1 else None
                for key, (record, encoded, correction) in pairing.samples(path, own_source):
                    if useless := _why_useless(record, has_pixels=bool(size)):
                        skips.note(record.place, useless.reason, useless.detail)
                    elif not written.add(key):
                        again = Faulty("a second record for a picture", record.image)
                        skips.fault(record.place, again)
                    else:
                        writer.append(record, encoded)
                        census.add(record)
                        skips.kept += 1
                        skips.corrected.update(filter(None, [correction]))
                    on_progress(skips.kept, at_most)
            skips.refuse_if_mostly_faulty()
            pairing.note_unused_pictures()
        account = {
            "fit": fit,
            "records": pairing.records,
            "found": pairing.found,
            "corrected": skips.corrected,
            "skipped": skips.reasons,
            # A file's name need not be UTF-8, but the manifest must.
            "first_skipped": {
                reason: text.encode(errors="replace").decode()
                for reason, text in skips.first.items()
            },
        }
        folders.seal(folder, "store", writer.facts | account | census.facts)
    return Store(out)
