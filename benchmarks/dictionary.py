"""`uvlp dictionary` beside scikit-learn's MiniBatchKMeans, on the same features seen as often.

uvlp reads them from the store as it goes; scikit-learn is given them in memory.
"""

import argparse
import json
import time
from pathlib import Path

import torch
from sklearn.cluster import MiniBatchKMeans

from uvlp.data.dictionary import BATCH, EPOCHS, learn_from_store, region_batches
from uvlp.data.order import Order
from uvlp.data.store import Store
from uvlp.training.devices import prepare_device


def _error(features: torch.Tensor, words: torch.Tensor) -> float:
    nearest = [torch.cdist(some, words).amin(1) for some in features.split(BATCH)]
    return torch.cat(nearest).square().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--words", type=int, default=1024)
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    given = parser.parse_args()
    store, cpu = Store(given.store, "regions"), torch.device("cpu")
    prepare_device(cpu)
    order = Order("image", len(store), 0, 0)
    features = torch.cat(list(region_batches(store, order, len(store), cpu)))
    kmeans = MiniBatchKMeans(
        given.words,
        batch_size=BATCH,
        max_iter=given.epochs,
        max_no_improvement=None,
        compute_labels=False,
        n_init=1,
        random_state=0,
    )
    sides = {
        "uvlp": lambda: learn_from_store(store, order, given.words, cpu, given.epochs),
        "scikit-learn": lambda: torch.from_numpy(kmeans.fit(features.numpy()).cluster_centers_),
    }
    result: dict[str, object] = {"features": list(features.shape), "words": given.words}
    for side, learn in sides.items():
        start = time.perf_counter()
        words = learn()
        rate = given.epochs * len(features) / (time.perf_counter() - start)
        result[side] = {"features_per_s": round(rate), "error": _error(features, words)}
    print(json.dumps(result))


if __name__ == "__main__":
    main()
