"""Exports, `uvlp.load` and answers."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from safetensors.torch import load_file, save_file

import uvlp
from uvlp import folders, runs
from uvlp.cli.main import main
from uvlp.data.stream import Stream, Turn
from uvlp.errors import UserError
from uvlp.model.exporting import export
from uvlp.model.grounding import Grounding


@pytest.fixture
def exported(finished_run, tmp_path):
    export(finished_run, tmp_path / "model")
    return tmp_path / "model"


def test_an_answer_is_in_the_pictures_own_pixels():
    logits = np.full((4, 4), -20, np.float32)
    logits[1, 2:4], logits[3, 0] = 20, 19  # the object, and a weaker blob apart from it
    answer = Grounding(logits, (800, 400))
    assert answer.point == pytest.approx((600, 150))
    assert answer.box == pytest.approx((400, 100, 800, 200))
    assert answer.heatmap.shape == (400, 800)
    assert (answer.heatmap[150, 600], answer.heatmap[350, 700]) == pytest.approx((1, 0), abs=0.01)


def test_a_model_that_sees_nothing_still_answers_inside_the_picture():
    answer = Grounding(np.full((7, 7), -1000, np.float32), (70, 70))
    assert all(0 <= value <= 70 for value in (*answer.point, *answer.box))


def test_ground_computes_what_validation_does(data, exported):
    grounder, job = uvlp.load(exported, "cpu"), data.job(data={"expressions": 1})
    job.model = grounder.model
    turn = Turn("image", np.array([-1]))
    (batch,) = Stream(job, job.data.store.loader(1), torch.device("cpu")).micro_batches([turn])
    sequences = batch.inputs.passes["fusion"]
    text = job.model.vocabulary.tokenizer.decode(sequences.ids[~sequences.is_tag[:, 0]].tolist())
    image = data.scenes / "images" / job.data.store[job.payload_ids(turn.positions)[0]].image
    expected = job(batch)["rem"].answers.view(4, 4)
    assert grounder.ground(image, text).logits == pytest.approx(expected.numpy(), abs=1e-5)


def test_a_turned_file_a_pil_image_and_a_batch_give_the_same_answer(data, exported, tmp_path):
    model, upright = (
        uvlp.load(exported),
        Image.open(data.scenes / "images/000000.png").resize((200, 100)),
    )
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    expected = model.ground(upright, "red circle")
    for answer in (
        model.ground(tmp_path / "turned.png", "Red  Circle"),
        model.ground_many(upright, ["the larger cross on the left"] * 70 + ["red circle"])[-1],
    ):
        assert answer.size == (200, 100)
        assert answer.logits == pytest.approx(expected.logits, abs=1e-5)


def test_loading_imports_neither_deepspeed_nor_ffcv(data, finished_run):
    program = (
        "import sys, uvlp; uvlp.load(sys.argv[1]).ground(sys.argv[2], 'cross').point;"
        "print(sorted({'deepspeed', 'ffcv'} & {*sys.modules}))"
    )
    command = [sys.executable, "-c", program, finished_run, data.scenes / "images/000000.png"]
    assert subprocess.check_output(command, text=True) == "[]\n"


def test_a_changed_or_incomplete_export_is_an_error(exported):
    weights = load_file(exported / runs.WEIGHTS)
    save_file(
        {name: value.clone() for name, value in weights.items() if name != "patch_head.bias"},
        exported / runs.WEIGHTS,
    )
    with pytest.raises(UserError, match=r"model\.safetensors has .* bytes"):
        uvlp.load(exported)
    (exported / folders.MANIFEST).unlink()
    folders.seal(exported, "export", {"step": 0})
    with pytest.raises(UserError, match=r"such as patch_head\.bias"):
        uvlp.load(exported)


def test_the_command_prints_json_alone_and_draws_over_nothing_but_its_own(
    data, exported, tmp_path, capfd
):
    image, plot = data.scenes / "images/000000.png", tmp_path / "plot.png"
    for _ in range(2):
        main(["ground", str(exported), str(image), r"cross $\bad{$", "--json", "--plot", str(plot)])
        answer = json.loads(capfd.readouterr().out)
    assert answer["point"] == list(uvlp.load(exported).ground(image, r"cross $\bad{$").point)
    assert Image.open(plot).width > 300
    before = image.read_bytes()
    with pytest.raises(SystemExit):
        main(["ground", str(exported), str(image), "cross", "--plot", str(image)])
    assert "would be lost" in capfd.readouterr().err
    assert image.read_bytes() == before
