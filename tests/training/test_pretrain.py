"""What a run leaves behind, its switches, and the real launchers."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import uvlp
from tests.support import Ranks, free_port, largest_difference, metrics, wait_until, weights
from tests.training.test_zero import FP32_TOLERANCE
from uvlp.config import load_recipe
from uvlp.errors import UserError
from uvlp.runs import Run

BIN, SCRIPT = Path(sys.executable).parent, Path(__file__).parents[2] / "launch/train.py"
SCORES = {f"{kind}/{name}" for kind in ("loss", "accuracy") for name in ("mlm", "mtp", "rem")}


def test_metrics_and_tensorboard_hold_every_figure_and_the_heatmaps(data, finished_run):
    expected = {"lr", "grad_norm", "samples_per_s", *SCORES, *(f"val/{name}" for name in SCORES)}
    assert metrics(finished_run)[-1].keys() == {"step", *expected}
    tags = EventAccumulator(str(finished_run / "tensorboard")).Reload().Tags()
    assert (set(tags["scalars"]), tags["images"]) == (expected, ["val/rem"])
    assert load_recipe(str(finished_run / "config.yaml")) == data.recipe()


def test_validation_counts_each_sample_once_on_any_number_of_ranks(data, finished_run, tmp_path):
    Ranks(data.command(tmp_path / "run", "--train.micro-batch", 1), 2).succeed()
    ours, theirs = metrics(tmp_path / "run")[-1], metrics(finished_run)[-1]
    for name in SCORES:
        assert ours[f"val/{name}"] == pytest.approx(theirs[f"val/{name}"], rel=1e-4)


@pytest.mark.parametrize(
    ("off", "absent"),
    [
        (["mlm", "mtp"], {"cls", "tag_location"}),
        (["rem"], {"patch_head"}),
        (["mtp", "rem"], {"vision", "tag_location", "patch_head"}),
    ],
)
def test_an_objective_that_is_off_has_no_loss_and_no_weights(data, tmp_path, off, absent):
    run, switches = tmp_path / "run", [f"--objectives.no-{name}" for name in off]
    output = Ranks(data.command(run, "--train.epochs", 0.5, *switches)).succeed()
    assert "4 steps of 8 come to 0.56 epochs of 57" in output
    assert {name for name in ("mlm", "mtp", "rem") if f"loss/{name}" not in metrics(run)[-1]} == {
        *off
    }
    owners = {name.partition(".")[0] for name in weights(run)}
    assert {"cls", "vision", "tag_location", "patch_head"} - owners == absent
    if "rem" in off:
        with pytest.raises(UserError, match="without REM"):
            uvlp.load(run).ground(data.scenes / "images/000000.png", "cross")


def test_init_starts_from_a_models_weights(data, finished_run, tmp_path):
    flags = ["--init", finished_run, "--train.steps", 1, "--train.lr", 1e-9, "--train.seed", 5]
    output = Ranks(data.command(tmp_path / "run", *flags, "--objectives.no-rem")).succeed()
    assert "left out: patch_head" in output
    theirs = {
        name: value for name, value in weights(finished_run).items() if "patch_head" not in name
    }
    assert largest_difference(weights(tmp_path / "run"), theirs) < 1e-6
    output = Ranks(data.command(tmp_path / "other", *flags, "--model.fusion-layers", 3)).fail()
    assert "model.fusion_layers is 2, not 3" in output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--images", "nowhere"], "nowhere does not exist"),
        (["--data.fit", "crop"], "prepare it again with --fit crop"),
        (["--train.batch", 0], "train.batch: Input should be greater"),
        (["--init", "tiny"], "tiny is a recipe"),
        (["--deepspeed_config", "absent.json"], "no DeepSpeed config absent.json"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_no_run(data, tmp_path, flags, message):
    output = Ranks(data.command(tmp_path / "run", *flags)).fail()
    assert message in output
    assert len(output.splitlines()) == 1
    assert not (tmp_path / "run").exists()


def launched(launcher, command, log):
    meeting = ["--master_addr", "127.0.0.1", "--master_port", str(free_port())]
    count = {"deepspeed": ["--num_gpus", "2"], "torchrun": ["--nproc_per_node", "2"]}[launcher]
    with log.open("w") as file:
        return subprocess.Popen(
            [BIN / launcher, *count, *meeting, SCRIPT, *command], stdout=file, stderr=file
        )


def test_no_rank_outlives_deepspeed_and_torchrun_finishes_the_run(data, plain, tmp_path):
    run, log = tmp_path / "run", tmp_path / "log"
    command = data.command(run, "--checkpoint.every", 1)
    launcher = launched("deepspeed", command, log)
    wait_until(lambda: metrics(run) or launcher.poll() is not None)
    family = psutil.Process(launcher.pid).children(recursive=True)
    os.kill(launcher.pid, signal.SIGTERM)
    assert launcher.wait() != 0
    wait_until(lambda: not any(p.is_running() and p.status() != "zombie" for p in family), 60)
    assert "Saved and stopped" in log.read_text()
    assert Run(run).saved_steps()[-1] < 20
    assert launched("torchrun", command, log).wait(240) == 0, log.read_text()
    assert largest_difference(weights(run), plain.weights) < FP32_TOLERANCE


def test_the_demo_learns_to_look_at_the_picture(tmp_path):
    out = tmp_path / "demo"
    output = Ranks(["demo", "--out", str(out), "--steps", "300"]).succeed()
    summary = json.loads((out / "summary.json").read_text())
    assert summary["pointing"] > summary["pointing_other_image"] + 0.2
    assert (out / "answers.png").is_file()
    assert "uvlp ground" in output.splitlines()[-1]


def test_deepspeeds_monitor_gets_our_metrics(finished_run):
    rows = (finished_run.parent / "csv/loss_rem.csv").read_text().splitlines()[1:]
    assert rows == [f"{line['step']},{line['loss/rem']}" for line in metrics(finished_run)]
