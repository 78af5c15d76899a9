"""Pairs of an image and a text as the model takes them, in fine-tuning and afterwards."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from uvlp.data.records import Object, Record
from uvlp.data.sequences import Text, pack, sight_of
from uvlp.data.tags import Tags, usable
from uvlp.hardware import is_fast
from uvlp.model.network import Model


def regions_of(record: Record, model: Model) -> list[Object]:
    return [] if model.patches else record.objects[: model.fitted.most_regions]


def pair_text(
    model: Model, ids: Sequence[int], regions: Sequence[Object], read: Sequence[int] | None
) -> Text:
    """A sentence's tokens, followed for a region model by its image's tags."""
    longest, end = model.bert_config.max_position_embeddings, model.vocabulary.end
    ids = ids if len(ids) <= longest else [*ids[: longest - 1], end]
    if model.patches:
        return Text(ids, read)
    chosen = usable(regions, doubtful_too=True)
    tags = Tags.of(regions, chosen, model.vocabulary, model.settings.attributes)
    return tags.ending([*ids, *tags.pieces, end], read)


def on_device(arrays: Any, device: torch.device) -> Any:
    return tree_map_only(np.ndarray, lambda array: torch.from_numpy(array).to(device), arrays)


def text_outputs(model: Model, text: str) -> Tensor:
    """[tokens, D] for a text with no image."""
    ids, device = model.vocabulary.sentence(text), model.modality.device
    texts = [Text(ids, range(len(ids)))]
    alone = on_device(pack(texts), device)
    if "hallucinator" not in model.parts:
        return model(alone)
    return model(on_device(pack(texts, [range(len(ids))]), device), model.imagine(alone))


class Seen:
    """Some images, each encoded once, to be joined with any number of texts."""

    def __init__(self, model: Model, payload: Tensor, records: Sequence[Record]) -> None:
        self._model, self._device = model, model.modality.device
        self._regions = [regions_of(record, model) for record in records]
        self.sizes = [(record.width, record.height) for record in records]
        sight, self._rows = sight_of(np.arange(len(records)), self._regions, model.patches)
        self._visual = model.look(payload.to(self._device), on_device(sight, self._device))

    def outputs(
        self, pairs: Sequence[tuple[int, str]], read: Sequence[int] | None, quickly: bool = False
    ) -> Tensor:
        """The fp32 rows that `read` names, for each pair of a place among the images and a text.

        `quickly` lets a GPU work in bf16, as it did in training.
        """
        model = self._model
        texts = [
            pair_text(model, model.vocabulary.sentence(text), self._regions[image], read)
            for image, text in pairs
        ]
        sequences = pack(texts, [self._rows[image] for image, _ in pairs])
        in_bf16 = quickly and self._device.type == "cuda" and is_fast("bf16", self._device)
        with torch.autocast("cuda", torch.bfloat16, enabled=in_bf16):
            return model(on_device(sequences, self._device), self._visual).float()
