"""Pairs scored a second: uvlp encodes an image once, and METER's way encodes it for every pair."""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from random import Random

import torch
from PIL import Image

import uvlp
from benchmarks.shapes import SHAPES
from benchmarks.stock import Stock, Texts
from uvlp import folders
from uvlp.config import ModelSettings
from uvlp.data.made_up import NOUNS
from uvlp.data.tokens import new_vocabulary
from uvlp.model.building import new_model
from uvlp.model.saving import save_model
from uvlp.profiling.phases import device_time
from uvlp.runs import Fitted
from uvlp.training.devices import prepare_device


def _rate(score: Callable[[], object], pairs: int, device: torch.device) -> float:
    start = device_time(device)
    score()
    return round(pairs / (device_time(device) - start), 3)


def _export(shapes: str, scratch: Path) -> Path:
    own = SHAPES[shapes]
    own.flags(scratch / "bert")
    settings = ModelSettings(
        vision=own.vision,
        vision_width=own.width,
        vision_depths=own.depths,
        image_size=own.size,
        fusion=str(scratch / "bert"),
    )
    fitted = Fitted(task="retrieval", labels=["match"])
    model = new_model(
        settings, {"vision", "task_head"}, lambda: new_vocabulary([], [], 1), fitted=fitted
    )
    with folders.writing(scratch / "model", "export") as folder:
        save_model(model, dict(model.named_parameters()), folder)
        folders.seal(folder, "export", {"step": 0})
    return scratch / "model"


@torch.inference_mode()
def main() -> None:
    on_gpu = torch.cuda.is_available()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", choices=list(SHAPES))
    parser.add_argument("--captions", type=int, default=5000 if on_gpu else 100)
    parser.add_argument("--batch", type=int, default=64 if on_gpu else 4, help="METER's way")
    given = parser.parse_args()
    device, size, rng = (
        torch.device("cuda" if on_gpu else "cpu"),
        SHAPES[given.shapes].size,
        Random(0),
    )
    prepare_device(device)

    with tempfile.TemporaryDirectory() as scratch:
        ours = uvlp.load(_export(given.shapes, Path(scratch)))
    picture = Image.new("RGB", (size, size))
    pairs = [
        (picture, " ".join(rng.choices(NOUNS, k=max(2, round(rng.gauss(13, 6))))))
        for _ in range(given.captions)
    ]
    ours.predict_many(pairs[:4])
    rates = {"uvlp": _rate(lambda: ours.predict_many(pairs), len(pairs), device)}

    stock, texts = (
        Stock(SHAPES[given.shapes]).to(device).eval(),
        Texts("sentence", given.batch, device),
    )
    images = torch.randn(given.batch, 3, size, size, device=device)

    def every_pair() -> torch.Tensor:
        patches = stock.to_width(stock.swin.forward_features(images).flatten(1, 2))
        tokens = stock.lm.bert.embeddings(texts.ids)
        return stock.to_logit(stock.encode(tokens, texts.present, patches)[:, 0])

    rates["every_pair"] = max(_rate(every_pair, given.batch, device) for _ in range(3))
    print(json.dumps(rates | {"ratio": round(rates["uvlp"] / rates["every_pair"], 2)}))


if __name__ == "__main__":
    main()
