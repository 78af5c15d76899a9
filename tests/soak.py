"""SIGKILLs at random moments must end in an unbroken run's weights: `python -m tests.soak [KILLS]`.

Each restart takes a random number of ranks and ZeRO stage, so that most of them convert.
"""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from random import Random

import tests.conftest  # noqa: F401
from tests.support import (
    Data,
    Ranks,
    ds_config_file,
    largest_difference,
    metrics,
    wait_until,
    weights,
)
from tests.training.test_zero import FP32_TOLERANCE
from uvlp.runs import Run


def kill_once(ranks, run, rng):
    """Returns whether it hit start-up, a conversion, a step or a save; None if the run ended."""
    scratch, logged, started = Run(run).checkpoints / ".partial", len(metrics(run)), time.time()

    def in_scratch():
        try:
            return scratch.stat().st_mtime > started
        except FileNotFoundError:
            return False

    def has_stepped():
        return (run / "metrics.jsonl").exists() and "step " in ranks.outputs[0].partition(
            "micro-batches"
        )[2].replace("from step", "")

    moment, spread = rng.choice(
        [
            (lambda: True, 2.0),
            (in_scratch, 0.5),
            (has_stepped, 0.15),
            (has_stepped, 1.0),
            (lambda: len(metrics(run)) > logged + 1, 0.15),
        ]
    )
    wait_until(lambda: moment() or not ranks.processes[0].is_alive())
    time.sleep(rng.uniform(0, spread))
    if not ranks.processes[0].is_alive():
        ranks.succeed()
        return None
    for process in rng.choice([ranks.processes, [rng.choice(ranks.processes)]]):
        process.kill()
    hit = {(0, 0): "start-up", (0, 1): "conversion", (1, 0): "step", (1, 1): "save"}[
        has_stepped(), in_scratch()
    ]
    time.sleep(rng.uniform(0, 0.5))  # a launcher takes a moment to end the survivors
    ranks.kill()
    return hit


def main(kills):
    rng, hits, differences = Random(0), Counter(), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        data = Data.make(folder)
        Ranks(data.command(folder / "unbroken")).succeed()
        while hits.total() < kills:
            run = folder / f"run{len(differences)}"
            while True:
                config = ds_config_file(folder, rng.choice(["zero1", "zero2", "zero3"]), fp32=True)
                ranks = Ranks(
                    data.command(run, "--checkpoint.every", 1, config=config), rng.choice([1, 2])
                )
                if hits.total() == kills:
                    ranks.succeed()
                    break
                if not (hit := kill_once(ranks, run, rng)):
                    break
                hits[hit] += 1
            differences.append(largest_difference(weights(run), weights(folder / "unbroken")))
            assert [line["step"] for line in metrics(run)] == list(range(1, 21))
            assert not list(Run(run).checkpoints.glob("*.damaged"))
            print(f"{dict(hits)}; largest difference {differences[-1]:.1e}", flush=True)
    assert max(differences) < FP32_TOLERANCE


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)
