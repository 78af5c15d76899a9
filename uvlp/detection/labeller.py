"""From pictures to lines of boxes.jsonl, with the detector, the extractor or both."""

import base64
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from PIL import Image

from uvlp.data.parallel import in_order
from uvlp.data.readers.fitting import fitting_picture
from uvlp.data.readers.pictures import PictureFile, read_picture
from uvlp.data.records import Record, seen_through
from uvlp.data.skips import Faulty, Misfit
from uvlp.detection.detectors import load_detector
from uvlp.detection.features import Extractor
from uvlp.detection.settings import Detection
from uvlp.training.devices import prepare_device
from uvlp.training.ranks import Ranks

Line = dict[str, Any]
REGIONS, REGION_FLOOR = 36, 0.05  # with features, doubtful boxes fill an image's regions up
BATCH = {"cpu": 1, "cuda": 16}  # on a CPU, one picture's maps stay in the cache


class Work(NamedTuple):
    file: PictureFile
    given: Line | None = None  # the user's own boxes


class _Decoded(NamedTuple):
    size: tuple[int, int]
    for_detector: Image.Image
    for_extractor: Image.Image


def _skip_line(place: object, error: Faulty) -> Line:
    return {
        "place": str(place),
        "reason": error.reason,
        "detail": error.detail,
        "misfit": isinstance(error, Misfit),
    }


class Labeller:
    def __init__(
        self, settings: Detection, words: list[str], device: torch.device, batch: int
    ) -> None:
        self.settings, self._batch = settings, batch
        self.detector = (
            None
            if settings.boxes
            else load_detector(settings.detector, device, settings.size, words)
        )
        self.extractor = (
            Extractor(settings.backbone, settings.backbone_size, device)
            if settings.features
            else None
        )

    def _decode(self, work: Work) -> _Decoded:
        detector, extractor = self.detector, self.extractor
        side = max(detector.side if detector else 0, extractor.size if extractor else 0)
        if given := work.given:
            record = Record(given["image"], given["width"], given["height"], [])
            picture, size, _ = fitting_picture(work.file, record, side)
        else:
            picture, size = read_picture(work.file, side)
        return _Decoded(
            size,
            detector.resized(picture) if detector else picture,
            extractor.resized(picture) if extractor else picture,
        )

    def _label(self, batch: list[tuple[Work, _Decoded]]) -> list[Line]:
        lines = [
            work.given or {"image": work.file.name, "width": seen.size[0], "height": seen.size[1]}
            for work, seen in batch
        ]
        sizes, for_detector, for_extractor = zip(*(seen for _, seen in batch), strict=True)
        if self.detector:
            floor = self.settings.min_score
            floor = self.detector.min_score if floor is None else floor
            lowest = min(floor, REGION_FLOOR) if self.extractor else floor
            for line, found in zip(lines, self.detector(for_detector, sizes, lowest), strict=True):
                found = [o for n, o in enumerate(found) if n < REGIONS or o["score"] >= floor]
                line |= {"detector": self.settings.detector, "min_score": floor, "objects": found}
        if self.extractor:
            boxes = [
                [
                    seen_through(item["box"], (0, 0, line["width"], line["height"]))
                    for item in line["objects"]
                ]
                for line in lines
            ]
            for line, features in zip(lines, self.extractor(for_extractor, boxes), strict=True):
                line["extractor"] = self.extractor.name
                for item, feature in zip(line["objects"], features, strict=True):
                    item["feature"] = base64.b64encode(feature.tobytes()).decode()
        return lines

    def lines(self, works: Iterable[Work]) -> Iterator[tuple[int, Line]]:
        """A line for each, with its place among them. A picture that fails gives a reason."""
        waiting: dict[Any, dict[int, tuple[Work, _Decoded]]] = defaultdict(dict)

        def flush(shape: Any) -> Iterator[tuple[int, Line]]:
            batch = waiting.pop(shape)
            return zip(batch, self._label(list(batch.values())), strict=True)

        for place, (work, decoding) in enumerate(in_order(self._decode, works)):
            try:
                seen = decoding.result()
            except Faulty as error:
                yield place, _skip_line(work.file, error)
                continue
            shape = self.detector and self.detector.shape(seen.for_detector)
            waiting[shape][place] = (work, seen)
            if len(waiting[shape]) == self._batch:
                yield from flush(shape)
        for shape in list(waiting):
            yield from flush(shape)


def load_labeller(
    settings: Detection, words: list[str], ranks: Ranks, batch: int | None
) -> Labeller:
    prepare_device(ranks.device)
    return ranks.one_a_node_first(
        lambda: Labeller(settings, words, ranks.device, batch or BATCH[ranks.device.type])
    )
