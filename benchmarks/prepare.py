"""How `prepare images` fares: beside FFCV's own writer, at ten times the input, and at scale."""

import argparse
import io
import json
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import torch
from PIL import Image

from uvlp import folders
from uvlp.data import beton
from uvlp.data.made_up import COLOURS, TAGS
from uvlp.data.preparation import prepare_images
from uvlp.data.store import PIXELS, Store
from uvlp.data.table import table_writer

SIZE, BOXES = 384, 10
PHOTOS = {  # name: (sizes, pictures)
    "web": ([(640, 480), (800, 600), (1024, 768)], 1500),
    "12_megapixels": ([(4000, 3000)], 96),
}
ROUNDS = 2
TINY, PAPER_IMAGES, PAPER_BOXES, TENFOLD_FROM = 16, 3_000_000, 36, 10_000


def _jpeg(size: tuple[int, int]) -> bytes:
    """Blurred noise with some grain: about two bits a pixel, as a photo takes."""
    rng, (width, height) = np.random.default_rng(0), size
    coarse = rng.integers(256, size=(height // 24 + 1, width // 24 + 1, 3), dtype=np.uint8)
    smooth = np.asarray(Image.fromarray(coarse).resize(size), np.int16)
    grainy = smooth + rng.integers(-8, 8, (height, width, 1), dtype=np.int16)
    file = io.BytesIO()
    Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=85)
    return file.getvalue()


def _objects(rng: Random, width: int, height: int, count: int) -> list[dict[str, Any]]:
    objects = []
    for _ in range(count):
        left, top = rng.uniform(0, 0.8), rng.uniform(0, 0.8)
        right, bottom = rng.uniform(left + 0.1, 1), rng.uniform(top + 0.1, 1)
        box = [left * width, top * height, right * width, bottom * height]
        objects.append({"tag": rng.choice(TAGS), "box": box, "score": rng.uniform(0.3, 1)})
    return objects


def _write_input(folder: Path, sizes: list[tuple[int, int]], count: int) -> list[Path]:
    rng, jpegs, files = Random(0), [_jpeg(size) for size in sizes], []
    (folder / "pictures").mkdir(parents=True)
    with (folder / "boxes.jsonl").open("w") as boxes:
        for number in range(count):
            files.append(folder / f"pictures/{number // 1000}/{number}.jpg")
            files[-1].parent.mkdir(exist_ok=True)
            files[-1].write_bytes(jpegs[number % len(sizes)])
            width, height = sizes[number % len(sizes)]
            line = {"image": files[-1].name, "width": width, "height": height}
            print(json.dumps(line | {"objects": _objects(rng, width, height, BOXES)}), file=boxes)
    return files


def _prepare(folder: Path, size: int = SIZE) -> None:
    prepare_images([folder / "pictures"], folder / "boxes.jsonl", folder / "store", size)


class _Resized:
    def __init__(self, files: list[Path]) -> None:
        self.files = files

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, number: int) -> tuple[Image.Image]:
        return (Image.open(self.files[number]).convert("RGB").resize((SIZE, SIZE)),)


def _ffcv(folder: Path, files: list[Path]) -> None:
    """Pixels alone: it reads no boxes, and neither checksums nor syncs what it wrote."""
    field = beton.RGBImageField("jpg", jpeg_quality=beton.JPEG_QUALITY)
    cores = len(os.sched_getaffinity(0))
    writer = beton.DatasetWriter(str(folder / "plain.beton"), {"image": field}, num_workers=cores)
    with redirect_stderr(io.StringIO()):
        writer.from_indexed_dataset(_Resized(files), chunksize=4)  # so that no core ends idle


def _seconds(function: Callable[..., None], *arguments: Any) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def speed(scratch: Path, share: float) -> dict[str, Any]:
    """Pictures a second. Both sides have run once before, so that neither pays for imports."""
    files = _write_input(scratch / "warm", [(640, 480)], 8)
    _prepare(scratch / "warm")
    _ffcv(scratch / "warm", files)
    results: dict[str, Any] = {"cores": len(os.sched_getaffinity(0))}
    for name, (sizes, count) in PHOTOS.items():
        folder = scratch / name
        files = _write_input(folder, sizes, round(count * share))
        rounds = [
            (_seconds(_prepare, folder), _seconds(_ffcv, folder, files)) for _ in range(ROUNDS)
        ]
        ours, theirs = (len(files) / min(times) for times in zip(*rounds, strict=True))
        results[name] = {
            "uvlp": round(ours, 1),
            "ffcv_pil": round(theirs, 1),
            "ratio": round(ours / theirs, 2),
        }
    return results


def _measured(function: Callable[..., None], *arguments: Any) -> dict[str, float]:
    def megabytes(field: str) -> int:  # getrusage's peak would be the parent's
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) >> 10

    import torchvision.ops  # noqa: F401  # the one import that would come late

    before, start = megabytes("VmRSS"), time.process_time()
    seconds = _seconds(function, *arguments)
    return {
        "seconds": round(seconds, 1),
        "cpu_seconds": round(time.process_time() - start, 1),
        "imports_mb": before,
        "peak_mb": megabytes("VmHWM"),
    }


def _in_a_fresh_process(function: Callable[..., None], *arguments: Any) -> dict[str, float]:
    start = time.perf_counter()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        measures = pool.submit(_measured, function, *arguments).result()
        return measures | {"seconds_with_start_up": round(time.perf_counter() - start, 1)}


def tenfold(scratch: Path, share: float) -> dict[str, Any]:
    results = {}
    for count in (round(TENFOLD_FROM * share), 10 * round(TENFOLD_FROM * share)):
        _write_input(scratch / str(count), [(2 * TINY, 2 * TINY)], count)
        results[str(count)] = _in_a_fresh_process(_prepare, scratch / str(count), TINY)
    return results


def _open(folder: Path) -> None:
    store = Store(folder)
    ids = np.random.default_rng(0).permutation(len(store))[:64]
    pixels = next(store.loader(len(ids)).batches([ids]))
    assert len(pixels) == len([store[sample] for sample in ids])


def scale(scratch: Path, share: float) -> dict[str, Any]:
    """Opens a store of the paper's size. It is written row by row, with the same boxes in each."""
    count, encoded = round(PAPER_IMAGES * share), beton.encode(Image.new("RGB", (TINY, TINY)))
    objects = [
        [item["tag"], [round(edge, 6) for edge in item["box"]], 0, COLOURS[0]]
        for item in _objects(Random(0), 1, 1, PAPER_BOXES)
    ]
    rest = json.dumps({"size": [640, 480], "objects": objects}, separators=(",", ":")).encode()
    with (
        beton.pixel_writer(scratch / PIXELS, TINY, count) as append_pixels,
        table_writer(scratch, "annotations") as append_row,
    ):
        for number in range(count):
            start = b'{"image":"%d.jpg","pixels":[%d,%d,%d],' % (number, *append_pixels(encoded))
            append_row(start + rest[1:])
    folders.seal(scratch, "store", {"size": TINY, "fit": "whole"})
    gigabytes = round(sum(file.stat().st_size for file in scratch.iterdir()) / 1e9, 1)
    return {"images": count, "gigabytes": gigabytes, **_in_a_fresh_process(_open, scratch)}


def main() -> None:
    modes = {mode.__name__: mode for mode in (speed, tenfold, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", nargs="?", choices=modes, default="speed")
    parser.add_argument("--share", type=float, default=1.0, help="of the usual number of pictures")
    given = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(modes[given.mode](Path(scratch), given.share)))


if __name__ == "__main__":
    main()
