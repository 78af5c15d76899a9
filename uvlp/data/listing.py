"""The expressions of a boxes file, written out for people to read and for scoring."""

from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from uvlp.config import Wording
from uvlp.data.colours import coloured
from uvlp.data.expressions import nameable
from uvlp.data.readers.box_options import DetectionFilter, Reading
from uvlp.data.readers.boxes import read_boxes
from uvlp.data.readers.fitting import fitting_picture, size_for_boxes
from uvlp.data.readers.image_sources import ImageSources
from uvlp.data.records import Role, in_pixels
from uvlp.data.skips import Faulty, Skips

_COLOUR_PIXELS = 224


def expression_lines(
    boxes: Path,
    believed: DetectionFilter,
    skips: Skips,
    seed: int = 0,
    every_wording: bool = False,
    wording: Wording = Wording(),  # noqa: B008
    pictures: ImageSources | None = None,
    reading: Reading = Reading(),  # noqa: B008
) -> Iterator[tuple[list[dict[str, Any]], int, int]]:
    """For each record: its lines, how many objects they name, and how many objects it has.

    Colours are read only if there are `pictures`.
    """
    size_of = (lambda name: size_for_boxes(pictures.find(name))) if pictures else None
    for record in read_boxes(boxes, believed, skips, reading, size_of):
        objects = record.objects
        if pictures:
            try:
                picture = fitting_picture(pictures.find(record.image), record, _COLOUR_PIXELS)[0]
            except Faulty as error:
                skips.fault(record.place, error)
                continue
            objects = coloured(objects, np.asarray(picture))
        skips.kept += 1
        rng, lines = Random(f"{seed} {record.image}"), []
        named = list(nameable(objects, rng, wording))
        for target, texts in named:
            box = [round(edge, 3) for edge in in_pixels(target.box, record.width, record.height)]
            chosen = texts if every_wording else [rng.choice(texts)]
            lines += [{"image": record.image, "text": text, "box": box} for text in chosen]
        yield lines, len(named), sum(item.role != Role.DOUBTFUL for item in record.objects)
    skips.refuse_if_mostly_faulty()
