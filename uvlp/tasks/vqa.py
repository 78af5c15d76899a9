"""VQA v2: choose among the commonest answers, each taught with the credit that it would earn."""

import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from uvlp.data.order import derived_seed
from uvlp.errors import UserError
from uvlp.model.network import Model
from uvlp.objectives.objective import Score
from uvlp.tasks import vqa_rule
from uvlp.tasks.examples import Example, Line, Splits, Words, either, files_below, published
from uvlp.tasks.task import Metrics, Prediction, Task

HELD_OUT_QUESTIONS = 1000
MOST_LABELS = 30_000
_normalised = lru_cache(1 << 16)(vqa_rule.normalised)


class _Line(Line):
    image: Words
    text: Words = either("text", "question")
    answers: list[str] | str = either("answers", "answer", default=[])
    answer_type: str = ""

    def example(self, number: int) -> Example:
        answers = (self.answers,) if isinstance(self.answers, str) else tuple(self.answers)
        commonest = max(answers, key=answers.count, default=None)
        own = (self.own_id(number), (self.image,), self.text)
        return Example(*own, commonest, answers, self.answer_type)


def _named(folder: Path, ending: str) -> list[Path]:
    return files_below(folder, lambda name: name.lower().removesuffix(".gz").endswith(ending))


def _published(folder: Path) -> Splits:
    """By their `data_subtype`, such as train2014."""
    answers: dict[tuple[str, int], tuple[str, tuple[str, ...], str]] = {}
    for path in _named(folder, "annotations.json"):
        with published(path, "VQA's annotations") as content:
            for item in content["annotations"]:
                given = tuple(sys.intern(person["answer"]) for person in item["answers"])
                label = item.get("multiple_choice_answer") or max(given, key=given.count)
                own = (label, given, item.get("answer_type", ""))
                answers[content["data_subtype"], item["question_id"]] = own
    splits: Splits = {}
    for path in _named(folder, "questions.json"):
        with published(path, "VQA's questions") as content:
            subtype = content["data_subtype"]
            if subtype in splits:
                raise UserError(f"{path} is a second file of {subtype}'s questions; move one away")
            splits[subtype] = [
                Example(
                    item["question_id"],
                    (f"COCO_{subtype.replace('-dev', '')}_{int(item['image_id']):012d}",),
                    item["question"],
                    *answers.get((subtype, item["question_id"]), ()),
                )
                for item in content["questions"]
            ]
    return {subtype.rstrip("0123456789"): examples for subtype, examples in splits.items()}


def _held_out_images(validation: list[Example]) -> set[Any]:
    """Whole images, so that none that is scored has been trained on."""
    counts, images, room = Counter(e.images for e in validation), set(), HELD_OUT_QUESTIONS
    for image in sorted(counts, key=derived_seed):
        if counts[image] <= room:
            images.add(image)
            room -= counts[image]
    return images


class Vqa(Task):
    name, line, expected = "vqa", _Line, "v2_*_questions.json and v2_*_annotations.json"

    @classmethod
    def splits(cls, folder: Path) -> Splits:
        splits = _published(folder)
        if "train" in splits and "val" in splits:  # the paper trains on both
            held_out = _held_out_images(splits["val"])
            splits["train"] += [e for e in splits["val"] if e.images not in held_out]
            splits["val"] = [e for e in splits["val"] if e.images in held_out]
        return splits or super().splits(folder)

    @classmethod
    def ranked_labels(cls, training: list[Example]) -> list[str]:
        """Each in its commonest spelling, which alone scores where all ten people agree."""
        counts, spellings = Counter[str](), dict[str, str]()
        for label, count in Counter(e.label for e in training if e.label is not None).most_common():
            counts[spellings.setdefault(_normalised(label), label)] += count
        return [answer for answer, _ in counts.most_common(MOST_LABELS)]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {_normalised(answer): place for place, answer in enumerate(self.labels)}

    def target(self, example: Example) -> np.ndarray:
        credits = np.zeros(len(self.labels), np.float32)
        for answer, matches in Counter(map(_normalised, example.answers)).items():
            if answer in self._places:
                credits[self._places[answer]] = vqa_rule.credit(matches, len(example.answers))
        return credits

    def score(self, model: Model, outputs: Tensor, targets: Tensor) -> Score:
        logits = model.task_head(outputs)
        loss = F.binary_cross_entropy_with_logits(logits, targets.float(), reduction="sum")
        return Score(loss, targets.gather(1, logits.argmax(1, keepdim=True)).sum())

    def chances(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def metrics(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> Metrics:
        by_type = defaultdict(list)
        for example, prediction in zip(examples, predictions, strict=True):
            by_type[example.group].append(vqa_rule.accuracy(prediction["answer"], example.answers))
        overall = sum(map(sum, by_type.values())) / len(examples)
        types = {kind: float(np.mean(own)) for kind, own in sorted(by_type.items()) if kind}
        return {"score": overall, "accuracy": overall, "by_answer_type": types}

    def submitted(self, example: Example, prediction: Prediction) -> dict[str, Any]:
        return {"question_id": example.id, "answer": prediction["answer"]}
