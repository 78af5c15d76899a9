"""Stopping, and going on with the same command."""

import os
import signal

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support import (
    Ranks,
    ds_config_file,
    largest_difference,
    metrics,
    relative_error,
    wait_until,
    weights,
)
from tests.training.plain import train_plainly
from tests.training.test_zero import FP32_TOLERANCE, HALF_TOLERANCE
from uvlp.errors import STOPPED_EARLY, UserError
from uvlp.runs import Run, find_model

DROPOUT = ["--model.dropout", 0.1]


def without_speed(run):
    return [
        {key: value for key, value in line.items() if key.startswith(("step", "loss", "grad"))}
        for line in metrics(run)
    ]


def charted_steps(run):
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    return [event.step for event in events.Scalars("loss/mlm")]


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken") / "run"
    Ranks(data.command(run, *DROPOUT)).succeed()
    return run


@pytest.mark.parametrize(("config", "ranks"), [("zero1", 2), ("zero3", 2), ("zero2_fp16", 1)])
def test_stopping_mid_epoch_and_past_an_epochs_end_changes_no_bit(data, tmp_path, config, ranks):
    def train(run, *flags):
        return Ranks(
            data.command(run, *DROPOUT, "--train.steps", 10, *flags, config=config), ranks
        ).succeed()

    train(tmp_path / "whole")
    train(tmp_path / "broken", "--train.stop-at", 3)  # an epoch of 57 images ends within step 8
    train(tmp_path / "broken", "--train.stop-at", 8)
    assert "Resuming from step 8" in train(tmp_path / "broken")
    assert largest_difference(weights(tmp_path / "broken"), weights(tmp_path / "whole")) == 0
    assert without_speed(tmp_path / "broken") == without_speed(tmp_path / "whole")
    assert charted_steps(tmp_path / "broken") == list(range(1, 11))


def die_after_step_7(rank):
    from uvlp.training.trainer import Trainer

    update = Trainer.update
    Trainer.update = lambda self, given: (
        os.kill(os.getpid(), signal.SIGKILL) if given.step == 8 else update(self, given)
    )


def test_steps_after_the_last_checkpoint_are_taken_again_and_logged_once(data, unbroken, tmp_path):
    run = tmp_path / "run"
    command = data.command(run, *DROPOUT, "--checkpoint.every", 4)
    assert Ranks(command, before=die_after_step_7).wait() == [-signal.SIGKILL]
    assert metrics(run)[-1]["step"] == 7
    with pytest.raises(UserError, match=r"has not finished.*run@4"):
        find_model(run)
    assert find_model(f"{run}@4") == Run(run).checkpoint(4)
    assert "Resuming from step 4" in Ranks(command).succeed()
    assert largest_difference(weights(run), weights(unbroken)) == 0
    assert without_speed(run) == without_speed(unbroken)
    assert charted_steps(run) == list(range(1, 21))
    assert Run(run).saved_steps() == [12, 16, 20]
    assert "already finished" in Ranks(command).succeed()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
def test_a_signal_to_one_rank_saves_and_stops_all(data, tmp_path, number):
    run = tmp_path / "run"
    ranks = Ranks(data.command(run, "--train.steps", 10_000), 2)
    wait_until(lambda: metrics(run))
    os.kill(ranks.processes[1].pid, number)
    assert ranks.wait() == [STOPPED_EARLY] * 2
    assert Run(run).saved_steps() == [metrics(run)[-1]["step"]]


def warn_while_setting_up(rank):
    from uvlp.training.setup import Setup

    Setup.announce = lambda _: signal.raise_signal(signal.SIGUSR1)


def test_slurms_warning_outside_the_loop_asks_for_a_requeue(data, tmp_path):
    assert Ranks(data.command(tmp_path / "run"), before=warn_while_setting_up).wait() == [75]


def test_a_spent_time_budget_saves_and_stops(data, unbroken, tmp_path):
    run = tmp_path / "run"
    assert Ranks(data.command(run, *DROPOUT, "--checkpoint.minutes", 0.001)).wait() == [
        STOPPED_EARLY
    ]
    assert Run(run).saved_steps() == [1]
    Ranks(data.command(run, *DROPOUT)).succeed()
    assert largest_difference(weights(run), weights(unbroken)) == 0


