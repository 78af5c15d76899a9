"""What `uvlp.load` returns: a trained model that points, answers, embeds and explains."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

import uvlp_kernels
from uvlp import folders
from uvlp.data.readers.pictures import square
from uvlp.data.records import WHOLE_PICTURE, Record, best_first
from uvlp.errors import UserError
from uvlp.hardware import default_device
from uvlp.model.grounding import Grounding, Picture, open_picture
from uvlp.model.saving import load_model
from uvlp.runs import WEIGHTS, refuse_untrained
from uvlp.tasks.pairs import Seen, text_outputs
from uvlp.tasks.region_files import RegionFile
from uvlp.tasks.registry import TASKS
from uvlp.tasks.task import Prediction, Task

TOKENS_A_PASS = {"cpu": 1 << 11, "cuda": 1 << 16}  # patches included; a CPU's stay in its cache
IMAGES_A_PASS = 8
_USUAL_TOKENS = 16


@dataclass(frozen=True)
class Features:
    """The fusion encoder's outputs."""

    tokens: np.ndarray  # [tokens, D], from [CLS] to [SEP]
    patches: np.ndarray | None  # [rows, columns, D]; for a region model [regions, D]

    @property
    def pooled(self) -> np.ndarray:
        return self.tokens[0]


class Trained:
    def __init__(
        self, folder: Path, device: str | None = None, regions: Path | None = None
    ) -> None:
        self.folder, self._regions_file = folder, regions
        self.fingerprint = folders.read_manifest(folder, "export", "checkpoint").fingerprint(
            WEIGHTS
        )
        self.device = torch.device(device or default_device())
        with torch.random.fork_rng(devices=[]):  # building draws weights, which are then replaced
            self.model = load_model(folder).to(self.device).eval()
        uses_kernels = self.model.patches and self.model.vision.is_swin
        if uses_kernels and uvlp_kernels.mismatches(self.device, torch.float32):
            uvlp_kernels.use_reference(True)

    def task(self, name: str | None = None) -> Task:
        """That task, or the model's own, if the model has a trained head for it."""
        name = name or self.model.fitted.task or "refcoco"
        refuse_untrained(self.folder, self.model.fitted, self.model.parts, name)
        return TASKS[name](self.model.fitted.labels)

    def _checked(self, text: str) -> str:
        count = len(self.model.vocabulary.sentence(text))
        if not text.strip():
            raise UserError("the text is empty; give a question or a phrase")
        if count > (limit := self.model.bert_config.max_position_embeddings):
            raise UserError(f"the text has {count:,} tokens; shorten it to {limit}")
        return text

    @cached_property
    def _records(self) -> RegionFile:
        if not self._regions_file:
            raise UserError(
                f"{self.folder} reads region features; give the pictures' file from "
                "`uvlp detect --features` as regions"
            )
        return RegionFile(self._regions_file, self.model.fitted.extractor)

    def _regions(self, image: Picture) -> tuple[np.ndarray, Record]:
        record = self._records[str(image)]
        fitted = self.model.fitted
        objects = best_first(record.objects)[: fitted.most_regions]
        features = np.zeros((fitted.most_regions, fitted.region_width), np.float16)
        for row, item in enumerate(objects):
            features[row] = np.frombuffer(item.feature, np.float16)
        return features, record._replace(objects=objects)

    def _pixels(self, image: Picture) -> tuple[np.ndarray, Record]:
        picture, size = open_picture(image, side := self.model.vision.size)
        return np.asarray(square(picture, WHOLE_PICTURE, side)), Record("", *size, [])

    def _see(self, images: Sequence[Picture]) -> Seen:
        if not {"vision", "regions"} & set(self.model.parts):
            raise UserError(f"{self.folder} was trained on text alone, and cannot see")
        read = self._pixels if self.model.patches else self._regions
        payloads, records = zip(*map(read, images), strict=True)
        return Seen(self.model, torch.from_numpy(np.stack(payloads)), records)

    def _passes(self, pairs: Sequence[Any], pictures: int = 1) -> Iterator[Sequence[Any]]:
        rows = (self.model.patches or 2 * self.model.fitted.most_regions) + _USUAL_TOKENS
        count = max(1, TOKENS_A_PASS.get(self.device.type, 1 << 13) // (rows * pictures))
        return (pairs[start : start + count] for start in range(0, len(pairs), count))

    def answers(self, name: str | None, seen: Seen, pairs: Sequence[Any]) -> list[Prediction]:
        """For pairs of an example's place in `seen` and its text."""
        task, answers = self.task(name), []
        for some in self._passes(pairs, task.pictures):
            each = [(task.pictures * n + k, text) for n, text in some for k in range(task.pictures)]
            sizes = [seen.sizes[image] for image, _ in each]
            answers += task.predict(self.model, seen.outputs(each, task.read, quickly=True), sizes)
        return answers

    def predict(self, image: Picture | Sequence[Picture], text: str) -> Prediction:
        """The answer to the model's own task. NLVR2 takes two pictures."""
        return self.predict_many([(image, text)])[0]

    @torch.inference_mode()
    def predict_many(self, inputs: Sequence[tuple[Any, str]]) -> list[Prediction]:
        """A picture that several inputs share is encoded once."""
        task, units = self.task(), dict[Any, tuple[Any, list[int]]]()
        for number, (given, text) in enumerate(inputs):
            images = given if isinstance(given, list | tuple) else [given]
            if len(images) != task.pictures:
                raise UserError(f"{task.name} takes {task.pictures} pictures, not {len(images)}")
            self._checked(text)
            key = tuple(id(own) if isinstance(own, Image.Image) else str(own) for own in images)
            units.setdefault(key, (images, []))[1].append(number)
        answers: dict[int, Prediction] = {}
        listed = list(units.values())
        for start in range(0, len(listed), IMAGES_A_PASS):
            some = listed[start : start + IMAGES_A_PASS]
            seen = self._see([image for images, _ in some for image in images])
            pairs = {n: (row, inputs[n][1]) for row, (_, own) in enumerate(some) for n in own}
            answers |= dict(zip(pairs, self.answers(None, seen, [*pairs.values()]), strict=True))
        return [answers[number] for number in range(len(inputs))]

    def ground(self, image: Picture, text: str) -> Grounding:
        return self.ground_many(image, [text])[0]

    @torch.inference_mode()
    def ground_many(self, image: Picture, texts: Sequence[str]) -> list[Grounding]:
        """An answer for each text, from one encoding of the picture."""
        self.task("refcoco")
        model, pairs = self.model, [(0, self._checked(text)) for text in texts]
        seen, answers = self._see([image]), []
        for some in self._passes(pairs):
            logits = model.patch_logits(seen.outputs(some, None)).view(-1, *model.vision.grid)
            answers += [Grounding(grid, seen.sizes[0]) for grid in logits.float().cpu().numpy()]
        return answers

    def _alone(self, image: Picture) -> Seen:
        return self._see([image] * self.model.fitted.pictures)  # as the left one of a pair

    @torch.inference_mode()
    def embed(self, image: Picture | None = None, text: str = "") -> Features:
        """The features of a picture, a text, or both together."""
        if image is None or text:
            self._checked(text)
        if image is None:
            return Features(text_outputs(self.model, text).cpu().numpy(), None)
        seen, count = self._alone(image), len(self.model.vocabulary.sentence(text))
        tokens = seen.outputs([(0, text)], range(count)).cpu()
        patches = seen.outputs([(0, text)], None).cpu()
        grid = self.model.vision.grid if self.model.patches else (-1,)
        return Features(tokens.numpy(), patches.unflatten(0, grid).numpy())

    @torch.inference_mode()
    def explain(self, image: Picture, text: str) -> list[tuple[str, np.ndarray]]:
        """Each word with its attention to the patches [rows, columns], over heads and layers."""
        model, weights = self.model, []
        if not model.patches:
            raise UserError(f"{self.folder} sees no patches, so there are none to show")
        seen = self._alone(image)
        hooks = [
            layer.register_forward_pre_hook(
                lambda layer, inputs: weights.append(layer.attention_weights(inputs[0]).mean(0))
            )
            for layer in model.bert.encoder.layer
        ]
        try:
            seen.outputs([(0, self._checked(text))], None)
        finally:
            for hook in hooks:
                hook.remove()
        attention = torch.stack(weights).mean(0)[1:, -model.patches :].cpu()  # from after [CLS]
        encoding: Any = model.vocabulary.tokenizer.encode(text, add_special_tokens=False)
        return [
            (
                text[slice(*encoding.word_to_chars(word))],
                attention[slice(*encoding.word_to_tokens(word))]
                .mean(0)
                .view(model.vision.grid)
                .numpy(),
            )
            for word in dict.fromkeys(encoding.word_ids)
        ]
