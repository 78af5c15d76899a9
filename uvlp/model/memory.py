"""A wholly frozen vision encoder gives the same features every epoch, so a CPU keeps them."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import torch
from torch import Tensor

MAX_BYTES = 2 << 30  # about 7,000 images and their mirror images from Swin-T in fp32


class FeatureMemory:
    def __init__(self) -> None:
        self._rows: dict[Hashable, int] = {}
        # One block, whose pages cost nothing until used. Single tensors would fragment the heap.
        self._features = torch.empty(0)
        self.keeps = True

    def room(self) -> int:
        """For how many images, once one has been seen."""
        return len(self._features)

    def _one(self, key: Hashable, encode: Callable[[], Tensor]) -> Tensor:
        if key in self._rows:
            return self._features[self._rows[key]]
        features = encode()
        if not self.room():
            self._features = features.new_empty(MAX_BYTES // features.nbytes, *features.shape)
        if self.keeps and len(self._rows) < self.room():
            self._features[self._rows.setdefault(key, len(self._rows))] = features
        return features

    def recall(self, keys: Sequence[Hashable], encode: Callable[[slice], Tensor]) -> Tensor:
        """The features of a batch, given a way to encode a part of it.

        Images are encoded one at a time: in a batch, their last bits would depend on which
        others were new, and a resumed run would drift from an unbroken one.
        """
        return torch.cat(
            [self._one(key, partial(encode, slice(row, row + 1))) for row, key in enumerate(keys)]
        )
