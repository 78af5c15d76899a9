"""Each ZeRO config on two ranks of one machine: time, and bytes that really cross the loopback.

Bytes are the difference between a longer and a shorter run, so that starting and saving cancel.
With GPUs, set NCCL_P2P_DISABLE=1 and NCCL_SHM_DISABLE=1, or the bytes take another way.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import psutil
from safetensors import safe_open

from uvlp.data.made_up import made_up_data
from uvlp.runs import WEIGHTS, Run, find_model
from uvlp.training.ds_config import SHIPPED

SHORT, LONG, RANKS = 2, 10, 2
# Many weights for little arithmetic, and four image and four text micro-batches an update.
MODEL = ["--model.fusion-width=256", "--model.fusion-layers=4", "--data.expressions=1"]
BATCH = ["--train.batch=8", "--train.micro-batch=1", "--log.every=1", "--data.held-out=0"]


def _train(run: Path, flags: list[str]) -> int:
    """The bytes sent."""
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [f"--nproc_per_node={RANKS}", "-m", "uvlp", "pretrain", "tiny", f"--out={run}"]
    before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
    subprocess.run([sys.executable, *launcher, *command, *flags], check=True, capture_output=True)
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before


def measure(name: str, scratch: Path, fp32: bool) -> dict[str, Any]:
    config = json.loads((SHIPPED / f"{name}.json").read_text())
    file = scratch / f"{name}.json"
    file.write_text(
        json.dumps({"zero_optimization": config["zero_optimization"]} if fp32 else config)
    )
    flags = [
        *MODEL,
        *BATCH,
        f"--images={scratch}/images",
        f"--text={scratch}/text",
        f"--deepspeed_config={file}",
    ]
    short, long = (
        _train(scratch / f"{name}-{steps}", [*flags, f"--train.steps={steps}"])
        for steps in (SHORT, LONG)
    )
    run = Run(scratch / f"{name}-{LONG}")
    speeds = [
        json.loads(line)["samples_per_s"] for line in run.metrics_file.read_text().splitlines()
    ]
    with safe_open(find_model(run.folder) / WEIGHTS, "pt") as saved:
        weights = sum(saved.get_tensor(key).numel() for key in saved.keys())  # noqa: SIM118
    return {
        "config": name,
        "weights": weights,
        "samples_per_s": round(statistics.median(speeds[SHORT:]), 2),
        "bytes_a_weight_a_rank": round((long - short) / (LONG - SHORT) / RANKS / weights, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=["zero1", "zero2", "zero3"])
    parser.add_argument("--fp32", action="store_true", help="for a device that only emulates bf16")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        made_up_data(Path(scratch), 64)
        for name in given.configs:
            print(json.dumps(measure(name, Path(scratch), given.fp32)), flush=True)


if __name__ == "__main__":
    main()
