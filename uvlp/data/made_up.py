"""Meaningless data for timing: 36 tags an image, sentences of 13 words."""

import base64
import json
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image

from uvlp.data.corpus import prepare_text
from uvlp.data.preparation import prepare_images
from uvlp.data.records import Fit

TAGS_AN_IMAGE, WIDTH, HEIGHT = 36, 640, 480
REGION_WIDTH = 2048
NOUNS = "man woman dog cat car tree sky road table chair window door shirt hand wall".split()  # noqa: SIM905
TAGS = [*NOUNS, "street light", "tennis ball", "fire engine"]  # one in six has two pieces
COLOURS = ["white", "black", "red", "blue", "green", "brown"]


def _picture(number: int) -> Image.Image:
    """Blurred noise, which takes about as many JPEG bytes as a photo."""
    coarse = np.random.default_rng(number).integers(
        256, size=(HEIGHT // 14, WIDTH // 14, 3), dtype=np.uint8
    )
    return Image.fromarray(coarse).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)


def _object(rng: Random) -> dict[str, object]:
    left, top = rng.uniform(0, WIDTH - 80), rng.uniform(0, HEIGHT - 80)
    box = [left, top, rng.uniform(left + 60, WIDTH), rng.uniform(top + 60, HEIGHT)]
    return {"tag": rng.choice(TAGS), "box": box, "attributes": [rng.choice(COLOURS)]}


def made_up_data(
    folder: Path, size: int, fit: Fit = "whole", count: int = 128, with_features: bool = False
) -> tuple[Path, Path]:
    """A store and a corpus, the same in every process. The pictures stay in `folder`/pictures."""
    rng, lines = Random(0), []
    (folder / "pictures").mkdir()
    for number in range(count):
        _picture(number).save(folder / f"pictures/{number}.jpg", quality=90)
        objects = [_object(rng) for _ in range(TAGS_AN_IMAGE)]
        line = {"image": f"{number}.jpg", "width": WIDTH, "height": HEIGHT, "objects": objects}
        if with_features:
            line["extractor"] = "made-up"
            features = np.random.default_rng(number).random((TAGS_AN_IMAGE, REGION_WIDTH))
            for item, feature in zip(objects, features.astype("<f2"), strict=True):
                item["feature"] = base64.b64encode(feature.tobytes()).decode()
        lines.append(line)
    (folder / "boxes.jsonl").write_text("\n".join(map(json.dumps, lines)))
    lengths = (min(30, max(2, round(rng.gauss(13, 6)))) for _ in range(8 * count))
    (folder / "text.txt").write_text("\n".join(" ".join(rng.choices(NOUNS, k=n)) for n in lengths))
    prepare_images([folder / "pictures"], folder / "boxes.jsonl", folder / "images", size, fit)
    prepare_text([folder / "text.txt"], folder / "text")
    return folder / "images", folder / "text"
