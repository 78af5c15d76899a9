"""From pictures to lines of boxes.jsonl, with the detector, the extractor or both."""

import base64
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from PIL import Image

from uvlp.data.parallel import in_order
from uvlp.data.readers.fitting import fitting_picture
from uvlp.data.readers.lines import read_lines
from uvlp.data.readers.pictures import PictureFile, read_picture
from uvlp.data.readers.sentences import read_sentences
from uvlp.data.records import Record, seen_through
from uvlp.data.skips import Faulty, Misfit, NoSkips, Skips
from uvlp.detection.detectors import load_detector
from uvlp.detection.features import Extractor
from uvlp.detection.nouns import commonest_nouns
from uvlp.detection.settings import Detection
from uvlp.errors import UserError

Line = dict[str, Any]
REGIONS, REGION_FLOOR = 36, 0.05  # with features, doubtful boxes fill an image's regions up
NOUN_SENTENCES = 200_000  # of each file: more hardly change the commonest nouns


class Work(NamedTuple):
    file: PictureFile
    given: Line | None = None  # the user's own boxes


class _Decoded(NamedTuple):
    size: tuple[int, int]
    for_detector: Image.Image
    for_extractor: Image.Image


def wanted_words(settings: Detection) -> list[str]:
    lines = read_lines(settings.words, NoSkips()) if settings.words else ()
    words = [line.partition(",")[0].strip().lower() for _, line in lines]  # BUTD lists synonyms
    sentences = (
        sentence
        for file in settings.nouns_from
        for _, sentence in zip(
            range(NOUN_SENTENCES), read_sentences(file, Skips(io.StringIO())), strict=False
        )
    )
    words += commonest_nouns(sentences, settings.nouns)
    if (settings.words or settings.nouns_from) and not any(words):
        raise UserError("--words and --nouns-from gave no word to look for; list one a line")
    return list(dict.fromkeys(filter(None, words)))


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
