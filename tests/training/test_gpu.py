"""The training step on a real card: `make gpu-check`, or `pytest -m gpu`."""

import pytest
import torch

from tests.support import Ranks, largest_difference, metrics, relative_error, weights
from tests.training.test_zero import HALF_TOLERANCE

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
]


@pytest.mark.parametrize(
    ("config", "compiling"),
    [("zero1", "auto"), ("zero2_fp16", "off"), ("zero2_offload", "off"), ("zero3", "auto")],
)
def test_a_run_with_a_resume_follows_the_plain_cpu_loop(data, plain, tmp_path, config, compiling):
    run = tmp_path / "run"
    for last in (10, 20):
        command = data.command(
            run, "--model.compile", compiling, "--train.stop-at", last, config=config
        )
        output = Ranks(command, start="spawn").succeed()
        assert "1 x cuda" in output
        assert "all ranks use torch" not in output
    assert relative_error(weights(run), plain.weights, plain.start) < HALF_TOLERANCE
    assert [line["grad_norm"] for line in metrics(run)] == pytest.approx(plain.norms, rel=0.1)


def test_our_part_of_a_step_never_waits_for_the_device(data):
    from uvlp.data.stream import Plan, Stream

    job, plan = (
        data.job(model={"dropout": 0.1}).cuda(),
        Plan.of(data.recipe().train, ["text", "image"], 0, 1),
    )
    stream = Stream(job, job.data.store.loader(plan.micro_batch), torch.device("cuda"))
    try:
        for step, mode in enumerate(["default", "error"], 1):  # the first loads the kernels
            torch.cuda.set_sync_debug_mode(mode)
            for batch in stream.micro_batches(plan.training(step)):
                sum(score.loss for score in job(batch).values()).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert job.model.patch_head.weight.grad.abs().sum() > 0


def test_a_deterministic_resume_changes_no_bit(data, tmp_path):
    flags = ["--model.dropout", 0.1, "--train.deterministic"]
    for run, last in (("whole", 20), ("broken", 10), ("broken", 20)):
        Ranks(
            data.command(tmp_path / run, *flags, "--train.stop-at", last, config="zero1"),
            start="spawn",
        ).succeed()
    assert largest_difference(weights(tmp_path / "broken"), weights(tmp_path / "whole")) == 0
