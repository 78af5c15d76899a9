"""Finished samples for a second of one core, at 384 px, beside two DataLoaders that only decode."""

import argparse
import json
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from uvlp.config import load_recipe
from uvlp.data.corpus import prepare_text
from uvlp.data.made_up import made_up_data
from uvlp.data.preparation import prepare_images
from uvlp.data.stream import Plan, Stream
from uvlp.model.building import new_model
from uvlp.objectives.sources import PretrainingData

SIZE, MICRO_BATCH, BATCHES = 384, 32, 64


class _Files(Dataset[torch.Tensor]):
    def __init__(self, files: list[Path]) -> None:
        self.files = files

    def __getitem__(self, number: int) -> torch.Tensor:
        picture = Image.open(self.files[number % len(self.files)]).convert("RGB")
        return torch.from_numpy(np.array(picture.resize((SIZE, SIZE))))


def _rate(batches: Iterable[Any], skipped: int) -> float:
    """By the CPU time of all threads, once the first batches have paid for compiling."""
    batches = iter(batches)
    for _ in range(skipped):
        next(batches)
    start = time.process_time()
    for _ in batches:
        pass
    return round((BATCHES - 1) * MICRO_BATCH / (time.process_time() - start))


def measure(scratch: Path, sources: list[Path] | None) -> dict[str, float]:
    torch.set_num_threads(1)
    pictures, images, text = scratch / "pictures", scratch / "images", scratch / "text"
    if sources:
        pictures, boxes, sentences = sources
        prepare_images([pictures], boxes, images, SIZE)
        prepare_text([sentences], text)
    else:
        made_up_data(scratch, SIZE)
    sizes = {"batch": BATCHES * MICRO_BATCH, "micro_batch": MICRO_BATCH}
    recipe = load_recipe("tiny").changed({"train": sizes, "data": {"expressions": 1}})
    recipe = recipe.changed({"model": {"image_size": 96, "vision_window": 6}})  # 144 patches
    data = PretrainingData(recipe, images, text)
    job = data.job(
        new_model(recipe.model, data.parts, data.new_vocabulary, fitted=data.fitted),
        torch.device("cpu"),
    )
    assert data.store
    stream = Stream(job, data.store.loader(MICRO_BATCH), torch.device("cpu"))
    rates = {
        "uvlp": _rate(stream.micro_batches(Plan.of(recipe.train, data.orders, 0, 1).training(1)), 2)
    }

    originals = sorted(pictures.glob("*.jpg"))[:512]
    resized = [scratch / file.name for file in originals]
    for original, copy in zip(originals, resized, strict=True):
        Image.open(original).convert("RGB").resize((SIZE, SIZE)).save(copy, quality=90)
    for name, files in (("pil", originals), ("pil_pre_resized", resized)):
        loader = DataLoader(_Files(files), MICRO_BATCH, sampler=range(BATCHES * MICRO_BATCH))
        rates[name] = _rate(loader, 1)
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, nargs=3, metavar=("PICTURES", "BOXES", "TEXT"))
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(measure(Path(scratch), parser.parse_args().data)))


if __name__ == "__main__":
    main()
