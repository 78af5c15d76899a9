"""Image-text retrieval: score a pair, so that the true one stands above wrong ones."""

import re
import zlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from random import Random

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from uvlp.errors import UserError
from uvlp.model.network import Model
from uvlp.objectives.objective import Score
from uvlp.tasks.examples import Example, Line, Splits, Words, either, files_below, published
from uvlp.tasks.task import Metrics, Prediction, Sample, Task

RECALL_AT = (1, 5, 10)
_TRIES = 200
_KARPATHY = re.compile(r"dataset(_\w+)?\.json")
_COCO = re.compile(r"captions_(train|val)\d*\.json")


class _Line(Line):
    image: Words
    text: Words = either("text", "caption")

    def example(self, number: int) -> Example:
        return Example(self.own_id(number), (self.image,), self.text)


def _hash(caption: str) -> int:
    return zlib.crc32(" ".join(re.findall(r"\w+", caption.lower())).encode(errors="replace"))


def _only(paths: list[Path]) -> Path:
    if len(paths) > 1:
        raise UserError(f"{paths[0]} and {paths[1]} hold the same splits; give one as --data")
    return paths[0]


def _karpathy(path: Path) -> Splits:
    splits: Splits = defaultdict(list)
    with published(path, "one of Karpathy's splits") as content:
        for image in content["images"]:
            split, name = image["split"].replace("restval", "train"), image["filename"]
            splits[split] += [
                Example(f"{name}#{number}", (name,), sentence["raw"])
                for number, sentence in enumerate(image["sentences"])
            ]
    return dict(splits)


def _coco(path: Path) -> list[Example]:
    with published(path, "a COCO captions file") as content:
        names = {image["id"]: image["file_name"] for image in content["images"]}
        return [
            Example(item["id"], (names[item["image_id"]],), item["caption"].strip())
            for item in content["annotations"]
        ]


def recalls(best_images: np.ndarray, best_texts: np.ndarray, owners: np.ndarray) -> Metrics:
    """From each text's best images and each image's best texts, in order, and each text's image.

    An image is a hit if any of its captions is found.
    """
    hits = {
        "text_to_image": best_images == owners[:, None],
        "image_to_text": owners[best_texts] == np.arange(len(best_texts))[:, None],
    }
    figures = {
        way: {f"R@{k}": float(found[:, :k].any(1).mean()) for k in RECALL_AT}
        for way, found in hits.items()
    }
    return {"score": float(np.mean([[*own.values()] for own in figures.values()])), **figures}


class Retrieval(Task):
    name, line, expected = "retrieval", _Line, "dataset_flickr30k.json or captions_train*.json"
    classes = ("match",)

    @classmethod
    def splits(cls, folder: Path) -> Splits:
        if paths := files_below(folder, _KARPATHY.fullmatch):
            return _karpathy(_only(paths))
        by_split = defaultdict(list)
        for path in files_below(folder, _COCO.fullmatch):
            by_split[_COCO.sub(r"\1", path.name)].append(path)
        splits = {split: _coco(_only(paths)) for split, paths in by_split.items()}
        return splits or super().splits(folder)

    @classmethod
    def completed(cls, examples: list[Example]) -> list[Example]:
        captions = defaultdict(list)
        for example in examples:
            captions[example.images].append(_hash(example.text))
        return [e._replace(matches=tuple(captions[e.images])) for e in examples]

    @classmethod
    def is_labelled(cls, example: Example) -> bool:
        return True

    @property
    def pictures_a_sample(self) -> int:
        return 1 + self.recipe.task.negative_images

    def _wrong(self, example: Example, others: Sequence[Example], rng: Random) -> Example:
        """Neither its picture nor its caption goes with the example, even by a repeated caption."""
        for _ in range(_TRIES):
            other = others[rng.randrange(len(others))]
            if (
                _hash(other.text) not in example.matches
                and _hash(example.text) not in other.matches
            ):
                return other
        raise UserError(f"found no wrong pair for {example.text!r}; the captions must differ")

    def sample(self, example: Example, others: Sequence[Example], rng: Random) -> Sample:
        """The true pair comes first."""
        settings = self.recipe.task
        wrong = [self._wrong(example, others, rng) for _ in range(settings.negatives)]
        images = [own.images[0] for own in (example, *wrong[: settings.negative_images])]
        captions = [(0, other.text) for other in wrong[settings.negative_images :]]
        return Sample(images, [*((n, example.text) for n in range(len(images))), *captions])

    def target(self, example: Example) -> int:
        return 0

    def score(self, model: Model, outputs: Tensor, targets: Tensor) -> Score:
        logits = model.task_head(outputs).view(len(targets), -1)  # [samples, 1 + negatives]
        loss = F.cross_entropy(logits, targets, reduction="sum")
        return Score(loss, (logits[:, 0] > logits[:, 1:].amax(1)).sum())

    def predict(self, model: Model, outputs: Tensor, sizes: Sequence[object]) -> list[Prediction]:
        return [{"score": logit} for logit in model.task_head(outputs)[:, 0].tolist()]
