"""Pre-training as a job for the loop: its samples, and a module from a micro-batch to loss sums."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from uvlp.config import Recipe
from uvlp.data.corpus import Corpus
from uvlp.data.expressions import CUE_WORDS
from uvlp.data.order import Order
from uvlp.data.records import WHOLE_PICTURE, Object, flipped
from uvlp.data.sequences import Sequences, Text, pack
from uvlp.data.store import Store
from uvlp.data.stream import MicroBatch, Modality, Turn
from uvlp.data.tokens import Vocabulary, new_vocabulary
from uvlp.errors import UserError
from uvlp.model.network import Model, Part
from uvlp.objectives.mlm import MaskedLanguageModelling
from uvlp.objectives.mtp import MaskedTagPrediction
from uvlp.objectives.objective import Objective, Score
from uvlp.objectives.rem import ReferringExpressionMatching

OBJECTIVES: tuple[type[Objective], ...] = (
    MaskedLanguageModelling,
    MaskedTagPrediction,
    ReferringExpressionMatching,
)
VOCABULARY_SENTENCES = 50_000
MIN_SHARE_WITH_EXPRESSION = 0.02
_FLAGS: dict[Modality, str] = {"text": "--text", "image": "--images"}
# Stands in, uncounted, where a micro-batch has nothing to predict: all ranks must run every head.
_FILLER: dict[Modality, Any] = {"text": "filler", "image": [Object("filler", WHOLE_PICTURE)]}


class Inputs(NamedTuple):
    sequences: Sequences[Any]
    targets: dict[str, Any]
    read_rows: dict[str, int]  # how many of the outputs are each objective's, in order
    first_sequence: dict[str, int]
    ids: Any  # [samples]
    flips: Any  # [images], bool


class PretrainingData:
    """The store and the corpus, each opened only if an objective uses it."""

    def __init__(self, recipe: Recipe, images: Path | None, text: Path | None) -> None:
        self.recipe = recipe
        self.kinds = [kind for kind in OBJECTIVES if getattr(recipe.objectives, kind.name)]
        self.parts: set[Part] = set().union(*(kind.parts for kind in self.kinds))
        self.samples: dict[Modality, Any] = {}
        for kind in self.kinds:
            flag, folder = _FLAGS[kind.modality], text if kind.modality == "text" else images
            if folder is None:
                raise UserError(
                    f"give {flag}, or switch {kind.name} off with --objectives.no-{kind.name}"
                )
            if kind.modality not in self.samples:
                self.samples[kind.modality] = (
                    Corpus(folder) if flag == "--text" else self._store(folder)
                )
        self.store: Store | None = self.samples.get("image")
        self.fingerprints: dict[str, str | None] = {
            _FLAGS[modality]: samples.fingerprint for modality, samples in self.samples.items()
        }
        self.orders = {
            modality: Order(modality, len(samples), recipe.data.held_out, recipe.train.seed)
            for modality, samples in self.samples.items()
        }

    def _store(self, folder: Path) -> Store:
        store, fit = Store(folder), self.recipe.data.fit
        if fit not in ("any", store.fit):
            raise UserError(
                f"{folder} was prepared with --fit {store.fit}, but the recipe wants {fit}; "
                f"prepare it again with --fit {fit}, or pass --data.fit any"
            )
        named = store.facts["with_expression"]
        if self.recipe.objectives.rem and named < MIN_SHARE_WITH_EXPRESSION * len(store):
            raise UserError(
                f"only {named:,} of the {len(store):,} images in {folder} have an object that can "
                "be singled out; check the boxes and --min-score, or pass --objectives.no-rem"
            )
        return store

    @property
    def epoch(self) -> int:
        """Training images, or sentences where no objective uses images."""
        return self.orders["image" if self.store else "text"].epoch

    def new_vocabulary(self) -> Vocabulary:
        facts = self.store.facts if self.store else {"tags": {}, "attributes": {}}
        sentences: Iterator[str] = iter(())
        if corpus := self.samples.get("text"):
            stride = -(-len(corpus) // VOCABULARY_SENTENCES)
            sentences = (corpus[sample] for sample in range(0, len(corpus), stride))
        required = chain(CUE_WORDS, facts["tags"], facts["attributes"])
        return new_vocabulary(required, sentences, self.recipe.model.vocabulary)


class Pretraining(nn.Module):
    def __init__(self, model: Model, data: PretrainingData) -> None:
        super().__init__()
        self.model, self.data = model, data
        self.objectives = {kind.name: kind(data.recipe, model.vocabulary) for kind in data.kinds}
        self.losses = {name: objective.weight for name, objective in self.objectives.items()}
        self._patches = len(model.patch_boxes) if data.store else 0

    def payload_ids(self, positions: np.ndarray) -> np.ndarray:
        return self.data.orders["image"].ids(positions)

    def describe(self, turn: Turn) -> str:
        ids = self.data.orders[turn.modality].ids(turn.positions).tolist()
        if self.data.store and turn.modality == "image":
            return f"the images {', '.join(self.data.store[sample].image for sample in ids)}"
        return f"the sentences numbered {', '.join(map(str, ids))}"

    def draw(self, turn: Turn) -> MicroBatch:
        order, source = self.data.orders[turn.modality], self.data.samples[turn.modality]
        ids = order.ids(turn.positions)
        samples, flips = {}, np.zeros(len(ids), bool)
        for row, (position, sample) in enumerate(zip(turn.positions, ids, strict=True)):
            if position < -order.held_out:
                continue
            samples[row] = source[sample]
            if turn.modality == "image":
                objects = samples[row].objects
                may_flip = self.data.recipe.data.flip and position >= 0
                flips[row] = may_flip and order.rng(position, "flip").random() < 0.5
                samples[row] = flipped(objects) if flips[row] else objects

        patches = self._patches if turn.modality == "image" else 0
        texts: list[Text] = []
        images, targets, read_rows, first_sequence, counts = [], {}, {}, {}, {}
        for name, objective in self.objectives.items():
            if objective.modality != turn.modality:
                continue
            drawn = [
                (row, example)
                for row, sample in samples.items()
                for example in objective.examples(sample, order.rng(turn.positions[row], name))
            ]
            counts[name] = sum(len(example.targets) for _, example in drawn)
            drawn = drawn or [
                (0, objective.examples(_FILLER[turn.modality], order.rng(0, name))[0])
            ]
            first_sequence[name] = len(texts)
            images += [row for row, _ in drawn]
            texts += [example.text for _, example in drawn]
            targets[name] = np.array([target for _, example in drawn for target in example.targets])
            reads = (example.text.read for _, example in drawn)
            read_rows[name] = sum(patches if read is None else len(read) for read in reads)
        return MicroBatch(
            Inputs(pack(texts, images, patches), targets, read_rows, first_sequence, ids, flips),
            counts,
        )

    def forward(self, batch: MicroBatch) -> dict[str, Score]:
        """One image encoding and one pass of the fusion encoder serve all the objectives."""
        inputs: Inputs = batch.inputs
        patches = (
            None
            if batch.payload is None
            else self.model.see(batch.payload, inputs.flips, inputs.ids)
        )
        outputs = self.model(inputs.sequences, patches).split(list(inputs.read_rows.values()))
        scores = {}
        for name, rows in zip(inputs.read_rows, outputs, strict=True):
            score = self.objectives[name].score(self.model, rows, inputs.targets[name])
            scores[name] = score if batch.counts[name] else Score(score.loss * 0, score.correct * 0)
        return scores