def wander(data, folder, legs, fp32, before=None):
    """Trains one run in equal legs, each on other ranks or another ZeRO stage."""
    for leg, (ranks, name) in enumerate(legs, 1):
        config = ds_config_file(folder, name, fp32)
        command = data.command(
            folder / "run", "--train.stop-at", 20 * leg // len(legs), config=config
        )
        Ranks(command, ranks, before).succeed()
    return folder / "run"


LEGS = [
    (2, "zero1"),
    (1, "zero2"),
    (4, "zero3"),
    (2, "zero2_offload"),
    (2, "zero1"),
    (1, "zero3"),
    (1, "zero1"),
]


def test_other_ranks_and_stages_carry_on_at_the_same_sample(data, plain, tmp_path):
    run = wander(data, tmp_path, LEGS, fp32=True)
    assert largest_difference(weights(run), plain.weights) < FP32_TOLERANCE
    assert [line["grad_norm"] for line in metrics(run)] == pytest.approx(plain.norms, rel=1e-4)


def test_the_shipped_bf16_configs_convert_too(data, plain, tmp_path):
    run = wander(data, tmp_path, LEGS[:5], fp32=False)
    assert relative_error(weights(run), plain.weights, plain.start) < HALF_TOLERANCE


def drop_moments(rank):
    from uvlp.training.checkpoints import Checkpoints

    load = Checkpoints.load

    def load_and_forget(self, engine, step):
        load(self, engine, step)
        for state in engine.basic_optimizer.state.values():
            torch._foreach_zero_([state["exp_avg"], state["exp_avg_sq"]])

    Checkpoints.load = load_and_forget


def test_dropping_adams_moments_fails_both_comparisons(data, plain, tmp_path):
    ours = weights(wander(data, tmp_path, LEGS[:2], fp32=True, before=drop_moments))
    assert largest_difference(ours, plain.weights) > 100 * FP32_TOLERANCE
    assert relative_error(ours, plain.weights, plain.start) > HALF_TOLERANCE


def test_frozen_weights_survive_a_conversion_in_fp32(data, plain, tmp_path):
    run, frozen = tmp_path / "run", ["--model.frozen-blocks", 2, "--train.steps", 4]
    Ranks(data.command(run, *frozen, "--train.stop-at", 2, config="zero3"), 2).succeed()
    Ranks(data.command(run, *frozen, config="zero1")).succeed()
    unmoved = {name for name, weight in weights(run).items() if weight.equal(plain.start[name])}
    first_stage = ("vision.timm.patch_embed", "vision.timm.layers.0")
    assert unmoved == {
        name for name in plain.start if name.startswith(first_stage) or name.endswith("key.bias")
    }


def report_loss_scale(rank):
    from uvlp.training.trainer import Trainer

    measure = Trainer.metrics
    Trainer.metrics = lambda self, step: (
        measure(self, step) | {"scale": self.engine.optimizer.loss_scale}
    )


def test_each_precision_keeps_its_own_loss_scale_across_a_conversion(data, tmp_path):
    for step, config in enumerate(["zero2", "zero2_fp16", "zero2"], 1):
        Ranks(
            data.command(tmp_path / "run", "--train.stop-at", step, config=config),
            before=report_loss_scale,
        ).succeed()
    assert [line["scale"] for line in metrics(tmp_path / "run")] == [1, 2**14, 1]


def remember_only_ten(rank):
    from uvlp.model import memory

    memory.MAX_BYTES = 10 * 16 * 64 * 4


def test_remembered_features_change_nothing_and_resume_bit_for_bit(data, tmp_path):
    frozen = ["--model.frozen-blocks", 3]
    assert "features are kept" in Ranks(data.command(tmp_path / "whole", *frozen)).succeed()
    expected = train_plainly(data, model={"frozen_blocks": 3})
    assert largest_difference(weights(tmp_path / "whole"), expected.weights) < FP32_TOLERANCE
    for last in (9, 20):
        Ranks(
            data.command(tmp_path / "broken", *frozen, "--train.stop-at", last),
            before=remember_only_ten,
        ).succeed()
    assert largest_difference(weights(tmp_path / "broken"), weights(tmp_path / "whole")) == 0
