"""Files of region features, in which a task's pictures are found by name."""

import pickle
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from uvlp.data.readers.box_options import DetectionFilter, Reading
from uvlp.data.readers.boxes import read_boxes
from uvlp.data.readers.fitting import size_for_boxes
from uvlp.data.readers.image_sources import ImageSources
from uvlp.data.readers.pictures import is_picture
from uvlp.data.records import Record
from uvlp.data.scratch import NameSet, packed, scratch_database
from uvlp.data.skips import NoSkips, Skips
from uvlp.errors import UserError
from uvlp.runs import Fitted


def region_key(name: str) -> str:
    """What is left of a picture's name in any file of regions: 9 for COCO_val2014_0...09.jpg."""
    path = Path(name.replace("\\", "/"))
    return re.sub(r"^(COCO_\w+_)?0*(?=\d+$)", "", path.stem if is_picture(path.name) else path.name)


def read_regions(
    files: Sequence[Path], reading: Reading, root: Path, skips: Skips
) -> Iterator[tuple[str, Record]]:
    """Each record with its key. `root` holds the pictures, for a format that gives no sizes."""
    pictures, keys = cache(lambda: ImageSources([root])), NameSet()

    def size_of(name: str) -> tuple[int, int]:
        return size_for_boxes(pictures().find(name))

    for path in files:
        for record in read_boxes(path, DetectionFilter(), skips, reading, size_of):
            if record.objects and not record.objects[0].feature:
                raise UserError(f"{record.place} has no features; run `uvlp detect --features`")
            if not keys.add(key := region_key(record.image)):
                raise UserError(
                    f"{record.place} is a second record for a picture called {key}; "
                    "give every picture a file name of its own"
                )
            yield key, record


class RegionFile:
    """Read only as far as is asked, into a scratch file, as it may be larger than the memory."""

    def __init__(self, path: Path, extractor: str) -> None:
        self._path, self._wanted = path, Fitted(extractor=extractor)
        self._records = scratch_database("CREATE TABLE records (key PRIMARY KEY, record)")
        self._unread = read_regions([path], Reading(), path.parent, NoSkips())

    def __getitem__(self, name: str) -> Record:
        query, wanted = "SELECT record FROM records WHERE key = ?", region_key(name)
        if row := self._records.execute(query, [packed(wanted)]).fetchone():
            return pickle.loads(row[0])  # only what this process wrote
        for key, record in self._unread:
            self._wanted.refuse_other_extractor(record.extractor, "the model")
            row = (packed(key), pickle.dumps(record))
            self._records.execute("INSERT INTO records VALUES (?, ?)", row)
            if key == wanted:
                return record
        raise UserError(f"{self._path} has no regions for {name}; give a name that is in it")
