"""A model on disk: config.json, model.safetensors and the tokenizer. Loading downloads nothing."""

import json
import shutil
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from transformers import BertConfig, BertForMaskedLM

from uvlp.config import ModelSettings, Shape
from uvlp.data.tokens import Vocabulary
from uvlp.errors import UserError
from uvlp.model.network import Model, Part, part_of
from uvlp.model.vision import stock_encoder
from uvlp.runs import CONFIG, TOKENIZER, TOKENIZER_CONFIG, WEIGHTS


def shape_of(settings: ModelSettings) -> dict[str, object]:
    return settings.model_dump(mode="json", include=set(Shape.model_fields))


def save_model(model: Model, weights: Mapping[str, torch.Tensor], folder: Path) -> None:
    """`weights` are fp32, by the names of `named_parameters`, so a tied one is there once."""
    config = {
        "model_type": "uvlp",
        "shape": shape_of(model.settings),
        "parts": model.parts,
        "bert": model.bert_config.to_diff_dict(),
    }
    (folder / CONFIG).write_text(json.dumps(config, indent=1))
    (folder / TOKENIZER).write_text(model.vocabulary.tokenizer.to_str(), encoding="utf-8")
    lower_case = getattr(model.vocabulary.tokenizer.normalizer, "lowercase", False)
    tokenizer_config = {"tokenizer_class": "BertTokenizer", "do_lower_case": lower_case}
    (folder / TOKENIZER_CONFIG).write_text(json.dumps(tokenizer_config))
    save_file(dict(weights), folder / WEIGHTS, metadata={"format": "pt"})
    shutil.copymode(folder / CONFIG, folder / WEIGHTS)  # safetensors ignores the umask


def saved_shape(folder: Path) -> dict[str, object]:
    return json.loads((folder / CONFIG).read_bytes())["shape"]


def load_model(
    folder: Path,
    settings: ModelSettings | None = None,
    parts: Collection[Part] | None = None,
    say: Callable[[str], None] = print,
) -> Model:
    """The model in a folder from `runs.find_model`.

    To train it further, give `settings` of the same shape, and the `parts` that are now wanted.
    """
    config = json.loads((folder / CONFIG).read_bytes())
    settings = settings or ModelSettings(**config["shape"])
    had, wanted = set(config["parts"]), set(config["parts"] if parts is None else parts)
    vision = stock_encoder(settings, pretrained="vision" not in had) if "vision" in wanted else None
    text = BertForMaskedLM(BertConfig(**config["bert"]))
    vocabulary = Vocabulary(Tokenizer.from_file(str(folder / TOKENIZER)))
    model = Model(settings, wanted, vision, text, vocabulary)
    saved = load_file(folder / WEIGHTS)
    expected, found = (
        {(name, weight.shape) for name, weight in weights if part_of(name) not in had ^ wanted}
        for weights in (model.named_parameters(), saved.items())
    )
    if wrong := sorted({name for name, _ in expected ^ found}):
        raise UserError(
            f"{folder / WEIGHTS} does not fit its {CONFIG}: {len(wrong)} weights are missing, "
            f"surplus or of another shape, such as {wrong[0]}; export the model again"
        )
    model.load_state_dict(saved, strict=False)  # checked above; a tied weight is saved once
    for part in sorted(had ^ wanted):
        fate = "is not in use, and is left out" if part in had else "is not there, and is added"
        say(f"{folder}: the part `{part}` {fate}.")
    return model
