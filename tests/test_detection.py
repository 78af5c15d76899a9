"""`uvlp detect`, on very small detectors with random weights."""

import json
import shutil
import string

import pytest
import torch
import transformers
from PIL import Image

from tests.support import Ranks
from uvlp.data.preparation import prepare_images
from uvlp.detection.detectors import load_detector
from uvlp.detection.nouns import commonest_nouns
from uvlp.errors import UserError

CPU = torch.device("cpu")
NARROW = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    torch.manual_seed(0)
    backbone = transformers.TimmBackboneConfig(backbone="resnet10t", out_indices=[4])
    sizes = {
        f"{part}_{key}": n
        for part in ("encoder", "decoder")
        for key, n in [("layers", 1), ("ffn_dim", 16)]
    }
    labels = dict(enumerate(["cat", "N/A", "hot dog"]))
    config = transformers.DetrConfig(
        backbone_config=backbone, d_model=32, num_queries=6, id2label=labels, init_std=0.3, **sizes
    )
    model, folder = transformers.DetrForObjectDetection(config), tmp_path_factory.mktemp("detr")
    for (
        name,
        buffer,
    ) in model.model.backbone.named_buffers():  # or folding the norms would be trivial
        buffer.uniform_(0.5, 1.5) if name.endswith(("var", "weight")) else buffer.normal_(std=0.1)
    model.save_pretrained(folder)
    size = {"shortest_edge": 64, "longest_edge": 128}
    transformers.DetrImageProcessor(size=size).save_pretrained(folder)
    return str(folder)


def assert_same_boxes(ours, result, names):
    theirs = zip(result["labels"].tolist(), result["scores"].tolist(), result["boxes"], strict=True)
    theirs = [(names[label], score, box.tolist()) for label, score, box in theirs]
    assert ours
    for item in ours:
        assert any(
            (tag, pytest.approx(score, abs=1e-3)) == (item["tag"], item["score"])
            and item["box"]
            == pytest.approx(
                [min(max(0, e), s) for e, s in zip(box, [96, 64] * 2, strict=True)], abs=0.2
            )
            for tag, score, box in theirs
        )


def test_boxes_are_those_of_the_stock_model(data, detr):
    picture = Image.open(data.scenes / "images/000000.png").resize((96, 64))
    detector = load_detector(detr, CPU, None, [])
    (ours,) = detector([detector.resized(picture)], [picture.size], 0)
    processor = transformers.AutoImageProcessor.from_pretrained(detr)
    stock = transformers.AutoModelForObjectDetection.from_pretrained(detr)
    outputs = stock(**processor(picture, return_tensors="pt"))
    (result,) = processor.post_process_object_detection(outputs, 0, [(64, 96)])
    assert_same_boxes(ours, result, stock.config.id2label)
    with pytest.raises(UserError, match="only OWL-ViT and OWLv2"):
        load_detector(detr, CPU, None, ["cat"])


def test_owlv2_takes_words_and_its_padding_does_not_shift_boxes(data, tmp_path):
    torch.manual_seed(0)
    letters = [*string.ascii_lowercase, *(f"{letter}</w>" for letter in string.ascii_lowercase)]
    vocabulary = {
        piece: n for n, piece in enumerate(["!", *letters, "<|startoftext|>", "<|endoftext|>"])
    }
    config = transformers.Owlv2Config(
        text_config=NARROW | {"vocab_size": len(vocabulary)},
        vision_config=NARROW | {"image_size": 64, "patch_size": 16},
        projection_dim=16,
    )
    stock = transformers.Owlv2ForObjectDetection(config).eval()
    for head in (stock.box_head, stock.class_head):
        for weight in head.parameters():
            torch.nn.init.normal_(weight, std=0.1)
    processor = transformers.Owlv2Processor(
        transformers.Owlv2ImageProcessor(size={"height": 64, "width": 64}),
        transformers.CLIPTokenizer(vocabulary, [], pad_token="!", model_max_length=16),
    )
    for part in (stock, processor):
        part.save_pretrained(tmp_path)
    picture, words = Image.open(data.scenes / "images/000000.png").resize((96, 64)), ["ox", "cat"]
    (ours,) = load_detector(str(tmp_path), CPU, None, words)([picture], [picture.size], 0)
    inputs = processor(picture, [f"a photo of a {word}" for word in words], return_tensors="pt")
    (result,) = processor.post_process_grounded_object_detection(stock(**inputs), 0, [(64, 96)])
    assert_same_boxes(ours, result, words)


def test_nouns_are_the_heads_of_noun_phrases():
    text = [
        "A brown dog runs on the beach.",
        "The dog is sitting in front of a red car, by the side.",
    ]
    assert commonest_nouns(text, 5) == ["dog", "beach", "car"]
    text = ["A red bus, a large bed and the two dogs near a school bus."]
    assert commonest_nouns(text, 5) == ["bus", "bed", "dogs"]


def small_parts(rank):
    from uvlp.detection import detect

    detect.PART = 2


def die_in_the_third_part(rank):
    import os

    from uvlp.detection.parts import Parts

    small_parts(rank)
    write = Parts.write
    Parts.write = lambda parts, n, lines: os._exit(9) if n == 2 else write(parts, n, lines)


def label_no_early_picture(rank):
    from uvlp.detection.labeller import Labeller

    small_parts(rank)
    decode = Labeller._decode
    Labeller._decode = lambda own, work: decode(own, work) if work.file.number >= 4 else 1 / 0


def test_a_killed_job_resumes_on_two_ranks_and_feeds_prepare(data, detr, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for file in sorted((data.scenes / "images").iterdir())[:7]:
        shutil.copy(file, folder)
    (folder / "page.jpg").write_text("<html>")
    whole, broken, mine = (tmp_path / f"{name}.jsonl" for name in ("whole", "broken", "mine"))
    command = ["detect", folder, "--detector", detr, "--min-score", 0.01, "--out"]
    mine.write_text("my own labels")
    commands = [
        [*command, whole],
        [*command, whole],
        [*command, whole, "--sample", 3],
        [*command, mine],
    ]
    output = Ranks(commands).fail()
    assert "Skipped 1: not a readable picture" in output and "already finished" in output
    assert "would be lost" in output and mine.read_text() == "my own labels"
    assert (tmp_path / "whole.png").is_file()

    assert Ranks([*command, broken], before=die_in_the_third_part).wait() == [9]
    assert not broken.exists()
    Ranks([*command, broken], 2, before=label_no_early_picture).succeed()
    assert broken.read_text() == whole.read_text()
    assert "page.jpg" in (tmp_path / "broken.jsonl.skipped").read_text()
    labelled = sum(bool(json.loads(line)["objects"]) for line in whole.read_text().splitlines())
    assert len(prepare_images([folder], whole, tmp_path / "store", 32)) == labelled > 0
