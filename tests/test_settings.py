"""Recipes, flags and DeepSpeed configs."""

import json
import subprocess
import sys

import pytest
import torch

from uvlp.cli.main import COMMANDS
from uvlp.cli.recipes import parse, parse_for_model
from uvlp.cli.tasks import FinetuneOptions
from uvlp.cli.training import PretrainOptions
from uvlp.config import TrainSettings, built_in_recipes, load_recipe
from uvlp.data.stream import Plan
from uvlp.errors import UserError
from uvlp.training import ds_config
from uvlp.training.optimizer import learning_rate


def flags(*words):
    return parse(PretrainOptions, "uvlp pretrain", [*words, "--out", "run"])[0]


@pytest.mark.parametrize("name", ["base", "paper"])
def test_the_papers_schedule(name):
    train = load_recipe(name).train
    assert (train.steps, train.batch) == (100_000, 512)
    rates = [learning_rate(step, train.steps, train) for step in (5000, 10_000, 55_001, 100_000)]
    assert rates == pytest.approx([1.5e-5, 3e-5, 1.5e-5, 0], abs=1e-9)


@pytest.mark.parametrize("name", built_in_recipes())
def test_a_runs_config_is_a_recipe_that_gives_the_same_settings(tmp_path, name):
    (tmp_path / "config.yaml").write_text(load_recipe(name).as_yaml())
    assert load_recipe(str(tmp_path / "config.yaml")) == load_recipe(name) == flags(name)


def test_flags_go_over_a_file_which_goes_over_its_parent(tmp_path):
    text = "extends: tiny\r\ntrain:\r\n  lr: 1e-4\r\n  epochs: 2\r\nlog:\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode("utf-8-sig"))
    recipe = flags(str(tmp_path / "mine.yaml"), "--objectives.no-mlm", "--train.micro_batch=4")
    assert (recipe.train.lr, recipe.train.epochs, recipe.train.steps) == (1e-4, 2, None)
    assert (recipe.objectives.mlm, recipe.train.micro_batch, recipe.model.image_size) == (
        False,
        4,
        64,
    )
    assert flags(str(tmp_path / "mine.yaml"), "--train.steps", "7").train.epochs is None


def test_a_bare_on_or_off_means_what_it_says(tmp_path):
    (tmp_path / "mine.yaml").write_text("model: {compile: on, attributes: off}")
    model = load_recipe(str(tmp_path / "mine.yaml")).model
    assert (model.compile, model.attributes) == ("on", "off")


def test_a_flag_can_pick_another_fine_tuning_schedule():
    words = ["vqa", "base", "--data=d", "--out=o", "--model.finetuning=small", "--train.lr=5e-5"]
    train = parse_for_model(FinetuneOptions, "uvlp finetune", words)[2].train
    assert (train.steps, train.batch, train.lr) == (1000, 32, 5e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train:\n  step: 3", "train.step: Extra inputs"),
        ("trian:\n  steps: 3", "trian"),
        ("train:\n  steps: 3\n  epochs: 1", "either steps or epochs"),
        ("train:\n  steps: 3\ntrain:\n  lr: 1", "train.* twice"),
        ("train: [", "not YAML"),
        ("train: !!python/object:os.system {}", "not YAML"),
        ("- tiny", "must hold sections"),
        ("objectives: {mlm: no, mtp: no, rem: no}", "leave one on"),
    ],
)
def test_a_wrong_recipe_is_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=f"mine.yaml.*{message}"):
        load_recipe(str(tmp_path / "mine.yaml"))


def load(folder, **content):
    train = TrainSettings(batch=16, micro_batch=4)
    (folder / "ds.json").write_text(json.dumps({"zero_optimization": {"stage": 2}} | content))
    return ds_config.load(
        folder / "ds.json", train, Plan.of(train, ["text", "image"], 0, 2), torch.device("cpu")
    )


@pytest.mark.parametrize(("recipe", "name"), [("tiny", "zero1_fp32"), ("small", "zero1")])
def test_a_cpu_takes_bf16_only_where_it_pays(monkeypatch, recipe, name):
    monkeypatch.setattr(ds_config, "is_fast", lambda *_: True)
    assert ds_config.find_file(None, torch.device("cpu"), load_recipe(recipe).model).stem == name


def test_a_bare_bf16_config_accumulates_in_fp32_and_takes_the_recipes_batch(tmp_path):
    config = load(
        tmp_path, bf16={"enabled": True}, train_batch_size="auto", gradient_accumulation_steps=4
    )
    assert config["data_types"]["grad_accum_dtype"] == config["communication_data_type"] == "fp32"
    assert config["train_batch_size"] == 32


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"train_batch_size": 16}, "makes it 32 .*counts text micro-batches"),
        ({"gradient_clipping": 5}, "--train.clip"),
        ({"optimizer": {"type": "AdamW", "params": {"lr": 1}}}, "--train.lr"),
        ({"optimizer": {"type": "Lamb"}}, "lamb"),
        ({"scheduler": {"type": "WarmupLR"}}, "recipe owns"),
        ({"zero_optimization": {"stage": 0}, "bf16": {"enabled": True}}, "stage to 1, 2 or 3"),
    ],
)
def test_a_config_that_disagrees_explains_itself(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, **content)


def test_every_command_gives_help_without_the_slow_imports():
    program = """
import sys
from contextlib import suppress
from uvlp.cli.main import COMMANDS, main
for name in COMMANDS:
    with suppress(SystemExit):
        main([*name.split(), "--help"])
sys.exit("numpy" in sys.modules)
"""
    shown = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert shown.count("usage:") == len(COMMANDS)
