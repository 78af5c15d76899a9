"""Fine-tuning as a job for the loop, and the mask-and-predict stage that may come before it."""

from collections.abc import Sequence
from random import Random
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import nn

from uvlp.config import Recipe
from uvlp.data.masking import mask_sentence
from uvlp.data.order import Order
from uvlp.data.sequences import Sequences, Sight, pack, sight_of
from uvlp.data.store import Store
from uvlp.data.stream import MicroBatch, Modality, Turn
from uvlp.data.tokens import VOCABULARY_SENTENCES, Vocabulary, new_vocabulary
from uvlp.errors import UserError
from uvlp.model.network import Model, Part, visual_part
from uvlp.objectives.objective import Score, word_score
from uvlp.tasks.examples import WHOLE_FILE, Example
from uvlp.tasks.files import TaskFiles
from uvlp.tasks.pairs import pair_text, regions_of
from uvlp.tasks.registry import TASKS
from uvlp.tasks.task import Sample


class _Inputs(NamedTuple):
    passes: dict[str, Sequences[Any]]
    sight: Sight[Any]
    targets: Any


class TaskData:
    """With `adapting`, the job is to predict masked words of the task's own pairs."""

    def __init__(self, recipe: Recipe, name: str, files: TaskFiles, adapting: bool = False) -> None:
        kind, settings = TASKS[name], recipe.model
        if kind.head == "patch_head" and settings.visual == "regions":
            raise UserError(f"{name} marks patches, which a model of region features has none of")
        store = files.open(name, settings)
        self.store: Store | None = store
        self.recipe, self.adapting = recipe, adapting
        split = store.named(store.first_of(WHOLE_FILE) or "train")
        if unlabelled := store.splits[split]["unlabelled"]:
            raise UserError(
                f"{unlabelled:,} examples of {split} have no answer; add or remove them"
            )
        self.training = store.examples(split)
        held = store.first_of("val", "dev")
        is_scorable = held and store.is_usable(held) and not store.splits[held]["unlabelled"]
        self.validation: Sequence[Example] = store.examples(held) if held and is_scorable else ()
        self.held_out = min(len(self.validation), recipe.data.held_out)

        labels = store.facts["labels"][: None if kind.classes else recipe.task.answers]
        self.task = kind(labels, recipe)
        self.pictures_a_sample = kind.pictures if adapting else self.task.pictures_a_sample
        self.orders: dict[Modality, Order] = {
            "image": Order(name, len(self.training), 0, recipe.train.seed)
        }
        self.units = {"image": "examples"}
        self.fingerprints: dict[str, str | None] = {"--data": store.fingerprint, "TASK": name}
        self.parts: set[Part] = {visual_part(settings), "word_head" if adapting else kind.head}
        if settings.visual == "regions":
            self.parts.add("tags")
        self.fitted = store.fitted()
        if not adapting:
            self.fitted.task, self.fitted.labels = name, labels
            self.fitted.pictures, self.fitted.trained_on = (
                kind.pictures,
                store.fingerprint_of(split),
            )

    def new_vocabulary(self) -> Vocabulary:
        assert self.store
        stride = -(-len(self.training) // VOCABULARY_SENTENCES)
        examples = [self.training[n] for n in range(0, len(self.training), stride)]
        images = {example.images[0] for example in examples} if self.fitted.extractor else ()
        objects = (item for image in sorted(images) for item in self.store[image].objects)
        tags = (word for item in objects for word in (item.tag, *item.attributes))
        return new_vocabulary(tags, (e.text for e in examples), self.recipe.model.vocabulary)

    def job(self, model: Model, device: torch.device | None = None) -> "Finetuning":
        return Finetuning(model, self)


class Finetuning(nn.Module):
    def __init__(self, model: Model, data: TaskData) -> None:
        super().__init__()
        self.model, self.data, self.task = model, data, data.task
        self._loss = "mlm" if data.adapting else data.task.name
        self.losses, self._order = {self._loss: 1.0}, data.orders["image"]

    def _samples(self, positions: np.ndarray) -> list[tuple[Example, Sample]]:
        data, samples = self.data, []
        numbers = self._order.ids(np.maximum(positions, 0)).tolist()
        for position, number in zip(positions.tolist(), numbers, strict=True):
            source = data.training if position >= 0 else data.validation
            if position < 0:  # spread over the split, as neighbours share their pictures
                number = (-1 - position) % data.held_out * len(source) // data.held_out
            example, rng = source[number], self._order.rng(position, "sample")
            samples.append(
                (
                    example,
                    Sample.of(example) if data.adapting else self.task.sample(example, source, rng),
                )
            )
        return samples

    def payload_ids(self, positions: np.ndarray) -> np.ndarray:
        return np.array([n for _, sample in self._samples(positions) for n in sample.images])

    def describe(self, turn: Turn) -> str:
        return f"the examples {', '.join(str(e.id) for e, _ in self._samples(turn.positions))}"

    def _tokens(self, text: str, rng: Random) -> tuple[Sequence[int], Any, list[int]]:
        """Ids, the places to read, and the masked pieces."""
        vocabulary = self.model.vocabulary
        if not self.data.adapting:
            return vocabulary.sentence(text), self.task.read, []
        return mask_sentence(text, self.data.recipe, vocabulary, rng)

    def draw(self, turn: Turn) -> MicroBatch:
        data, model, samples = self.data, self.model, self._samples(turn.positions)
        assert data.store
        ids = np.array([n for _, sample in samples for n in sample.images])
        regions = [regions_of(data.store[n], model) for n in ids]
        sight, rows = sight_of(ids, regions, model.patches)
        texts, joined, targets = [], [], []
        # The last turns of a validation may reach past its end.
        counted = int((turn.positions >= -data.held_out).sum())
        for number, (example, sample) in enumerate(samples[: counted or 1]):
            rng = self._order.rng(turn.positions[number], "mask")
            for place, text in sample.pairs:
                image = number * data.pictures_a_sample + place
                tokens, read, masked = self._tokens(text, rng)
                texts.append(pair_text(model, tokens, regions[image], read))
                joined.append(rows[image])
                targets += masked
            targets += [] if data.adapting else [self.task.target(example)]
        inputs = _Inputs({"fusion": pack(texts, joined)}, sight, np.array(targets))
        return MicroBatch(inputs, {self._loss: len(targets) if counted else 0})

    def forward(self, batch: MicroBatch) -> dict[str, Score]:
        assert batch.payload is not None
        passes, sight, targets = batch.inputs
        outputs = self.model(passes["fusion"], self.model.look(batch.payload, sight))
        score = (word_score if self.data.adapting else self.task.score)(
            self.model, outputs, targets
        )
        return {self._loss: score if batch.counts[self._loss] else Score(score.loss * 0)}

    def pictures(self, first: dict[str, tuple[MicroBatch, Score]]) -> dict[str, Image.Image]:
        return {}
