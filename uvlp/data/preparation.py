"""From folders of pictures and a file of boxes to a store."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from random import Random

from uvlp import folders
from uvlp.data import beton
from uvlp.data.colours import coloured
from uvlp.data.expressions import nameable
from uvlp.data.parallel import in_order
from uvlp.data.readers.boxes import DetectionFilter, read_boxes
from uvlp.data.readers.image_sources import ImageSources, PictureFile
from uvlp.data.readers.pictures import read_picture, square
from uvlp.data.records import Fit, Record, Role, cropped, fit_window
from uvlp.data.skips import SKIPPED_LIST, Faulty, Skips
from uvlp.data.store import Store, StoreWriter
from uvlp.errors import UserError

MIN_SIZE = 16
ASPECT_TOLERANCE = 0.02  # a resized copy keeps its boxes; a turned, padded or cropped one does not


def _convert(file: PictureFile, record: Record, size: int, fit: Fit) -> tuple[Record, bytes]:
    picture, (width, height) = read_picture(file, at_least=size)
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
    records: Iterable[Record], pictures: ImageSources, size: int, fit: Fit, skips: Skips
) -> Iterator[tuple[PictureFile, Record, bytes]]:
    def found() -> Iterator[tuple[PictureFile, Record]]:
        for record in records:
            try:
                yield pictures.find(record.image), record
            except Faulty as error:
                skips.fault(record.place, error)

    for (file, record), conversion in in_order(lambda pair: _convert(*pair, size, fit), found()):
        try:
            yield file, *conversion.result()
        except Faulty as error:
            skips.fault(f"{record.place}, {file}", error)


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
    pictures = ImageSources(sources)
    tags: Counter[str] = Counter()
    attributes: Counter[str] = Counter()
    written: set[PictureFile] = set()
    with_expression, rng = 0, Random(0)
    with folders.writing(out, "store") as folder:
        with (
            StoreWriter(folder, size, at_most=len(pictures)) as writer,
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
                on_progress(len(written), len(pictures))
            skips.refuse_if_mostly_faulty()
            for file in set(pictures) - written:
                skips.note(str(file), "a picture with no usable record")
        facts = writer.facts | {
            "fit": fit,
            "with_expression": with_expression,
            "skipped": skips.reasons,
            "tags": dict(tags.most_common()),
            "attributes": dict(attributes.most_common()),
        }
        folders.seal(folder, "store", facts)
    return Store(out)
