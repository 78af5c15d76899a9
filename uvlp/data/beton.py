"""A store's pixels or region features in FFCV's .beton format. The only module that imports FFCV.

FFCV fails by hanging or by handing out wrong data. Each way round that is here, with its reason.
"""

import io
import os
import queue
import warnings
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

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


with _keeping_torch_threads(), warnings.catch_warnings(action="ignore"):
    import numba
    from ffcv.fields import NDArrayField, RGBImageField
    from ffcv.fields.ndarray import NDArrayDecoder
    from ffcv.fields.rgb_image import IMAGE_MODES, SimpleRGBImageDecoder
    from ffcv.loader import Loader, epoch_iterator
    from ffcv.memory_allocator import MemoryAllocator
    from ffcv.writer import MIN_PAGE_SIZE, DatasetWriter

epoch_iterator.IS_CUDA = False  # we decode on the host; its streams would open GPU 0 on every rank

MAX_SIZE = 1024
MAX_SAMPLE_BYTES = MIN_PAGE_SIZE
LARGEST_RAW_SIZE = 128  # JPEG's 8-pixel blocks would blur the objects of a smaller picture
JPEG_QUALITY = 90
_BATCHES_A_PASS = 4096  # FFCV lists all the batches of a pass before it starts


class Extent(NamedTuple):
    """Where a sample's bytes lie. FFCV answers a damaged JPEG with another sample's pixels."""

    start: int
    length: int
    crc: int


def encode(picture: Image.Image) -> bytes:
    """A square RGB picture as the bytes that `pixel_writer` takes."""
    if picture.width <= LARGEST_RAW_SIZE:
        return picture.tobytes()
    jpeg = io.BytesIO()
    picture.save(jpeg, "JPEG", quality=JPEG_QUALITY, comment=b"")
    return jpeg.getvalue()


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

    This drives FFCV's writer in the calling process: its own worker pool hangs on any
    exception, cannot skip a sample, and lays the file out differently every time.
    """
    writer = DatasetWriter(str(path), {name: field}, page_size=MIN_PAGE_SIZE)
    writer.num_samples = max(at_most, 1)
    writer.prepare()
    allocator = MemoryAllocator(str(path), writer.data_region_start, writer.page_size)

    def append(encoded: bytes) -> Extent:
        sample = len(allocator.allocations)
        allocator.set_current_sample(sample)
        start, space = allocator.malloc(len(encoded))
        space[:] = np.frombuffer(encoded, np.uint8)
        np.frombuffer(writer.metadata_sm.buf, writer.metadata_type)[sample] = (entry(start),)
        return Extent(int(start), len(encoded), zlib.crc32(encoded))

    try:
        with allocator:
            yield append
        writer.header["num_samples"] = len(allocator.allocations)
        writer.finalize(allocator.allocations)
    finally:
        writer.metadata_sm.close()
        writer.metadata_sm.unlink()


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
        with _keeping_torch_threads():
            self._loader = Loader(
                str(path),
                batch,
                num_workers=min(threads, numba.config.NUMBA_NUM_THREADS),  # more raises
                os_cache=True,
                seed=0,
                indices=[0],  # the order comes from `batches`
                pipelines=pipeline,
            )
        # Hundreds of bytes a sample, in Python objects that only `os_cache=False` reads.
        for index in ("ptr_to_size", "sample_to_pages", "page_to_samples"):
            getattr(self._loader.memory_manager, index).clear()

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
