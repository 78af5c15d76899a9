"""What pre-training reads: the store, the corpus and the dictionary, checked against the recipe."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import torch

from uvlp.config import Recipe
from uvlp.data.corpus import Corpus
from uvlp.data.dictionary import EPOCHS, learn_from_store
from uvlp.data.dictionary_file import read_dictionary
from uvlp.data.expressions import CUE_WORDS
from uvlp.data.order import Order
from uvlp.data.store import Store
from uvlp.data.stream import Modality
from uvlp.data.tokens import VOCABULARY_SENTENCES, Vocabulary, new_vocabulary
from uvlp.errors import UserError
from uvlp.model.network import Model, Part
from uvlp.objectives.mapping import Mapping
from uvlp.objectives.mlm import MaskedLanguageModelling
from uvlp.objectives.mtp import MaskedTagPrediction
from uvlp.objectives.objective import Objective
from uvlp.objectives.pretraining import Pretraining
from uvlp.objectives.regions import MaskedTagsAndRegions
from uvlp.objectives.rem import ReferringExpressionMatching
from uvlp.runs import Fitted

OBJECTIVES: tuple[type[Objective], ...] = (
    MaskedLanguageModelling,
    MaskedTagPrediction,
    ReferringExpressionMatching,
    MaskedTagsAndRegions,
    Mapping,
)
MIN_SHARE_WITH_EXPRESSION = 0.02
MOST_TAG_CLASSES, MOST_ATTRIBUTE_CLASSES = 1600, 400  # as many as BUTD has
_FLAGS: dict[Modality, str] = {"text": "--text", "image": "--images"}


def _refuse_misfits(recipe: Recipe) -> None:
    model, objectives = recipe.model, recipe.objectives
    needs_regions = {
        "--objectives.regions": objectives.regions,
        "--model.hallucinator-layers": model.hallucinator_layers,
        "--model.attributes": model.attributes != "off",
    }
    for flag, is_set in needs_regions.items():
        if is_set and model.visual != "regions":
            raise UserError(f"{flag} needs region features; start from the recipe uvb or wfh")
    if objectives.rem and model.visual == "regions":
        raise UserError("REM marks patches, which this model has none of; pass --objectives.no-rem")
    if (objectives.mapping or model.dictionary) and not model.hallucinator_layers:
        raise UserError("the mapping loss and --model.dictionary need --model.hallucinator-layers")
    if model.hallucinator_layers and not (
        objectives.mlm and (objectives.mtp or objectives.regions)
    ):
        raise UserError("a hallucinator needs mlm, and mtp or regions; leave them on")


class PretrainingData:
    """The store and the corpus, each opened only if an objective uses it."""

    pictures_a_sample = 1

    def __init__(
        self, recipe: Recipe, images: Path | None, text: Path | None, for_training: bool = True
    ) -> None:
        _refuse_misfits(recipe)
        self.recipe, self._text, self._for_training = recipe, text, for_training
        self.kinds = [kind for kind in OBJECTIVES if kind.is_on(recipe)]
        self.parts: set[Part] = set().union(*(kind.parts(recipe) for kind in self.kinds))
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
        self.held_out = max(order.held_out for order in self.orders.values())
        self.units = {"image": "images", "text": "sentences"}
        self.fitted = Fitted()
        self._dictionary: torch.Tensor | None = None
        if self.store and self.store.payload == "regions":
            self._fit_regions(self.store)

    def _store(self, folder: Path) -> Store:
        recipe, fit = self.recipe, self.recipe.data.fit
        store = Store(folder, "pixels" if recipe.model.visual == "patches" else "regions")
        if fit not in ("any", store.fit):
            raise UserError(
                f"{folder} was prepared with --fit {store.fit}, but the recipe wants {fit}; "
                f"prepare it again with --fit {fit}, or pass --data.fit any"
            )
        if not any(store.facts["tags"]):
            raise UserError(f"{folder} has no tags to learn from; prepare it from labelled boxes")
        named = store.facts["with_expression"]
        must_name = recipe.objectives.rem and self._for_training
        if must_name and named < MIN_SHARE_WITH_EXPRESSION * len(store):
            raise UserError(
                f"only {named:,} of the {len(store):,} images in {folder} have an object that can "
                "be singled out; check the boxes and --min-score, or pass --objectives.no-rem"
            )
        return store

    def _fit_regions(self, store: Store) -> None:
        settings, fitted = self.recipe.model, store.fitted()
        fitted.tags = list(islice(filter(None, store.facts["tags"]), MOST_TAG_CLASSES))
        fitted.attributes = list(islice(store.facts["attributes"], MOST_ATTRIBUTE_CLASSES))
        fitted.dictionary_words = settings.dictionary_words if settings.hallucinator_layers else 0
        if settings.dictionary:
            self._dictionary, fingerprint = read_dictionary(settings.dictionary, fitted)
            self.fingerprints["--model.dictionary"] = fingerprint
            fitted.dictionary_words = len(self._dictionary)
        self.fitted = fitted

    def new_vocabulary(self) -> Vocabulary:
        facts = self.store.facts if self.store else {"tags": {}, "attributes": {}}
        sentences: Iterator[str] = iter(())
        if self._text:  # even with MLM off, or later texts would be spelt out in letters
            corpus = Corpus(self._text)
            stride = -(-len(corpus) // VOCABULARY_SENTENCES)
            sentences = (corpus[sample] for sample in range(0, len(corpus), stride))
        required = chain(CUE_WORDS, facts["tags"], facts["attributes"])
        return new_vocabulary(required, sentences, self.recipe.model.vocabulary)

    def job(self, model: Model, device: torch.device | None = None) -> Pretraining:
        """`device` is the first rank's, on which a new hallucinator's dictionary is learnt."""
        if "hallucinator" in model.parts and device:
            self._give_dictionary(model.hallucinator.dictionary, device)
        return Pretraining(model, self)

    def _give_dictionary(self, own: torch.Tensor, device: torch.device) -> None:
        assert self.store
        if not own.any():
            words = self._dictionary
            if words is None:
                order = self.orders["image"]
                epochs = EPOCHS if self._for_training else 0
                words = learn_from_store(self.store, order, len(own), device, epochs)
            own.copy_(words)
        elif self._dictionary is not None and not torch.equal(own, self._dictionary):
            raise UserError(
                "the model has another dictionary already; leave out --model.dictionary"
            )
