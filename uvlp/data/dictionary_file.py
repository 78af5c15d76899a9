"""The file that holds WFH's dictionary, with its checksum and the extractor that it is for."""

import hashlib
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from uvlp import folders
from uvlp.errors import UserError
from uvlp.runs import Fitted

VERSION = "1"


def _digest(words: Tensor) -> str:
    return hashlib.sha256(words.numpy().tobytes()).hexdigest()


def _contents(path: Path) -> tuple[Tensor, dict[str, str]]:
    try:
        with safe_open(path, "pt") as file:
            words, facts = file.get_tensor("words"), file.metadata() or {}
        if facts.get("uvlp_dictionary"):
            return words, facts
    except SafetensorError:
        pass
    raise UserError(f"{path} is not a whole file from `uvlp dictionary`; choose another")


def refuse_foreign(path: Path) -> None:
    if path.exists() and path.stat().st_size:
        _contents(path)


def write_dictionary(path: Path, words: Tensor, extractor: str) -> None:
    refuse_foreign(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    facts = {"uvlp_dictionary": VERSION, "extractor": extractor, "sha256": _digest(words)}
    folders.write_whole(path, save({"words": words}, facts))


def read_dictionary(path: Path, wanted: Fitted) -> tuple[Tensor, str]:
    """The words, for features like `wanted`, and their fingerprint."""
    words, facts = _contents(path)
    if facts["uvlp_dictionary"] != VERSION:
        raise UserError(f"{path} has format version {facts['uvlp_dictionary']}; upgrade uvlp")
    if facts["sha256"] != _digest(words):
        raise UserError(f"{path} does not match its checksum; make it again with `uvlp dictionary`")
    Fitted(extractor=facts["extractor"]).refuse_other_extractor(wanted.extractor, str(path))
    if words.shape[1] != wanted.region_width:
        raise UserError(f"{path} is not {wanted.region_width:,} wide, as the store's features are")
    return words, facts["sha256"][:16]
