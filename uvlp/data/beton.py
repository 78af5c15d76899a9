"""A store's pixels or region features in FFCV's .beton format. The only module that imports FFCV.

FFCV fails by hanging or by handing out wrong data. Each way round that is here, with its reason.
"""

import os
import queue
import shutil
import struct
import tempfile
import warnings
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from PIL import Image

from uvlp.data.records import Payload

os.environ.setdefault("NUMBA_THREADING_LAYER", "omp")  # the TBB layer can hang at exit


@contextmanager
def _keeping_torch_threads() -> Iterator[None]:
    """FFCV sets torch's thread count when it is imported and whenever it starts to load."""
    threads = torch.get_num_threads()
    try:
        yield
    finally:
        torch.set_num_threads(threads)


with (
    _keeping_torch_threads(),
    warnings.catch_warnings(action="ignore"),
    # Numba would compile for four seconds to fill a table of two constants that only Python reads.
    patch("numba.typed.Dict", dict),
):
    import cv2
    import numba
    from ffcv.fields import NDArrayField, RGBImageField
    from ffcv.fields.ndarray import NDArrayDecoder
    from ffcv.fields.rgb_image import IMAGE_MODES, SimpleRGBImageDecoder
    from ffcv.loader import epoch_iterator, loader
    from ffcv.memory_managers.os_cache import OSCacheContext, OSCacheManager
    from ffcv.pipeline.compiler import Compiler
    from ffcv.writer import MIN_PAGE_SIZE, DatasetWriter

cv2.setNumThreads(0)  # pictures are already converted side by side
epoch_iterator.IS_CUDA = False  # we decode on the host; its streams would open GPU 0 on every rank

MAX_SIZE = 1024
MAX_SAMPLE_BYTES = MIN_PAGE_SIZE
LARGEST_RAW_SIZE = 128  # JPEG's 8-pixel blocks would blur the objects of a smaller picture
JPEG_QUALITY = 90
_BATCHES_A_PASS = 4096  # FFCV lists all the batches of a pass before it starts
_ALLOCATION = struct.Struct("<QQQ")  # a row of the table that ends the file: sample, start, length


class Extent(NamedTuple):
    """Where a sample's bytes lie. FFCV answers a damaged JPEG with another sample's pixels."""

    start: int
    length: int
    crc: int


def encode(picture: Image.Image | np.ndarray) -> bytes:
    """A square RGB picture as the bytes that `pixel_writer` takes. A fourth channel is ignored."""
    pixels = np.asarray(picture)
    if len(pixels) <= LARGEST_RAW_SIZE:
        return pixels[..., :3].tobytes()
    bgr = cv2.cvtColor(pixels, cv2.COLOR_RGBA2BGR)
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1].tobytes()


Appending = AbstractContextManager[Callable[[bytes], Extent]]


def pixel_writer(path: Path, size: int, at_most: int) -> Appending:
    mode = IMAGE_MODES["raw" if size <= LARGEST_RAW_SIZE else "jpg"]
    return _writer(path, "image", RGBImageField(), lambda start: (mode, size, size, start), at_most)


def region_writer(path: Path, regions: int, width: int, at_most: int) -> Appending:
    """Takes [regions, width] in fp16, which is declared as int16 because numba has no fp16."""
    field = NDArrayField(np.dtype(np.int16), (regions, width))
    return _writer(path, "regions", field, lambda start: start, at_most)


