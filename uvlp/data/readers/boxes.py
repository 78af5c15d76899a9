"""A file of boxes, in any format, as records: in 0..1, and with each object's role."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from statistics import mode

from uvlp.data.readers.box_formats import read_entries
from uvlp.data.readers.box_options import DetectionFilter, Reading
from uvlp.data.readers.conventions import Convention, convention_of
from uvlp.data.readers.entries import Entry
from uvlp.data.readers.vinvl import SizeOf
from uvlp.data.records import Box, Object, Record, Role, area
from uvlp.data.skips import Faulty, Misfits, Skips

MIN_SCORE = 0.4
# The start of a file decides its convention; it is held in memory, with its features.
DECIDING_ENTRIES, DECIDING_BOXES = 500, 3000


def _doubtful(entry: Entry, boxes: list[Box], believed: DetectionFilter) -> set[int]:
    objects = entry.objects
    floor = next(x for x in (believed.min_score, entry.min_score, MIN_SCORE) if x is not None)
    scores = {n: item.score for n, item in enumerate(objects) if item.score is not None}
    confident = [n for n, score in scores.items() if score >= floor]
    classes = {objects[n].tag: n for n in confident}
    if len(classes) < len(confident):
        import torch  # seconds of start-up that people's labels never need
        from torchvision.ops import nms

        # Each class is moved clear of the others. `batched_nms` takes many times as long.
        moved = [[edge + 2 * classes[objects[n].tag] for edge in boxes[n]] for n in confident]
        survivors = nms(
            torch.tensor(moved, dtype=torch.float64),
            torch.tensor([scores[n] for n in confident], dtype=torch.float64),
            believed.nms_iou,
        )
        confident = [confident[n] for n in survivors.tolist()]
    return scores.keys() - confident


def _record(entry: Entry, boxes: list[Box], believed: DetectionFilter, skips: Skips) -> Record:
    doubtful = _doubtful(entry, boxes, believed)
    objects = []
    for n, (item, (x0, y0, x1, y1)) in enumerate(zip(entry.objects, boxes, strict=True)):
        box = (max(x0, 0.0), max(y0, 0.0), min(x1, 1.0), min(y1, 1.0))
        if box[2] <= box[0] or area(box) <= 0:
            skips.note(entry.place, "one box with no area", f"{item.tag} {list(item.numbers)}")
            continue
        is_doubtful = n in doubtful or not item.tag
        role = Role.CROWD if item.crowd else Role.DOUBTFUL if is_doubtful else Role.CLEAR
        attributes = tuple(dict.fromkeys(item.attributes))
        score = 1.0 if item.score is None else item.score
        objects.append(Object(item.tag, box, role, attributes, "", score, item.feature))
    extractor = entry.extractor if any(item.feature for item in objects) else ""
    return Record(entry.image, entry.width, entry.height, objects, entry.place, extractor)


def _start(entries: Iterator[Entry]) -> list[Entry]:
    start, boxes = [], 0
    for entry in entries:
        start.append(entry)
        boxes += len(entry.objects)
        if len(start) >= DECIDING_ENTRIES or boxes >= DECIDING_BOXES:
            break
    return start


def _check_features(entry: Entry, usual: tuple[str, int]) -> None:
    """A field that is cut at the end of a number still decodes, to narrower features."""
    lengths = {len(item.feature) for item in entry.objects}
    if any(lengths) and entry.extractor == usual[0]:
        lengths.add(usual[1])
    if len(lengths) > 1:
        raise Faulty(
            "features of another width",
            f"the last column's features are {min(lengths) // 2:,} and {max(lengths) // 2:,} wide",
        )


def _usual_features(entries: list[Entry]) -> tuple[str, int]:
    """The commonest extractor and length. Of equals the longest, as the other may be cut."""
    kinds = [(entry.extractor, len(item.feature)) for entry in entries for item in entry.objects]
    return mode(sorted((kind for kind in kinds if kind[1]), reverse=True) or [("", 0)])


def _corrections(convention: Convention, expected: str) -> list[str]:
    layout = [f"boxes read as {convention.layout}, which alone fits their file"]
    shares = ["boxes read as shares of the picture, as their whole file is in 0..1"]
    return layout * (convention.layout != expected) + shares * convention.in_shares


def read_boxes(
    path: Path,
    believed: DetectionFilter,
    skips: Skips,
    reading: Reading = Reading(),  # noqa: B008
    size_of: SizeOf | None = None,
) -> Iterator[Record]:
    """Every sound record. The others go to `skips`.

    `size_of` measures a picture by its name, for a format that gives no sizes.
    """
    entries, usual = read_entries(path, reading, skips, size_of)
    start = _start(entries)
    convention, features = convention_of(start, usual, reading.layout), _usual_features(start)
    corrections = _corrections(convention, reading.layout or usual)
    misfits = Misfits(path, reading.max_misfits, "mend the file's sizes or its --layout")
    for entry in chain(start, entries):
        try:
            _check_features(entry, features)
            with misfits.judging(entry.place):
                boxes = convention.sound_boxes(entry)
        except Faulty as error:
            skips.fault(entry.place, error)
        else:
            skips.corrected.update(corrections)
            yield _record(entry, boxes, believed, skips)
    misfits.refuse_if_many()
