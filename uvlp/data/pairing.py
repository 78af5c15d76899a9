"""Brings each record of a file of boxes together with its picture."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from uvlp.data.conversion import Converted, convert
from uvlp.data.parallel import in_order
from uvlp.data.readers.box_options import DetectionFilter, Reading
from uvlp.data.readers.boxes import read_boxes
from uvlp.data.readers.fitting import size_for_boxes
from uvlp.data.readers.image_sources import ImageSources
from uvlp.data.readers.pictures import PictureFile
from uvlp.data.records import Fit, Record
from uvlp.data.skips import Faulty, Misfits, Skips


@dataclass
class Pairing:
    pictures: ImageSources | None
    size: int | None  # None if no pixels are wanted
    fit: Fit
    believed: DetectionFilter
    reading: Reading
    skips: Skips
    records: int = 0
    found: int = 0

    def __post_init__(self) -> None:
        self._is_asked_for = bytearray(len(self.pictures or ()))

    def _find(self, name: str, source: int | None) -> tuple[PictureFile, bool]:
        """The picture, and whether it took `source` to choose it."""
        assert self.pictures
        if source is not None:
            with suppress(Faulty):
                own = self.pictures.find(name, source)
                return own, not self.pictures.means(name, own.number)
        return self.pictures.find(name), False

    def _records(self, boxes: Path, source: int | None) -> Iterator[Record]:
        def size_of(name: str) -> tuple[int, int]:
            try:
                return size_for_boxes(self._find(name, source)[0])
            except Faulty:
                self.records += 1
                raise

        measure = size_of if self.pictures else None
        for record in read_boxes(boxes, self.believed, self.skips, self.reading, measure):
            self.records += 1
            yield record

    def _pairs(self, boxes: Path, source: int | None) -> Iterator[tuple[PictureFile, Record]]:
        for record in self._records(boxes, source):
            try:
                file, by_order = self._find(record.image, source)
            except Faulty as error:
                self.skips.fault(record.place, error)
                continue
            self.found += 1
            self._is_asked_for[file.number] = True
            if by_order:
                self.skips.corrected["a name in several sources taken from its file's own"] += 1
            yield file, record._replace(image=file.name) if by_order else record

    def samples(self, boxes: Path, source: int | None) -> Iterator[tuple[str, Converted]]:
        """Each with a key that tells its picture from all others.

        `source` is where to look first for its names.
        """
        size = self.size
        if not size:
            yield from ((item.image, Converted(item)) for item in self._records(boxes, source))
            return
        cure = "check that its names are not shifted, and are of these pictures"
        misfits = Misfits(boxes, self.reading.max_misfits, cure)
        pairs = self._pairs(boxes, source)
        for (file, record), work in in_order(lambda pair: convert(*pair, size, self.fit), pairs):
            try:
                with misfits.judging(record.place):
                    converted = work.result()
            except Faulty as error:
                self.skips.fault(f"{record.place}, {file}", error)
            else:
                yield str(file.number), converted
        misfits.refuse_if_many()

    def note_unused_pictures(self) -> None:
        if self.pictures and self.size:
            for place, error in self.pictures.faults:
                self.skips.note(place, error.reason, error.detail)
            for number, is_asked_for in enumerate(self._is_asked_for):
                if not is_asked_for:
                    self.skips.note(str(self.pictures[number]), "a picture with no usable record")
