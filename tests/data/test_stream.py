"""What a step sees depends only on the seed and the step."""

from collections import Counter

import huggingface_hub
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from uvlp.config import TrainSettings, load_recipe
from uvlp.data.order import Order
from uvlp.data.stream import Plan, Stream, Turn
from uvlp.errors import UserError
from uvlp.objectives import inspection

BOTH = ["text", "image"]


@given(samples=st.integers(1, 3000), seed=st.integers(0, 2**32 - 1), epoch=st.integers(0, 10**6))
def test_an_epoch_and_the_held_out_part_cover_every_sample_once(samples, seed, epoch):
    order = Order("image", samples, 50, seed)
    trained = order.ids(epoch * order.epoch + np.arange(order.epoch))
    held_out = order.ids(-1 - np.arange(order.held_out))
    assert sorted([*trained, *held_out]) == list(range(samples))
    assert np.array_equal(
        held_out, Order("image", samples, 50, 0).ids(-1 - np.arange(order.held_out))
    )


def test_orders_are_unrelated_across_epochs_seeds_and_sources():
    """Above all, line n of a captions file must not meet image n: the data is unpaired."""
    places = np.arange(5000)
    orders = [
        places,
        Order("image", 5000, 0, 0).ids(places),
        Order("image", 5000, 0, 0).ids(places + 5000),
        Order("image", 5000, 0, 1).ids(places),
        Order("text", 5000, 0, 0).ids(places),
    ]
    assert np.abs(np.corrcoef(orders) - np.eye(5)).max() < 0.05


@given(
    share=st.integers(1, 24),
    ranks=st.integers(1, 4),
    micro_batch=st.integers(1, 30),
    pattern=st.sampled_from(["ti", "it", "tiii", "ttti", "iitt"]),
    held_out=st.integers(0, 40),
)
def test_ranks_share_out_every_position_once_and_take_the_same_turns(
    share, ranks, micro_batch, pattern, held_out
):
    train = TrainSettings(batch=share * ranks, micro_batch=micro_batch, pattern=pattern)
    plans = [Plan.of(train, BOTH, rank, ranks) for rank in range(ranks)]
    for turns_of, expected in [
        (lambda plan: plan.training(3), range(2 * train.batch, 3 * train.batch)),
        (lambda plan: plan.validation(held_out), range(-held_out, 0)),
    ]:
        turns = [turns_of(plan) for plan in plans]
        assert len({tuple(turn.modality for turn in own) for own in turns}) == 1
        for modality in BOTH:
            parts = [turn.positions for own in turns for turn in own if turn.modality == modality]
            assert sorted(n for part in parts for n in part if n >= -held_out) == list(expected)
            assert all(len(part) for part in parts)
            assert modality == "text" or all(
                len(part) == plans[0].micro_batch <= micro_batch for part in parts
            )


def test_text_and_images_take_turns():
    plan = Plan.of(TrainSettings(batch=8, micro_batch=4), BOTH, 0, 1)
    assert plan.modalities == ("text", "image", "text", "image")


def test_a_batch_that_ranks_cannot_share_is_refused():
    with pytest.raises(UserError, match="cannot be shared among 3 ranks"):
        Plan.of(TrainSettings(batch=8), BOTH, 0, 3)


def images_of(packed, patches):
    return packed.visual[::patches] // patches


def seen(job, step, ranks, micro_batch):
    """Every sequence of an update, with the pixels and the flip that it is joined to."""
    sequences, train = Counter(), TrainSettings(batch=8, micro_batch=micro_batch)
    stream = Stream(job, job.data.store.loader(micro_batch), torch.device("cpu"))
    for rank in range(ranks):
        for batch in stream.micro_batches(Plan.of(train, BOTH, rank, ranks).training(step)):
            packed, is_text = batch.inputs.passes["fusion"], batch.payload is None
            lengths = packed.rows.filled.sum(1) - (0 if is_text else len(job.model.patch_boxes))
            images = [0] * len(lengths) if is_text else images_of(packed, job.model.patches)
            for image, ids in zip(images, packed.ids.split(lengths.tolist()), strict=True):
                picture = None if is_text else batch.payload[image].numpy().tobytes()
                flip = not is_text and batch.inputs.sight.flips[image].item()
                sequences[tuple(ids.tolist()), picture, flip] += 1
    return sequences


def test_ranks_and_micro_batches_do_not_change_what_a_step_sees(data):
    job = data.job()
    assert seen(job, 8, ranks=1, micro_batch=8) == seen(job, 8, ranks=4, micro_batch=1)
    assert seen(job, 8, 1, 8) != seen(data.job(train={"seed": 1}), 8, 1, 8)


def test_each_epoch_draws_an_image_afresh_and_its_boxes_follow_the_flip(data):
    job = data.job()
    positions = np.arange(57 * 12)
    turn = Turn("image", positions[job.payload_ids(positions) == job.payload_ids(positions)[0]])
    stream = Stream(job, job.data.store.loader(12), torch.device("cpu"))
    (batch,) = stream.micro_batches([turn])
    assert {*batch.inputs.sight.flips.tolist()} == {False, True}
    assert len({*batch.inputs.asked["mtp"].targets.tolist()}) > 1
    shown = job.model.vision.normalise(batch.payload, batch.inputs.sight.flips)
    images = images_of(batch.inputs.passes["fusion"], job.model.patches)[12:]
    for image, (x0, y0, x1, y1) in zip(
        images, batch.inputs.asked["rem"].targets.tolist(), strict=True
    ):
        assert (
            shown[image, :, int(16 * (y0 + y1)), int(16 * (x0 + x1))].max() > 0.5
        )  # no background


def test_inspect_draws_tags_where_the_flipped_pixels_are(data, tmp_path, monkeypatch):
    from uvlp.cli.main import main
    from uvlp.objectives import sheets

    panels, sheet = [], sheets.sheet
    monkeypatch.setattr(sheets, "sheet", lambda own, **how: panels.extend(own) or sheet(own, **how))
    main(["inspect", str(data.images), "--count", "6", "--plot", str(tmp_path / "sheet.png")])
    assert len(panels) == 6 and (tmp_path / "sheet.png").is_file()
    for panel in panels:
        assert len(panel.marks) >= 2 and panel.patches.any()
        for x0, y0, x1, y1 in (panel.box, *(mark.box for mark in panel.marks)):
            assert max(panel.picture.getpixel((int(16 * (x0 + x1)), int(16 * (y0 + y1))))) > 120


@pytest.mark.filterwarnings("error::UserWarning")
def test_inspect_needs_no_weights(data, tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert inspection.inspect(load_recipe("small"), data.images, 2).width > 100
