"""`make bench` and `make gpu-check`: runs stages in turn, and reports the latest of each.

python -m benchmarks.stages gpu-check [STAGE...]
"""

import json
import platform
import subprocess
import sys
import time
from pathlib import Path

import torch

_STEP = ["benchmarks.step", "base", "--sides"]
# One compilation of `base` a stage, so that each can run alone on a machine lent for minutes.
_GPU_BENCH = {
    "kernels": ["benchmarks.kernels"],
    "step": [*_STEP, "uvlp"],
    "step-eager": [*_STEP, "uvlp", "stock", "--compile", "off"],
    "stock": [*_STEP, "stock"],
    "stock-plain": [*_STEP, "stock-plain"],
}
_CPU_BENCH = {
    "kernels": ["benchmarks.kernels"],
    "step-light": [
        "benchmarks.step",
        "light",
        "--batch=16",
        "--micro-batch",
        "8",
        "16",
        "--steps=6",
    ],
    "step-base": ["benchmarks.step", "base", "--micro-batch", "4", "8", "--steps=2"],
}
_ANY_BENCH = {
    "wfh": ["benchmarks.wfh"],
    "retrieval": ["benchmarks.retrieval", "base"],
    "loader": ["benchmarks.loader"],
}
_GPU_TESTS = {
    "kernel-tests": ["pytest", "-q", "-m", "gpu", "tests/kernels"],
    "training": ["pytest", "-q", "-m", "gpu", "tests/training"],
}


def main() -> None:
    name, *wanted = sys.argv[1:]
    on_gpu = torch.cuda.is_available()
    if name == "gpu-check" and not on_gpu:
        sys.exit("gpu-check needs a CUDA device; `make bench` runs on any")
    bench = (_GPU_BENCH if on_gpu else _CPU_BENCH) | _ANY_BENCH
    stages = _GPU_TESTS | bench if name == "gpu-check" else bench
    if unknown := set(wanted) - set(stages):
        sys.exit(f"no stage {', '.join(unknown)}; there are {', '.join(stages)}")
    path = Path("reports") / f"{name}.json"
    path.parent.mkdir(exist_ok=True)
    report = json.loads(path.read_text()) if path.exists() else {}
    for stage in wanted or stages:
        print(f"== {stage}", flush=True)
        start = time.monotonic()
        done = subprocess.run(
            [sys.executable, "-m", *stages[stage]], stdout=subprocess.PIPE, text=True
        )
        print(done.stdout)
        is_json = not done.returncode and stage not in _GPU_TESTS
        report[stage] = {
            "command": " ".join(["python -m", *stages[stage]]),
            "device": torch.cuda.get_device_name() if on_gpu else f"{platform.machine()} cpu",
            "torch": torch.__version__,
            "passed": not done.returncode,
            "seconds": round(time.monotonic() - start),
            "result": json.loads(done.stdout) if is_json else done.stdout.splitlines()[-40:],
        }
        path.write_text(json.dumps(report, indent=1))
    print(f"Report: {path}")
    sys.exit(not all(report[stage]["passed"] for stage in wanted or stages))


if __name__ == "__main__":
    main()
