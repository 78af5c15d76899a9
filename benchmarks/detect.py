"""`uvlp detect`'s labelling beside transformers' pipeline, in pictures a second after loading."""

import argparse
import json
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import torch
import transformers

from uvlp.data.readers.image_sources import ImageSources
from uvlp.detection.labeller import BATCH, Labeller, Work
from uvlp.detection.settings import Detection
from uvlp.training.devices import prepare_device


def _rate(label: Callable[[slice], object], count: int) -> float:
    label(slice(2))
    start = time.perf_counter()
    label(slice(None))
    return round(count / (time.perf_counter() - start), 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path)
    parser.add_argument("--count", type=int, default=16)
    parser.add_argument("--size", type=int, default=800)
    given = parser.parse_args()
    files = list(islice(ImageSources([given.pictures]), given.count))
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    settings, paths = Detection(size=given.size), [file.path for file in files]

    pipeline = transformers.pipeline("object-detection", settings.detector, device=device)
    size = {"shortest_edge": given.size, "longest_edge": given.size * 1333 // 800}
    pipeline.image_processor = type(pipeline.image_processor).from_pretrained(
        settings.detector, size=size
    )
    rates = {"pipeline": _rate(lambda some: pipeline(paths[some], threshold=0.8), len(files))}
    prepare_device(device)
    labeller = Labeller(settings, [], device, BATCH[device.type])
    rates["uvlp"] = _rate(lambda some: list(labeller.lines(map(Work, files[some]))), len(files))
    print(json.dumps(rates | {"ratio": round(rates["uvlp"] / rates["pipeline"], 2)}))


if __name__ == "__main__":
    main()
