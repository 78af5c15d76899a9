"""The image side: a sealed folder of annotations with pixels, region features or both."""

import json
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import from_json

from uvlp import folders
from uvlp.data import beton
from uvlp.data.records import Fit, Payload, Record, Role, best_first, new_object
from uvlp.data.table import Table, checked_bytes, table_files, table_writer
from uvlp.errors import UserError
from uvlp.runs import Fitted

PIXELS, REGIONS = "pixels.beton", "regions.beton"
_FILES: dict[Payload, str] = {"pixels": PIXELS, "regions": REGIONS}
_ANNOTATIONS = "annotations"
_ROLES = list(Role)
BOX_DIGITS = 6
MOST_REGIONS = 36


def _parsed(row: bytes) -> Any:
    # The quick parser refuses the lone surrogates that stand for a file name that is not UTF-8.
    return json.loads(row) if b"\\ud" in row else from_json(row)


class Regions(NamedTuple):
    most: int  # in an image: its first objects, up to this many, have features
    width: int
    extractor: str


class StoreWriter(ExitStack):
    """`size` is None for no pixels. Features are kept if the first record has them."""

    def __init__(
        self, folder: Path, size: int | None, at_most: int, most_regions: int = MOST_REGIONS
    ) -> None:
        super().__init__()
        self._folder, self._size, self._at_most = folder, size, at_most
        self._most_regions, self._count = most_regions, 0
        self._regions: Regions | None = None
        self._append_row = self.enter_context(table_writer(folder, _ANNOTATIONS))
        if size:
            self._append_pixels = self.enter_context(
                beton.pixel_writer(folder / PIXELS, size, at_most)
            )

    @property
    def facts(self) -> dict[str, Any]:
        """What the manifest must say, beside `fit`."""
        return {"size": self._size, "regions": self._regions}

    def _start_regions(self, regions: Regions, place: str) -> None:
        if 2 * regions.most * regions.width > beton.MAX_SAMPLE_BYTES:
            raise UserError(
                f"{place}: {regions.most} regions of {regions.width:,} numbers pass the limit of "
                f"{beton.MAX_SAMPLE_BYTES // 2:,} an image; lower --regions"
            )
        self._regions = regions
        self._append_regions = self.enter_context(
            beton.region_writer(self._folder / REGIONS, regions.most, regions.width, self._at_most)
        )

    def _check_regions(self, record: Record) -> None:
        if not (widths := {len(item.feature) // 2 for item in record.objects}):
            return
        if not self._count and any(widths):
            self._start_regions(
                Regions(self._most_regions, max(widths), record.extractor), record.place
            )
        _, width, extractor = self._regions or (0, 0, "")
        if widths != {width} or (width and record.extractor != extractor):
            own, others = (
                f"features {wide:,} wide from {maker}" if wide else "no features"
                for wide, maker in ((min(widths), record.extractor), (width, extractor))
            )
            raise UserError(
                f"{record.place} has {own}, but the records before it have {others}; "
                "extract them all alike, or pass --no-features"
            )

    def append(self, record: Record, encoded: bytes = b"") -> None:
        """`encoded` is the picture from `beton.encode`."""
        self._check_regions(record)
        row: dict[str, Any] = {"image": record.image, "size": [record.width, record.height]}
        objects = record.objects
        if self._size:
            row["pixels"] = self._append_pixels(encoded)
        if self._regions:
            most, width, _ = self._regions
            objects = best_first(objects)
            features = b"".join(item.feature for item in objects[:most])
            start, _, _ = self._append_regions(features.ljust(2 * most * width, b"\0"))
            row["regions"] = (start, len(features), zlib.crc32(features))  # padding is not read
            row["scores"] = [round(item.score, 3) for item in objects]
        if any(item.colour for item in objects):
            row["colours"] = [item.colour for item in objects]
        row["objects"] = [
            [item.tag, [round(edge, BOX_DIGITS) for edge in item.box], item.role, *item.attributes]
            for item in objects
        ]
        self._append_row(json.dumps(row, separators=(",", ":")).encode())
        self._count += 1


class Store:
    """Opened for one payload: by default its pixels, if it has them."""

    def __init__(
        self, folder: Path, payload: Payload | None = None, kind: folders.Kind = "store"
    ) -> None:
        manifest = folders.open_sealed(folder, kind)
        self.folder, self.facts = folder, manifest.facts
        self.fingerprint = manifest.fingerprint(*table_files(_ANNOTATIONS))  # rows hold the CRCs
        self.size: int = self.facts["size"] or 0
        self.fit: Fit = self.facts["fit"]
        self.regions = Regions(*found) if (found := self.facts.get("regions")) else None
        self.payload: Payload = payload or ("pixels" if self.size else "regions")
        if _FILES[self.payload] not in manifest.files:
            raise UserError(
                f"{folder} holds no pixels; prepare it again from the pictures"
                if self.payload == "pixels"
                else f"{folder} holds no region features; prepare it from boxes that have them, "
                "as `uvlp detect --features` writes"
            )
        self._annotations = Table(folder, _ANNOTATIONS)
        self._bytes = np.memmap(folder / _FILES[self.payload], mode="r")

    def __len__(self) -> int:
        return len(self._annotations)

    def __getitem__(self, sample: int) -> Record:
        """A sample's record. Checks its payload too, which brings that into the OS cache."""
        row = _parsed(self._annotations[sample])
        checked_bytes(self._bytes, *row[self.payload])
        count = len(row["objects"])
        colours, scores = row.get("colours") or [""] * count, row.get("scores") or [1.0] * count
        objects = [
            new_object((item[0], tuple(item[1]), _ROLES[item[2]], item[3:], colour, score, b""))
            for item, colour, score in zip(row["objects"], colours, scores, strict=True)
        ]
        return Record(row["image"], row["size"][0], row["size"][1], objects)

    def fitted(self) -> Fitted:
        """What a model that reads this payload is tied to."""
        if self.payload == "pixels" or not self.regions:
            return Fitted()
        most, width, extractor = self.regions
        return Fitted(extractor=extractor, region_width=width, most_regions=most)

    def loader(self, batch: int, threads: int = 1) -> beton.PayloadLoader:
        return beton.PayloadLoader(self.folder / _FILES[self.payload], self.payload, batch, threads)
