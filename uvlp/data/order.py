"""Which sample comes where. Everything is a pure function of the seed and a position in the run,
so nothing depends on ranks, workers or restarts, and resuming costs the same at any step."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from random import Random

import numpy as np

HELD_OUT_SHARE = 0.05
_ROUNDS = 8
_BLOCK = 1024


def derived_seed(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=8).digest())


def _mix(values: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64: every input bit reaches every output bit."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def shuffled(places: np.ndarray, count: int, keys: np.ndarray) -> np.ndarray:
    """What stands at each place in the permutation of range(count) that its key picks.

    A Feistel network permutes the next power of four, and is applied again to values that land
    outside the range. No table is built, so 70 million sentences cost as little as 70.
    """
    half = np.uint64(max(2, ((count - 1).bit_length() + 1) // 2))
    low_bits = (np.uint64(1) << half) - np.uint64(1)
    values, todo = places.astype(np.uint64), np.arange(len(places))
    round_keys = _mix(_mix(keys) + np.arange(_ROUNDS, dtype=np.uint64)[:, None])
    while len(todo):
        high, low = values[todo] >> half, values[todo] & low_bits
        for key in round_keys[:, todo]:
            high, low = low, high ^ (_mix(low ^ key) & low_bits)
        values[todo] = (high << half) | low
        todo = todo[values[todo] >= count]
    return values.astype(np.int64)


@dataclass(frozen=True)
class Order:
    """An endless run of epochs over the samples of one source that are not held out."""

    name: str
    samples: int
    most_held_out: int
    seed: int

    @property
    def held_out(self) -> int:
        return min(self.most_held_out, int(self.samples * HELD_OUT_SHARE))

    @property
    def epoch(self) -> int:
        return self.samples - self.held_out

    def _split(self, places: np.ndarray) -> np.ndarray:
        """One key for every seed, so that runs on the same data are validated on the same part."""
        return shuffled(places, self.samples, np.ones(len(places), np.uint64))

    def ids(self, positions: np.ndarray) -> np.ndarray:
        """The samples at these positions. Held-out samples have the positions -1, -2, ..."""
        blocks, places = np.divmod(positions, _BLOCK)
        pairs = zip(blocks.tolist(), places.tolist(), strict=True)
        return np.array([self._block(block)[place] for block, place in pairs], np.int64)

    @lru_cache(maxsize=16)  # noqa: B019  # a thousand positions cost little more than one
    def _block(self, block: int) -> np.ndarray:
        positions = block * _BLOCK + np.arange(_BLOCK)
        epochs, places = np.divmod(np.maximum(positions, 0), self.epoch)
        keys = epochs.astype(np.uint64) + np.uint64(derived_seed(self.name, self.seed))
        places = shuffled(places, self.epoch, keys)
        from_the_end = self.samples + np.maximum(positions, -self.samples)
        return self._split(np.where(positions < 0, from_the_end, places))

    def rng(self, position: int, purpose: str) -> Random:
        """Each purpose has its own stream, so switching one off leaves the others as they were."""
        seed = self.seed if position >= 0 else 0
        return Random(derived_seed(self.name, seed, int(position), purpose))
