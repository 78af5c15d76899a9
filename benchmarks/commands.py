"""Seconds for every command and Python entry point, on generated scenes and on ten times as many.

Each command is a fresh process, so its time includes the imports. `detect` downloads two models.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from itertools import islice
from pathlib import Path

import uvlp

SEED = 7  # which nothing was tuned on
_STORES = "--images images --text text"
_FEATURES = "--features --backbone resnet18.a1_in1k --backbone-size 128"
# In the order of use. {n} is 1 or 10.
_GROWING = [
    f"shapes --out scenes --count {{n}}000 --seed {SEED}",
    "expressions scenes/boxes.jsonl",
    "prepare images scenes/images --boxes scenes/boxes.jsonl --size 64 --out images",
    "prepare text scenes/sentences.txt --out text",
    "prepare task vqa --data scenes/vqa --size 64 --out vqa",
    "verify images",
    "inspect images --count {panels}",
    f"pretrain tiny {_STORES} --train.steps {{n}}0 --out run",
    f"profile tiny {_STORES} --steps {{n}}",
    "finetune vqa run --data vqa --train.steps {n}0 --out tuned",
    "evaluate vqa tuned --data vqa --split train",
    "predict tuned --batch questions.jsonl --images scenes/images",
    "detect few --size 384 --out found.jsonl",
    f"detect some --boxes some.jsonl {_FEATURES} --out regions.jsonl",
    "prepare images --boxes regions.jsonl --regions 4 --out regions",
    "dictionary --images regions --words 64 --out words.safetensors",
    "pretrain wfh-tiny --images regions --text text --train.steps {n}0 --out wfh",
    "tsne wfh --images regions --text text",
]
_FIXED = [
    "--help",
    "pretrain tiny --help",
    "finetune vqa run --help",
    "evaluate --help",
    "pretrain tiny --train.stpes 3",
    "doctor",
    "fetch small",
    "export run --out model",
    "ground model scenes/images/000000.png circle",
    "explain model scenes/images/000000.png circle",
]
_IMPORTS = {
    "torch": "import torch",
    "and the encoders": "import timm; from transformers import BertForMaskedLM",
    "and the trainer": "import timm, deepspeed, ffcv; from transformers import BertForMaskedLM",
}


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return round(time.perf_counter() - start, 3)


def _python(*words: str, until: str | None = None) -> None:
    """Runs to its end, or is killed at the first line that holds `until`."""
    with subprocess.Popen(
        [sys.executable, *words], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        lines = []
        for line in process.stderr or ():
            lines.append(line)
            if until and until in line:
                process.kill()
                return
    if until or (process.returncode and "stpes" not in "".join(lines)):
        sys.exit(f"{' '.join(words)} failed: {''.join(lines)}")


def _command(line: str, until: str | None = None) -> float:
    seconds = _seconds(partial(_python, "-m", "uvlp", *line.split(), until=until))
    print(f"{seconds:8.2f}  {line}", file=sys.stderr)
    return seconds


def _take_some(scale: int) -> None:
    """Parts of the scenes, for the commands that are slow for each picture."""
    with Path("scenes/boxes.jsonl").open() as file:
        lines = list(islice(file, 100 * scale))
    Path("some.jsonl").write_text("".join(lines))
    names = [json.loads(line)["image"] for line in lines]
    for folder, own in (("some", names), ("few", names[: 3 * scale])):
        Path(folder).mkdir()
        for name in own:
            os.link(f"scenes/images/{name}", f"{folder}/{name}")
    questions = (json.dumps({"image": name, "text": "How many shapes?"}) for name in names)
    Path("questions.jsonl").write_text("\n".join(questions))


def _entry_points() -> dict[str, float]:
    model, tuned = uvlp.load("model"), uvlp.load("tuned")
    pictures = sorted(Path("some").iterdir())
    one, text = pictures[0], "the red circle on the left"
    calls: dict[str, Callable[[], object]] = {
        "load": partial(uvlp.load, "model"),
        "ground": partial(model.ground, one, text),
        "predict": partial(tuned.predict, one, text),
        "embed": partial(model.embed, one, text),
        "explain": partial(model.explain, one, text),
    }
    for count in (100, 1000):
        pairs = [(picture, text) for picture in pictures[:count]]
        calls[f"ground_many {count}"] = partial(model.ground_many, one, [text] * count)
        calls[f"predict_many {count}"] = partial(tuned.predict_many, pairs)
    return {name: min(_seconds(call) for _ in range(3)) for name, call in calls.items()}


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    growing: dict[str, list[float]] = {line: [] for line in _GROWING}
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for scale in (1, 10):
            for line in _GROWING:
                growing[line].append(_command(line.format(n=scale, panels=6 * scale)))
                if line.startswith("shapes"):
                    _take_some(scale)
            for path in Path().iterdir() if scale == 1 else ():
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        figures = {
            "growing": growing,
            "fixed": {line: _command(line) for line in _FIXED},
            "first step": _command(f"pretrain tiny {_STORES} --out first", until="step 1/"),
            "imports": {
                name: _seconds(partial(_python, "-c", code)) for name, code in _IMPORTS.items()
            },
            "python": _entry_points(),
        }
    print(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
