"""The best few matches of every text and every image, kept as scores stream past."""

from collections.abc import Sequence

import numpy as np

KEPT = 10


def _best(scores: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Along the rows. Ties go to the lower id, so that the order of arrival does not matter."""
    order = np.lexsort((ids, -scores))[:, :KEPT]
    return np.take_along_axis(scores, order, 1), np.take_along_axis(ids, order, 1)


class Ranking:
    def __init__(self, texts: int) -> None:
        self._scores, self.best_images = np.empty((texts, 0)), np.empty((texts, 0), np.int64)
        self._best_texts: dict[int, np.ndarray] = {}

    def _offer(self, scores: np.ndarray, images: np.ndarray) -> None:
        self._scores, self.best_images = _best(
            np.hstack([self._scores, scores]), np.hstack([self.best_images, images])
        )

    def add(self, images: Sequence[int], scores: np.ndarray) -> None:
        """`scores` is [images, every text]."""
        self._offer(scores.T, np.broadcast_to(images, scores.T.shape))
        texts = np.broadcast_to(np.arange(scores.shape[1]), scores.shape)
        self._best_texts |= dict(zip(images, _best(scores, texts)[1], strict=True))

    def absorb(self, other: "Ranking") -> None:
        self._offer(other._scores, other.best_images)
        self._best_texts |= other._best_texts

    @property
    def best_texts(self) -> np.ndarray:
        return np.stack([self._best_texts[image] for image in sorted(self._best_texts)])
