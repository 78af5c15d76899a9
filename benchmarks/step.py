"""uvlp's training step and the stock one in turn, each in a fresh process at several settings."""

import argparse
import json
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import torch

from benchmarks.shapes import SHAPES

FIGURES = (
    "samples_per_s",
    "peak_gib",
    "activation_gib_per_image",
    "mfu",
    "gflop_per_sample",
    "matmul_gflop_per_s",
    "phases",
)


def run_side(side: str, fixed: list[str], tried: list[str]) -> dict[str, Any]:
    """A setting that fails, as one too large for the card will, is reported and not fatal."""
    done = subprocess.run([sys.executable, "-m", *fixed, *tried], capture_output=True, text=True)
    row: dict[str, Any] = {"side": side, "flags": " ".join(tried)}
    if done.returncode:
        row["failed"] = done.stderr.strip().splitlines()[-1:]
    else:
        row |= {key: value for key, value in json.loads(done.stdout).items() if key in FIGURES}
    print(json.dumps(row), file=sys.stderr, flush=True)
    return row


def measure(
    shapes: str,
    batch: int,
    micro_batches: list[int],
    compiling: list[bool],
    steps: int,
    sides: list[str],
) -> dict[str, Any]:
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        ours = ["uvlp", "profile", "base", *SHAPES[shapes].flags(Path(scratch) / "bert")]
        ours += [f"--train.batch={batch}", f"--steps={steps}", f"--out={scratch}/profile", "--json"]
        stock = ["benchmarks.stock", shapes, f"--batch={batch}", f"--steps={steps}"]
        for size, compiled in product(micro_batches, compiling):
            if "uvlp" in sides:
                mode = "on" if compiled else "off"
                rows.append(
                    run_side(
                        "uvlp", ours, [f"--train.micro-batch={size}", f"--model.compile={mode}"]
                    )
                )
            for side, windows in (("stock", ["--fused-windows"]), ("stock-plain", [])):
                if side in sides:
                    rows.append(
                        run_side(
                            "stock",
                            stock,
                            [f"--micro-batch={size}", *["--compile"] * compiled, *windows],
                        )
                    )
    best = {
        side: max((row.get("samples_per_s", 0) for row in rows if row["side"] == side), default=0)
        for side in ("uvlp", "stock")
    }
    ratio = best["uvlp"] / best["stock"] if all(best.values()) else None
    return {"shapes": shapes, "batch": batch, "best": best, "ratio": ratio, "rows": rows}


def main() -> None:
    on_gpu, sides = torch.cuda.is_available(), ["uvlp", "stock", "stock-plain"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", choices=list(SHAPES))
    parser.add_argument("--batch", type=int, default=512 if on_gpu else 8)
    parser.add_argument("--micro-batch", type=int, nargs="+", default=[64] if on_gpu else [2, 4])
    parser.add_argument(
        "--compile", choices=["on", "off"], nargs="+", default=["on" if on_gpu else "off"]
    )
    parser.add_argument("--sides", choices=sides, nargs="+", default=sides)
    parser.add_argument("--steps", type=int, default=3)
    given = parser.parse_args()
    compiling = [mode == "on" for mode in given.compile]
    result = measure(
        given.shapes, given.batch, given.micro_batch, compiling, given.steps, given.sides
    )
    print(json.dumps(result))
    sys.exit(not any(result["best"].values()))


if __name__ == "__main__":
    main()
