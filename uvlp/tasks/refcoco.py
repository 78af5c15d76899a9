"""RefCOCO, which the paper does not try: REM itself, on expressions that people wrote."""

import pickle
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
import torch
from pydantic import FiniteFloat, model_validator
from torch import Tensor
from torchvision.ops import box_iou

from uvlp.errors import UserError
from uvlp.model.grounding import Grounding
from uvlp.model.network import Model
from uvlp.objectives.objective import Score
from uvlp.objectives.rem import rem_score
from uvlp.tasks.examples import Example, Line, Splits, Words, files_below, published
from uvlp.tasks.task import Metrics, Prediction, Task

_REFS = re.compile(r"refs\((\w+)\)\.p")


class _Line(Line):
    image: Words
    text: Words
    box: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat] | None = None

    @model_validator(mode="after")
    def _has_corners(self) -> Self:
        if self.box and (self.box[2] <= self.box[0] or self.box[3] <= self.box[1]):
            raise ValueError("the box ends before it starts; give x0, y0, x1, y1, not a size")
        return self

    def example(self, number: int) -> Example:
        return Example(self.own_id(number), (self.image,), self.text, box=self.box)


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it names the class {module}.{name}, which could run code")


def _published(path: Path) -> Splits:
    with published(path.with_name("instances.json"), "RefCOCO's instances") as content:
        images = {image["id"]: image for image in content["images"]}
        boxes = {item["id"]: item["bbox"] for item in content["annotations"]}
    splits: Splits = defaultdict(list)
    try:
        with path.open("rb") as file:
            for ref in _PlainData(file, encoding="latin1").load():
                image, (x, y, width, height) = images[ref["image_id"]], boxes[ref["ann_id"]]
                splits[ref["split"]] += [
                    Example(
                        sentence["sent_id"],
                        (image["file_name"],),
                        sentence["raw"],
                        box=(x, y, x + width, y + height),
                        drawn_on=(image["width"], image["height"]),
                    )
                    for sentence in ref["sentences"]
                ]
    except (pickle.UnpicklingError, EOFError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is not RefCOCO's list ({error}); fetch it again") from None
    return dict(splits)


class Refcoco(Task):
    name, line, expected = "refcoco", _Line, "refs(unc).p and instances.json"
    head, read = "patch_head", None

    @classmethod
    def splits(cls, folder: Path) -> Splits:
        # Google's splits share pictures between training and testing, so any other is preferred.
        paths = files_below(folder, _REFS.fullmatch)
        paths = [path for path in paths if "google" not in path.name] or paths
        if len(paths) > 1:
            raise UserError(
                f"{paths[0]} and {paths[1]} are two data sets; give one's folder as --data, "
                "and the pictures' as --images"
            )
        return _published(paths[0]) if paths else super().splits(folder)

    @classmethod
    def is_labelled(cls, example: Example) -> bool:
        return example.box is not None

    def target(self, example: Example) -> Any:
        return example.box

    def score(self, model: Model, outputs: Tensor, targets: Tensor) -> Score:
        return rem_score(model, outputs, targets, self.recipe.objectives)

    def predict(self, model: Model, outputs: Tensor, sizes: Sequence[Any]) -> list[Prediction]:
        grids = model.patch_logits(outputs).view(-1, *model.vision.grid).float().cpu().numpy()
        return [
            {"point": answer.point, "box": answer.box, "score": answer.score, "size": answer.size}
            for answer in map(Grounding, grids, sizes)
        ]

    def metrics(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> Metrics:
        hits, overlaps = [], []
        for example, prediction in zip(examples, predictions, strict=True):
            assert example.box
            x0, y0, x1, y1 = true = np.multiply(example.box, 2 * [*prediction["size"]]).tolist()
            x, y = prediction["point"]
            hits.append(x0 <= x <= x1 and y0 <= y <= y1)
            boxes = torch.tensor([true, prediction["box"]], dtype=torch.float64)
            overlaps.append(box_iou(boxes[:1], boxes[1:]).item())
        return {
            "score": float(np.mean(hits)),
            "pointing": float(np.mean(hits)),
            "mean_iou": float(np.mean(overlaps)),
            "iou_over_half": float(np.mean(np.greater_equal(overlaps, 0.5))),
        }
