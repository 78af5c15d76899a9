"""Two ranks under every shipped config against a plain AdamW loop."""

import json

import pytest

from tests.support import (
    Data,
    Ranks,
    as_if_wide,
    ds_config_file,
    largest_difference,
    metrics,
    relative_error,
    weights,
)
from tests.training.plain import train_plainly
from uvlp.data.preparation import prepare_images
from uvlp.training.ds_config import SHIPPED

CONFIGS = sorted(path.stem for path in SHIPPED.glob("*.json"))
PATTERNS = {"ti": None, "it": as_if_wide}
FP32_TOLERANCE = 1e-5  # on every weight
HALF_TOLERANCE = 0.08  # on the distance, as a share of how far the weights moved


def norms(run):
    return [line["grad_norm"] for line in metrics(run)]


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("name", [name for name in CONFIGS if "fp" not in name])
def test_in_fp32_each_config_gives_the_plain_loops_weights(data, plain, tmp_path, name, pattern):
    config, run = ds_config_file(tmp_path, name, fp32=True), tmp_path / "run"
    Ranks(
        data.command(run, "--train.pattern", pattern, config=config), 2, PATTERNS[pattern]
    ).succeed()
    assert largest_difference(weights(run), plain.weights) < FP32_TOLERANCE
    assert norms(run) == pytest.approx(plain.norms, rel=1e-4)


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("name", CONFIGS)
def test_as_shipped_each_config_stays_close_to_the_plain_loop(data, plain, tmp_path, name, pattern):
    run = tmp_path / "run"
    Ranks(
        data.command(run, "--train.pattern", pattern, config=name), 2, PATTERNS[pattern]
    ).succeed()
    if "fp32" in name:
        assert largest_difference(weights(run), plain.weights) < FP32_TOLERANCE
    assert relative_error(weights(run), plain.weights, plain.start) < HALF_TOLERANCE
    assert norms(run) == pytest.approx(plain.norms, rel=0.1)


def drop_text_on_second_rank(rank):
    from uvlp.objectives.mlm import MaskedLanguageModelling as Mlm

    score = Mlm.score
    Mlm.score = lambda *given: score(*given)._replace(loss=score(*given).loss * (rank == 0))


def test_a_planted_bug_fails_both_comparisons(data, plain, tmp_path):
    Ranks(data.command(tmp_path / "run"), 2, before=drop_text_on_second_rank).succeed()
    ours = weights(tmp_path / "run")
    print(
        "MEASURED planted",
        relative_error(ours, plain.weights, plain.start),
        largest_difference(ours, plain.weights),
    )
    assert largest_difference(ours, plain.weights) > 100 * FP32_TOLERANCE
    assert relative_error(ours, plain.weights, plain.start) > 2 * HALF_TOLERANCE


def test_overlap_comm_under_zero1_loses_no_gradient(data, plain, tmp_path):
    config = ds_config_file(tmp_path, "zero1_fp32", zero_optimization={"overlap_comm": True})
    Ranks(data.command(tmp_path / "run", "--train.pattern", "it", config=config), 2).succeed()
    assert largest_difference(weights(tmp_path / "run"), plain.weights) < FP32_TOLERANCE


def test_neither_micro_batch_nor_workers_nor_recomputing_change_the_update(data, plain, tmp_path):
    flags = [
        "--train.micro-batch",
        1,
        "--train.pattern",
        "tiii",
        "--data.workers",
        2,
        "--model.recompute",
    ]
    # Spawned, as numba will not start decoding threads in a fork of the process that imported it.
    Ranks(data.command(tmp_path / "run", *flags), start="spawn").succeed()
    assert largest_difference(weights(tmp_path / "run"), plain.weights) < FP32_TOLERANCE


@pytest.mark.parametrize("name", ["zero2", "zero3"])
def test_ranks_with_nothing_to_predict_stay_in_step(data, tmp_path, name):
    """Most pictures get twins that no cue tells apart, so many micro-batches have no expression."""
    lines = [json.loads(line) for line in (data.scenes / "boxes.jsonl").read_text().splitlines()]
    for line in lines[10:]:
        line["objects"] = line["objects"][:1] * 2
    (tmp_path / "boxes.jsonl").write_text("\n".join(map(json.dumps, lines)))
    prepare_images([data.scenes / "images"], tmp_path / "boxes.jsonl", tmp_path / "images", size=32)
    sparse, run = (
        Data(data.scenes, tmp_path / "images", data.text, data.recipe_file),
        tmp_path / "run",
    )
    config = ds_config_file(tmp_path, name, fp32=True)
    Ranks(sparse.command(run, "--model.frozen-blocks", 1, config=config), 2).succeed()
    assert any("loss/rem" not in line for line in metrics(run))
    expected = train_plainly(sparse, model={"frozen_blocks": 1})
    assert largest_difference(weights(run), expected.weights) < FP32_TOLERANCE


@pytest.mark.parametrize("name", ["zero1", "zero2_offload", "zero3"])
def test_master_weights_start_from_the_exact_fp32_values(data, plain, tmp_path, name):
    flags = ["--train.steps", 1, "--train.lr", 1e-9]
    Ranks(data.command(tmp_path / "run", *flags, config=name), 2).succeed()
    assert largest_difference(weights(tmp_path / "run"), plain.start) < 1e-6
