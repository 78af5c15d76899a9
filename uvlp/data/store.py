"""The image side: a sealed folder of pixels and annotations, both read by sample id."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from uvlp import folders
from uvlp.data import beton
from uvlp.data.records import Fit, Object, Record, Role
from uvlp.data.table import Table, checked_bytes, table_files, table_writer

PIXELS = "pixels.beton"
_ANNOTATIONS = "annotations"
_ROLES = list(Role)
BOX_DIGITS = 6


@contextmanager
def store_writer(
    folder: Path, size: int, at_most: int
) -> Iterator[Callable[[Record, bytes], None]]:
    """Appends a record together with its pixels from `beton.encode`."""
    with (
        beton.pixel_writer(folder / PIXELS, size, at_most) as append_pixels,
        table_writer(folder, _ANNOTATIONS) as append_row,
    ):

        def append(record: Record, encoded: bytes) -> None:
            objects = [
                [tag, [round(edge, BOX_DIGITS) for edge in box], role, *attributes]
                for tag, box, role, attributes in record.objects
            ]
            row = {
                "image": record.image,
                "size": [record.width, record.height],
                "pixels": append_pixels(encoded),
                "objects": objects,
            }
            append_row(json.dumps(row, separators=(",", ":")).encode())

        yield append


class Store:
    def __init__(self, folder: Path) -> None:
        manifest = folders.open_sealed(folder, "store")
        self.folder, self.facts = folder, manifest.facts
        self.fingerprint = manifest.fingerprint(*table_files(_ANNOTATIONS))  # rows hold pixel CRCs
        self.size: int = self.facts["size"]
        self.fit: Fit = self.facts["fit"]
        self._annotations = Table(folder, _ANNOTATIONS)
        self._pixels = np.memmap(folder / PIXELS, mode="r")

    def __len__(self) -> int:
        return len(self._annotations)

    def __getitem__(self, sample: int) -> Record:
        """A sample's record. Checks its pixels too, which brings them into the OS cache."""
        row = json.loads(self._annotations[sample])
        checked_bytes(self._pixels, *row["pixels"])
        objects = [
            Object(item[0], tuple(item[1]), _ROLES[item[2]], item[3:]) for item in row["objects"]
        ]
        return Record(row["image"], row["size"][0], row["size"][1], objects)

    def pixel_loader(self, batch: int, threads: int = 1) -> beton.PixelLoader:
        return beton.PixelLoader(self.folder / PIXELS, batch, threads)
