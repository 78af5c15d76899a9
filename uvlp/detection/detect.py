"""`uvlp detect`: labels pictures a part at a time, over all ranks, and joins the parts."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from uvlp import folders
from uvlp.config import RankSettings
from uvlp.data.readers.box_options import DetectionFilter, Reading
from uvlp.data.readers.boxes import read_boxes
from uvlp.data.readers.fitting import size_for_boxes
from uvlp.data.readers.image_sources import ImageSources
from uvlp.data.records import Record, Role, in_pixels
from uvlp.data.skips import Faulty, Misfit, Misfits, Skips
from uvlp.detection.labeller import Line, Work, load_labeller
from uvlp.detection.parts import Parts
from uvlp.detection.settings import Detection
from uvlp.detection.words import wanted_words
from uvlp.display import progress, say
from uvlp.errors import UserError
from uvlp.training.ranks import Ranks, explaining_failures

PART = 128  # pictures; at most this many a rank are labelled again after a kill


class Summary(NamedTuple):
    pictures: int
    boxes: int
    empty: int
    skipped: dict[str, int]
    listing: Path


def _given(record: Record) -> Line:
    if not all(item.tag for item in record.objects):
        raise Faulty("boxes with no tags", "give their file to `uvlp prepare images` as it is")
    objects = [
        {"tag": item.tag, "box": [round(n, 2) for n in in_pixels(item.box, *record[1:3])]}
        | ({"attributes": item.attributes} if item.attributes else {})
        | ({"score": item.score} if item.score < 1 else {})
        | ({"crowd": True} if item.role == Role.CROWD else {})
        for item in record.objects
    ]
    floor = min((item.score for item in record.objects if item.role != Role.DOUBTFUL), default=1)
    size = {"width": record.width, "height": record.height}
    return {"image": record.image, **size, "min_score": floor, "objects": objects}


def _works(pictures: ImageSources, settings: Detection, skips: Skips) -> Iterator[Work]:
    for place, error in pictures.faults:
        skips.note(place, error.reason, error.detail)
    if settings.boxes is None:
        yield from map(Work, pictures)
        return

    def size_of(name: str) -> tuple[int, int]:
        return size_for_boxes(pictures.find(name))

    reading = Reading(**asdict(settings.reading), features=False)
    for record in read_boxes(settings.boxes, DetectionFilter(), skips, reading, size_of):
        try:
            yield Work(pictures.find(record.image), _given(record))
            skips.kept += 1
        except Faulty as error:
            skips.fault(record.place, error)


def _join(parts: Parts, count: int, skips: Skips, settings: Detection) -> Summary:
    skips.kept = boxes = empty = 0
    cure = "check that its names are not shifted"
    misfits = Misfits(settings.boxes or parts.out, settings.reading.max_misfits, cure)
    with parts.joining() as joined:
        for text in parts.lines(count):
            line = json.loads(text)
            try:
                with misfits.judging(line.get("place", "")):
                    if "reason" in line:
                        raise (Misfit if line["misfit"] else Faulty)(line["reason"], line["detail"])
            except Faulty as error:
                skips.fault(line["place"], error)
                continue
            joined.write(text)
            skips.kept += 1
            boxes, empty = boxes + len(line["objects"]), empty + (not line["objects"])
        misfits.refuse_if_many()
        skips.refuse_if_mostly_faulty()
    return Summary(skips.kept, boxes, empty, skips.reasons, parts.skipped)


def detect(
    sources: list[Path], out: Path, settings: Detection, batch: int | None = None
) -> Summary | None:
    """The summary, on the first rank and unless the job had finished before."""
    with explaining_failures("lower --batch or --size"), ExitStack() as held:
        ranks, parts, finished = Ranks(RankSettings().timeout), Parts(out), False
        with ranks.patiently():
            pictures, words = ImageSources(sources), wanted_words(settings)
            job = asdict(settings) | {"words": words, "nouns_from": None, "nouns": None}
            job["boxes"] = settings.boxes and "".join(
                map(folders.whole_digest, settings.reading.files(settings.boxes))
            )
            job |= {"pictures": pictures.fingerprint, "reading": repr(settings.reading)}
            if ranks.leads:
                finished = held.enter_context(parts.claimed(job))
        ranks.check_same(job)
        if ranks.gather(finished)[0]:
            say(f"{out} is already finished.")
            return None
        labeller = load_labeller(settings, words, ranks, batch)
        with ranks.patiently(), progress("picture") as bar:
            if not parts.is_shared():
                raise UserError(f"{out} is not where rank 0 writes; put --out on a shared disk")
            listing = held.enter_context(parts.listing(ranks.leads))
            skips, count = Skips(listing), 0
            works = _works(pictures, settings, skips)
            while part := list(islice(works, PART)):
                if count % ranks.count == ranks.rank and not parts.has(count):
                    lines = {}
                    for place, line in labeller.lines(part):
                        lines[place] = line
                        bar.update(min(count * PART + len(lines), len(pictures)), len(pictures))
                    parts.write(count, (lines[place] for place in sorted(lines)))
                count += 1
        with ranks.patiently():
            return _join(parts, count, skips, settings) if ranks.leads else None
