"""WFH's visual dictionary: Eq. 1 of its supplement, k-means with momentum, over a stream."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from uvlp.data.order import Order
from uvlp.data.store import Store
from uvlp.display import progress, say
from uvlp.errors import UserError

MOMENTUM, BATCH, EPOCHS = 0.999, 512, 8
_IMAGES_A_READ = 64
_CANDIDATES_A_WORD = 4
_SEEDING_ROUNDS = 32


def _nearest(features: Tensor, words: Tensor, half_squares: Tensor) -> Tensor:
    return torch.addmm(half_squares, features, words.T, alpha=-1).min(1).indices


def _seeds(candidates: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """k-means++, a few words a round: each is drawn by its distance from those so far."""
    squares = candidates.square().sum(1)
    gaps, chosen = torch.full_like(squares, 1e30), torch.zeros_like(squares, dtype=torch.bool)
    for share in np.array_split(np.arange(count), min(count, _SEEDING_ROUNDS)):
        odds = gaps.double().clamp(min=1e-30).masked_fill(chosen, 0).cpu()
        new = torch.multinomial(odds, len(share), generator=generator).to(candidates.device)
        distances = torch.addmm(squares[new], candidates, candidates[new].T, alpha=-2)
        gaps, chosen[new] = gaps.minimum(distances.amin(1) + squares), True
    return candidates[chosen]


def learn(
    batches: Iterable[Tensor], count: int, momentum: float = MOMENTUM, seed: int = 0
) -> Tensor:
    """[count, width] from fp32 batches of features.

    At 0.999 a word needs thousands of hits to forget its start, which small data never give. So
    words start from data, and each is the plain mean of its hits until momentum would move it more.
    """
    stream, first = iter(batches), list[Tensor]()
    for features in stream:
        first.append(features)
        if sum(len(own) for own in first) >= _CANDIDATES_A_WORD * count:
            break
    words = _seeds(torch.cat(first), count, torch.Generator().manual_seed(seed))
    half_squares, seen = words.square().sum(1) / 2, words.new_ones(count)
    for features in chain(first, stream):
        hit, owners, hits = _nearest(features, words, half_squares).unique(True, True, True)
        sums = features.new_zeros(len(hit), words.shape[1]).index_add_(0, owners, features)
        seen[hit] += hits
        step = (hits / seen[hit]).clamp(min=1 - momentum)[:, None]
        words[hit] = moved = words[hit].lerp_(sums.div_(hits[:, None]), step)  # Eq. 1
        half_squares[hit] = torch.linalg.vector_norm(moved, dim=1).square() / 2
    return words


def region_batches(
    store: Store, order: Order, images: int, device: torch.device, batch: int = BATCH
) -> Iterator[Tensor]:
    """The features of the order's first images, in fp32 [batch, width]; the last is short."""
    loader = store.loader(_IMAGES_A_READ)

    def ids() -> Iterator[np.ndarray]:
        for start in range(0, images, _IMAGES_A_READ):
            yield order.ids(np.arange(start, min(start + _IMAGES_A_READ, images)))

    left = torch.empty(0, device=device)
    with closing(loader.batches(ids())) as decoded, progress("image") as bar:
        for number, (samples, padded) in enumerate(zip(ids(), decoded, strict=True)):
            counts = torch.tensor([len(store[sample].objects) for sample in samples])
            present = padded[torch.arange(padded.shape[1]) < counts[:, None]]
            *whole, left = torch.cat([left, present.to(device).float()]).split(batch)
            yield from whole
            bar.update(number * _IMAGES_A_READ + len(samples), images)
    yield left


def learn_from_store(
    store: Store,
    order: Order,
    count: int,
    device: torch.device,
    epochs: int = EPOCHS,
    momentum: float = MOMENTUM,
    batch: int = BATCH,
) -> Tensor:
    """With no `epochs`, it reads just enough to give words of the right shape."""
    assert store.regions
    samples = order.ids(np.arange(min(order.epoch, count)))  # each has at least one region
    regions = sum(min(len(store[sample].objects), store.regions.most) for sample in samples)
    if regions < count:
        raise UserError(
            f"{store.folder} has {regions:,} regions to learn from, too few for {count:,} "
            "dictionary words; ask for fewer"
        )
    images = epochs * order.epoch or len(samples)
    say(f"Learning {count:,} dictionary words from {store.folder}.")
    return learn(
        region_batches(store, order, images, device, batch), count, momentum, order.seed
    ).cpu()
