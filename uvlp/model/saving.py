"""A model on disk: config.json, model.safetensors and the tokenizer. Loading downloads nothing."""

import json
import re
import shutil
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import BertConfig, BertForMaskedLM

from uvlp.config import ModelSettings, Shape
from uvlp.data.tokens import Vocabulary
from uvlp.errors import UserError
from uvlp.model.network import Model, Part, part_of
from uvlp.model.vision import stock_encoder
from uvlp.runs import (
    CONFIG,
    TOKENIZER,
    TOKENIZER_CONFIG,
    WEIGHTS,
    Fitted,
    check_model,
    saved_config,
)


def shape_of(settings: ModelSettings) -> dict[str, object]:
    shape = settings.model_dump(mode="json", include=set(Shape.model_fields))
    if settings.fusion and not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", settings.fusion):
        shape["fusion"] = Path(settings.fusion).name  # no hub name, but a private path
    return shape


def write_weights(folder: Path, config: object, weights: Mapping[str, torch.Tensor]) -> None:
    folder.mkdir(exist_ok=True)
    (folder / CONFIG).write_text(json.dumps(config, indent=1))
    save_file(dict(weights), folder / WEIGHTS, metadata={"format": "pt"})
    shutil.copymode(folder / CONFIG, folder / WEIGHTS)  # safetensors ignores the umask


def save_model(model: Model, weights: Mapping[str, torch.Tensor], folder: Path) -> None:
    """`weights` are fp32, by the names of `named_parameters`, so a tied one is there once."""
    config = {
        "model_type": "uvlp",
        "shape": shape_of(model.settings),
        "training": model.settings.model_dump(include={"dropout", "frozen_blocks", "finetuning"}),
        "fitted": model.fitted.model_dump(),
        "parts": model.parts,
        "bert": model.bert_config.to_diff_dict(),
    }
    write_weights(folder, config, weights)
    (folder / TOKENIZER).write_text(model.vocabulary.tokenizer.to_str(), encoding="utf-8")
    lower_case = getattr(model.vocabulary.tokenizer.normalizer, "lowercase", False)
    tokenizer_config = {"tokenizer_class": "BertTokenizer", "do_lower_case": lower_case}
    (folder / TOKENIZER_CONFIG).write_text(json.dumps(tokenizer_config))


def _unfilled(build: Callable[[], Any]) -> Any:
    """Drawing first weights takes seconds, only for the saved ones to replace them."""
    with torch.device("meta"):
        return build().to_empty(device="cpu")


_DECIDED_BY: dict[Part, tuple[str, ...]] = {
    "region_heads": ("tags", "attributes"),
    "task_head": ("task", "labels"),
}


def load_model(
    folder: Path,
    settings: ModelSettings | None = None,
    parts: Collection[Part] | None = None,
    say: Callable[[str], None] = print,
    fitted: Fitted | None = None,
) -> Model:
    """The model in a folder from `runs.find_model`.

    To train it further, give `settings` of the same shape, the `parts` that are now wanted, and
    what the new data have `fitted`.
    """
    check_model(folder, whole=True)
    own_settings, own_fitted, own_parts = saved_config(folder)
    settings, fitted = settings or own_settings, fitted or own_fitted
    had: set[Any] = set(own_parts)
    wanted = had if parts is None else set(parts)
    own_fitted.refuse_other_extractor(fitted.extractor, f"the model {folder}")
    if "hallucinator" in had:
        fitted = fitted.model_copy(update={"dictionary_words": own_fitted.dictionary_words})
    renewed = {
        part
        for part, keys in _DECIDED_BY.items()
        if part in had & wanted
        and any(getattr(fitted, key) != getattr(own_fitted, key) for key in keys)
    }
    vision = None
    if "vision" in wanted:
        build = partial(stock_encoder, settings, pretrained="vision" not in had)
        vision = _unfilled(build) if "vision" in had else build()
    bert = BertConfig(**json.loads((folder / CONFIG).read_bytes())["bert"])
    build = partial(BertForMaskedLM, bert)
    text = build() if "word_head" in wanted - had else _unfilled(build)
    text.tie_weights()
    vocabulary = Vocabulary(Tokenizer.from_file(str(folder / TOKENIZER)))
    model = Model(settings, wanted, vision, text, vocabulary, fitted)
    saved = {
        name: weight
        for name, weight in load_file(folder / WEIGHTS).items()
        if part_of(name) not in renewed
    }
    changed = had ^ wanted | renewed
    expected, found = (
        {(name, weight.shape) for name, weight in weights if part_of(name) not in changed}
        for weights in (model.named_parameters(), saved.items())
    )
    if wrong := sorted({name for name, _ in expected ^ found}):
        raise UserError(
            f"{folder / WEIGHTS} does not fit its {CONFIG}: {len(wrong)} weights are missing, "
            f"surplus or of another shape, such as {wrong[0]}; export the model again"
        )
    model.load_state_dict(saved, strict=False)  # checked above; a tied weight is saved once
    fates = {"left out": had - wanted, "new": wanted - had | renewed}
    if changed:
        shown = (f"{fate}: {', '.join(sorted(names))}" for fate, names in fates.items() if names)
        say(f"Starting from {folder}, with these parts {'; '.join(shown)}.")
    return model
