"""The expressions of a boxes file, written out for people to read and for scoring."""

from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

from uvlp.data.expressions import nameable
from uvlp.data.readers.boxes import DetectionFilter, read_boxes
from uvlp.data.records import Role, in_pixels
from uvlp.data.skips import Skips


def expression_lines(
    boxes: Path, believed: DetectionFilter, skips: Skips, seed: int = 0, every_wording: bool = False
) -> Iterator[tuple[list[dict[str, Any]], int, int]]:
    """For each record: its lines, how many objects they name, and how many objects it has."""
    for record in read_boxes(boxes, believed, skips):
        skips.kept += 1
        rng, lines = Random(f"{seed} {record.image}"), []
        named = list(nameable(record.objects, rng))
        for target, texts in named:
            box = [round(edge, 3) for edge in in_pixels(target.box, record.width, record.height)]
            chosen = texts if every_wording else [rng.choice(texts)]
            lines += [{"image": record.image, "text": text, "box": box} for text in chosen]
        yield lines, len(named), sum(item.role != Role.DOUBTFUL for item in record.objects)
    skips.refuse_if_mostly_faulty()
