"""A new model: from the pretrained encoders that the settings name, or from nothing."""

from collections.abc import Callable, Collection
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoTokenizer, BertConfig, BertForMaskedLM

from uvlp.config import ModelSettings
from uvlp.data.tokens import Vocabulary
from uvlp.errors import UserError
from uvlp.model.network import Model, Part
from uvlp.model.vision import HEAD_WIDTH, stock_encoder
from uvlp.runs import Fitted

transformers.logging.set_verbosity_error()  # its report on loading is checked below, not printed
transformers.logging.disable_progress_bar()


def pretrained_bert(name: str, say: Callable[[str], None]) -> tuple[Any, Vocabulary]:
    try:
        family = AutoConfig.from_pretrained(name, trust_remote_code=False).model_type
        if family != "bert":
            raise UserError(f"--model.fusion {name} is a {family}; give a model of type bert")
        text, report = BertForMaskedLM.from_pretrained(
            name, dtype=torch.float32, output_loading_info=True
        )
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False).backend_tokenizer
    except (OSError, ValueError) as error:
        raise UserError(
            f"cannot load --model.fusion {name}: {str(error).splitlines()[0]} "
            "Check the name, and that huggingface.co can be reached"
        ) from None
    missing = sorted(report["missing_keys"])
    if lost := [key for key in missing if not key.startswith("cls.")]:
        raise UserError(
            f"{name} lacks {len(lost)} of BERT's weights, such as {lost[0]}; give a whole one"
        )
    vocabulary = Vocabulary(tokenizer)
    if None in vocabulary.special or vocabulary.size == len(vocabulary.special):
        raise UserError(f"{name} has no BERT vocabulary; put its vocab.txt or tokenizer.json there")
    if missing:
        say(f"{name} has no word head, so that part starts from nothing.")
    return text, vocabulary


def _new_bert(settings: ModelSettings, vocabulary: Vocabulary) -> Any:
    width = settings.fusion_width
    if width % HEAD_WIDTH:
        raise UserError(f"--model.fusion-width {width} must be a multiple of {HEAD_WIDTH}")
    config = BertConfig(
        vocab_size=vocabulary.size,
        hidden_size=width,
        num_hidden_layers=settings.fusion_layers,
        num_attention_heads=width // HEAD_WIDTH,
        intermediate_size=4 * width,
        initializer_range=width**-0.5,  # at 0.02, a narrow model is slow to join text and image
    )
    return BertForMaskedLM(config)


def new_model(
    settings: ModelSettings,
    parts: Collection[Part],
    own_vocabulary: Callable[[], Vocabulary],
    say: Callable[[str], None] = print,
    fitted: Fitted | None = None,
    pretrained_vision: bool = True,
) -> Model:
    """`own_vocabulary` is called only for a BERT that starts from nothing."""
    if settings.fusion is None:
        vocabulary = own_vocabulary()
        text = _new_bert(settings, vocabulary)
    else:
        text, vocabulary = pretrained_bert(settings.fusion, say)
    vision = stock_encoder(settings, pretrained_vision) if "vision" in parts else None
    return Model(settings, parts, vision, text, vocabulary, fitted or Fitted())