@contextmanager
def _writer(
    path: Path, name: str, field: Any, entry: Callable[[int], Any], at_most: int
) -> Iterator[Callable[[bytes], Extent]]:
    """Appends encoded samples. `entry` gives FFCV's index entry for one that starts at a byte.

    FFCV writes only the header. Its worker pool hangs on any exception, cannot skip a sample and
    lays the file out differently every time, and its allocator's memory grows with each sample.
    """
    writer = DatasetWriter(str(path), {name: field}, page_size=MIN_PAGE_SIZE)
    writer.num_samples = 1
    writer.prepare()
    writer.metadata_sm.close()
    writer.metadata_sm.unlink()
    index_end = writer.metadata_start + at_most * writer.metadata_type.itemsize
    end, count = index_end + -index_end % MIN_PAGE_SIZE, 0
    row = np.zeros(1, writer.metadata_type)
    with (
        path.open("r+b") as index,
        path.open("r+b") as data,
        tempfile.TemporaryFile(dir=path.parent) as allocations,
    ):
        index.seek(writer.metadata_start)
        data.seek(end)

        def append(encoded: bytes) -> Extent:
            nonlocal end, count
            if count >= at_most or len(encoded) > MAX_SAMPLE_BYTES:
                raise ValueError(f"{path} has no room for sample {count}")
            if len(encoded) > (room := -end % MIN_PAGE_SIZE):  # no sample may cross a page
                end = data.seek(end + room)
            extent = Extent(end, len(encoded), zlib.crc32(encoded))
            row[0] = (entry(end),)
            index.write(row.tobytes())
            allocations.write(_ALLOCATION.pack(count, end, len(encoded)))
            end, count = end + data.write(encoded), count + 1
            return extent

        yield append
        allocations.seek(0)
        shutil.copyfileobj(allocations, data)
        writer.header["num_samples"], writer.header["alloc_table_ptr"] = count, end
        index.seek(0)
        index.write(writer.header.tobytes())


class _LeanIndex(OSCacheManager):
    """Leaves out what only `os_cache=False` reads: a gigabyte of objects a million samples."""

    def __init__(self, reader: Any) -> None:
        table = reader.alloc_table
        order = np.argsort(table["ptr"], kind="stable")
        self.reader, self.ptrs, self.sizes = reader, table["ptr"][order], table["size"][order]
        self.context = OSCacheContext(self)


loader.OSCacheManager = _LeanIndex


class _Pass(epoch_iterator.EpochIterator):
    """FFCV's decoding thread, made to pass its failure on and to end when it is closed."""

    output_queue: queue.Queue[Any]

    def run(self) -> None:
        try:
            super().run()
        except Exception as error:
            self.output_queue.put((0, error))

    def finish(self) -> None:
        self.close()
        self.iter_ixes: Iterator[np.ndarray] = iter(())
        while self.is_alive():  # it may be waiting for room in its queue
            with suppress(queue.Empty):
                self.output_queue.get(timeout=0.01)


class PayloadLoader:
    """Decodes any sequence of sample ids, a few batches ahead of their use."""

    def __init__(self, path: Path, payload: Payload, batch: int, threads: int) -> None:
        self._dtype = torch.uint8 if payload == "pixels" else torch.float16
        pipeline = (
            {"image": [SimpleRGBImageDecoder()]}
            if payload == "pixels"
            else {"regions": [NDArrayDecoder()]}
        )
        # Compiling takes seconds. It pays by freeing the GIL, which only a GPU's pace or several
        # decoding threads need.
        Compiler.set_enabled(threads > 1 or torch.cuda.is_available())
        with _keeping_torch_threads():
            self._loader = loader.Loader(
                str(path),
                batch,
                num_workers=min(threads, numba.config.NUMBA_NUM_THREADS),  # more raises
                os_cache=True,
                seed=0,
                indices=[0],  # the order comes from `batches`
                pipelines=pipeline,
            )

    def batches(self, ids: Iterable[np.ndarray]) -> Generator[torch.Tensor, None, None]:
        """uint8 [batch, size, size, 3] or fp16 [batch, regions, width] for each array of ids.

        Only the last may be short.
        """
        ids = iter(ids)
        while some := list(islice(ids, _BATCHES_A_PASS)):
            with _keeping_torch_threads():
                decoding = _Pass(self._loader, np.concatenate(some).astype(np.uint64))
                batch = next(decoding)  # by now the thread has set the count
            try:
                while batch is not None:
                    if isinstance(batch, Exception):
                        raise batch
                    # A copy, because FFCV writes the next batches into the same memory.
                    decoded = torch.from_numpy(batch[0]).view(self._dtype)
                    pinned = torch.cuda.is_available()
                    yield torch.empty_like(decoded, pin_memory=pinned).copy_(decoded)
                    batch = next(decoding, None)
            finally:
                decoding.finish()
