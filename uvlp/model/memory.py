"""A wholly frozen vision encoder gives the same features every epoch, so a CPU keeps them."""

from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

MAX_BYTES = 2 << 30  # about 7,000 images and their mirror images from Swin-T in fp32


class FeatureMemory:
    def __init__(self) -> None:
        self._features: dict[Hashable, Tensor] = {}
        self._bytes_each = 1
        self.keeps = True

    def room(self) -> int:
        """For how many images, once one has been seen."""
        return MAX_BYTES // self._bytes_each

    def recall(self, keys: Sequence[Hashable], encode: Callable[[slice], Tensor]) -> Tensor:
        """The features of a batch, given a way to encode a part of it.

        Images are encoded one at a time: in a batch, their last bits would depend on which
        others were new, and a resumed run would drift from an unbroken one.
        """
        batch = []
        for row, key in enumerate(keys):
            features = self._features.get(key)
            if features is None:
                features = encode(slice(row, row + 1))
                self._bytes_each = features.nbytes
                if self.keeps and len(self._features) < self.room():
                    self._features[key] = features
            batch.append(features)
        return torch.cat(batch)
