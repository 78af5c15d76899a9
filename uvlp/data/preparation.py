"""From folders of pictures and a file of boxes to a store."""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from random import Random

from uvlp import folders
from uvlp.data import beton
from uvlp.data.colours import coloured
from uvlp.data.expressions import nameable
from uvlp.data.readers.boxes import DetectionFilter, read_boxes
from uvlp.data.readers.image_folders import ImageFolders
from uvlp.data.readers.pictures import read_picture, square
from uvlp.data.records import Fit, Record, Role, cropped, fit_window
from uvlp.data.skips import SKIPPED_LIST, Faulty, Skips
from uvlp.data.store import Store, StoreWriter
from uvlp.errors import UserError

MIN_SIZE = 16
ASPECT_TOLERANCE = 0.02  # a resized copy keeps its boxes; a turned, padded or cropped one does not


def _convert(file: str, record: Record, size: int, fit: Fit) -> tuple[Record, bytes]:
    picture, (width, height) = read_picture(Path(file), at_least=size)
    stretch = (width / height) / (record.width / record.height)
    if abs(stretch - 1) > ASPECT_TOLERANCE + 1 / min(width, height):
        raise Faulty(
            "the boxes are for a picture of another shape",
            f"{record.image} is {width} x {height} when upright, but its record says "
            f"{record.width:g} x {record.height:g}; give boxes in pixels of the upright picture",
        )
    window = fit_window(width, height, fit)
    seen = square(picture, window, size)
    objects = coloured(cropped(record.objects, window), seen)
    return record._replace(width=width, height=height, objects=objects), beton.encode(seen)


def _conversions(
    records: Iterable[Record], pictures: ImageFolders, size: int, fit: Fit, skips: Skips
) -> Iterator[tuple[str, Record, bytes]]:
    """Converts on every core (Pillow lets go of the GIL), in order, a bounded number ahead."""
    cores = len(os.sched_getaffinity(0))
    pending: deque[tuple[str, str, Future[tuple[Record, bytes]]]] = deque()

    def finished(leave: int) -> Iterator[tuple[str, Record, bytes]]:
        while len(pending) > leave:
            file, place, conversion = pending.popleft()
            try:
                yield file, *conversion.result()
            except Faulty as error:
                skips.fault(f"{place}, {file}", error)

    with ThreadPoolExecutor(cores) as pool:
        for record in records:
            try:
                file = pictures.find(record.image)
            except Faulty as error:
                skips.fault(record.place, error)
                continue
            pending.append((file, record.place, pool.submit(_convert, file, record, size, fit)))
            yield from finished(leave=8 * cores)
        yield from finished(leave=0)


def prepare_images(
    sources: Sequence[Path],
    boxes: Path,
    out: Path,
    size: int = 384,
    fit: Fit = "whole",
    believed: DetectionFilter = DetectionFilter(),  # noqa: B008
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Store:
    if not MIN_SIZE <= size <= beton.MAX_SIZE:
        raise UserError(f"--size {size} must be from {MIN_SIZE} to {beton.MAX_SIZE}")
    pictures = ImageFolders(sources)
    tags: Counter[str] = Counter()
    attributes: Counter[str] = Counter()
    written: set[str] = set()
    with_expression, rng = 0, Random(0)
    with folders.writing(out, "store") as folder:
        with (
            StoreWriter(folder, size, at_most=len(pictures.files)) as writer,
            (folder / SKIPPED_LIST).open("w") as listing,
        ):
            skips = Skips(listing)
            records = read_boxes(boxes, believed, skips)
            for file, record, encoded in _conversions(records, pictures, size, fit, skips):
                if file in written:
                    skips.fault(record.place, Faulty("a second record for a picture", record.image))
                elif all(item.role == Role.CUT for item in record.objects):
                    skips.note(record.place, "no objects", record.image)
                else:
                    writer.append(record, encoded)
                    written.add(file)
                    skips.kept += 1
                    tags.update(item.tag for item in record.objects)
                    attributes.update(word for item in record.objects for word in item.attributes)
                    with_expression += any(nameable(record.objects, rng))
                on_progress(len(written), len(pictures.files))
            skips.refuse_if_mostly_faulty()
            for file in pictures.never_asked_for():
                skips.note(file, "a picture with no usable record")
        facts = writer.facts | {
            "fit": fit,
            "with_expression": with_expression,
            "skipped": skips.reasons,
            "tags": dict(tags.most_common()),
            "attributes": dict(attributes.most_common()),
        }
        folders.seal(folder, "store", facts)
    return Store(out)
