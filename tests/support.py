"""A very small model, its data, and real processes to train it in."""

import json
import multiprocessing
import os
import socket
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import yaml
from safetensors.torch import load_file

from uvlp.config import load_recipe
from uvlp.runs import WEIGHTS, find_model

# Adam and clipping hide wrong gradients at gentler settings than these.
MICRO = {
    "extends": "tiny",
    "model": {
        "image_size": 32,
        "vision_depths": [2, 1],
        "fusion_width": 32,
        "dropout": 0,
        "compile": "off",
    },
    "train": {
        "steps": 20,
        "batch": 8,
        "micro_batch": 2,
        "lr": 1e-3,
        "new_lr_scale": 2,
        "eps": 1e-6,
        "warmup": 0,
        "weight_decay": 0.1,
    },
    "objectives": {"rem_weight": 2},
    "data": {"expressions": 2},
    "checkpoint": {"every": 1000},
    "log": {"every": 1, "validate_every": 1000},
    "ranks": {"timeout": 120},
}


@dataclass
class Data:
    scenes: Path
    images: Path
    text: Path
    recipe_file: Path

    @classmethod
    def make(cls, folder):
        from uvlp.data.corpus import prepare_text
        from uvlp.data.preparation import prepare_images
        from uvlp.data.shapes import write_shapes

        data = cls(folder / "scenes", folder / "images", folder / "text", folder / "micro.yaml")
        write_shapes(data.scenes, 60, seed=0, tasks=True)
        prepare_images([data.scenes / "images"], data.scenes / "boxes.jsonl", data.images, size=32)
        prepare_text([data.scenes / "sentences.txt"], data.text)
        data.recipe_file.write_text(yaml.safe_dump(MICRO))
        return data

    def recipe(self, **changes):
        return load_recipe(str(self.recipe_file)).changed(changes)

    def command(self, out, *flags, config="zero1_fp32"):
        words = ["pretrain", self.recipe_file, "--images", self.images, "--text", self.text]
        return [*map(str, [*words, "--out", out, "--deepspeed_config", config, *flags])]

    def job(self, **changes):
        """The job that `pretrain` would build, with the same first weights."""
        import torch

        from uvlp.model.building import new_model
        from uvlp.objectives.sources import PretrainingData

        recipe = self.recipe(**changes)
        data = PretrainingData(recipe, self.images, self.text)
        torch.manual_seed(recipe.train.seed)
        return data.job(
            new_model(recipe.model, data.parts, data.new_vocabulary, fitted=data.fitted),
            torch.device("cpu"),
        )


def as_if_wide(rank):
    """Has the small model's linear layers take the way that a real model's do."""
    from uvlp.model import layers

    layers._WORTHWHILE_WEIGHTS = 0


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _rank(arguments, environment, log, before):
    os.environ.update(environment)
    with Path(log).open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.stdout.reconfigure(line_buffering=True)
    if before:
        before(int(environment.get("RANK", 0)))
    from uvlp.cli.main import main

    for command in arguments if isinstance(arguments[0], list) else [arguments]:
        main([*map(str, command)])


_PRELOADED = [
    "uvlp.evaluation.ablation",
    "deepspeed.runtime.engine",
    "deepspeed.runtime.zero.muon.muon_optimizer",  # which every engine imports as it starts
    "deepspeed.checkpoint.ds_to_universal",
    "uvlp.drawing",
    "tyro",
]


class Ranks:
    """`uvlp ARGUMENTS` in new processes, forked from one that has already paid for the imports.

    A list of such lists is run in turn. `before(rank)` runs first, for a test to plant a fault.
    """

    def __init__(self, arguments, count=1, before=None, start="forkserver"):
        context = multiprocessing.get_context(start)
        context.set_forkserver_preload(_PRELOADED)
        self._folder, self.processes = tempfile.TemporaryDirectory(), []
        self._logs = [Path(self._folder.name) / str(rank) for rank in range(count)]
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": count}
        for rank, log in enumerate(self._logs):
            place = meeting | {"RANK": rank, "LOCAL_RANK": rank} if count > 1 else {}
            environment = {key: str(value) for key, value in place.items()}
            environment["XDG_CACHE_HOME"] = os.environ.get("XDG_CACHE_HOME", "")
            own = arguments(rank) if callable(arguments) else arguments
            process = context.Process(target=_rank, args=(own, environment, log, before))
            process.start()
            self.processes.append(process)

    @property
    def outputs(self):
        return [log.read_text() if log.exists() else "" for log in self._logs]

    def wait(self, seconds=240):
        """The exit codes."""
        deadline = time.monotonic() + seconds
        for process in self.processes:
            process.join(max(0, deadline - time.monotonic()))
        codes = [process.exitcode for process in self.processes]
        self.kill()
        assert None not in codes, f"still running after {seconds} s: {self.outputs}"
        return codes

    def kill(self):
        for process in self.processes:
            process.kill()
            process.join()

    def succeed(self):
        assert set(self.wait()) == {0}, "\n".join(self.outputs)
        return self.outputs[0]

    def fail(self):
        """The first rank's output, once every rank has ended with a message and no traceback."""
        assert set(self.wait()) == {1}, "\n".join(self.outputs)
        assert all("uvlp: " in text and "Traceback" not in text for text in self.outputs), (
            self.outputs
        )
        return self.outputs[0]


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def metrics(run):
    path = run / "metrics.jsonl"
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def weights(model):
    return load_file(find_model(model) / WEIGHTS)


def largest_difference(ours, theirs):
    assert ours.keys() == theirs.keys()
    return max((ours[name] - theirs[name]).abs().max().item() for name in ours)


def relative_error(ours, theirs, start):
    """The distance between two results, as a share of how far training moved the weights."""

    def distance(a, b):
        return sum((a[name] - b[name]).square().sum().item() for name in a) ** 0.5

    return distance(ours, theirs) / distance(theirs, start)


def ds_config_file(folder, name, fp32=False, **changes):
    """A shipped config, perhaps in fp32, with `changes` laid over it."""
    from uvlp.training.ds_config import SHIPPED

    config = json.loads((SHIPPED / f"{name}.json").read_text())
    if fp32:
        config = {"zero_optimization": config["zero_optimization"]}
    for key, value in changes.items():
        config[key] = config.get(key, {}) | value if isinstance(value, dict) else value
    path = folder / f"{name}-changed.json"
    path.write_text(json.dumps(config))
    return path
