"""Data sets as they are published, and users' own lines."""

import json
import os
import pickle
import shutil
from collections import Counter

import pytest

from tests.data.test_box_formats import furnish, lxmert
from uvlp.config import load_recipe
from uvlp.errors import UserError
from uvlp.tasks import vqa
from uvlp.tasks.files import TaskFiles
from uvlp.tasks.preparation import read_splits
from uvlp.tasks.registry import TASKS

MODEL, REGION_MODEL = load_recipe("tiny").model, load_recipe("uvb-tiny").model


def own_file(folder, lines, name="own.jsonl"):
    (folder / name).write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, lines)), "utf-8")
    return folder / name


def test_vqa_trains_on_val_too_but_holds_out_whole_images(data, monkeypatch):
    monkeypatch.setattr(vqa, "HELD_OUT_QUESTIONS", 10)
    splits = read_splits(TASKS["vqa"], data.scenes / "vqa")
    trained = {example.images for example in splits["train"]}
    assert len(splits["val"]) == 10
    assert trained.isdisjoint(example.images for example in splits["val"])
    assert any("val2014" in name for (name,) in trained)
    assert {example.label for example in splits["test"]} == {None}


def test_no_generated_nlvr2_sentence_tells_its_own_label(data):
    examples = read_splits(TASKS["nlvr2"], data.scenes / "nlvr2")["train"]
    true, false = (Counter(e.text for e in examples if e.label == l) for l in ("True", "False"))  # noqa: E741
    assert true == false != Counter()


def test_snli_ve_never_reads_the_caption_and_drops_undecided_rows(tmp_path):
    row = {"Flickr30K_ID": "7", "sentence1": "The caption.", "sentence2": "A guess."}
    own_file(tmp_path, [row | {"gold_label": x} for x in ("neutral", "-")], "snli_ve_dev.jsonl")
    (example,) = read_splits(TASKS["snli-ve"], tmp_path)["dev"]
    assert example[1:4] == (("7",), "A guess.", "neutral")


def test_karpathys_restval_is_trained_on(tmp_path):
    images = [
        {"filename": f"{split}.jpg", "split": split, "sentences": [{"raw": "A dog."}]}
        for split in ("train", "restval", "test")
    ]
    (tmp_path / "dataset_coco.json").write_text(json.dumps({"images": images}))
    assert {k: len(v) for k, v in read_splits(TASKS["retrieval"], tmp_path).items()} == {
        "train": 2,
        "test": 1,
    }


def test_refcocos_pickle_cannot_run_code(data, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    shutil.copy(data.scenes / "refcoco/instances.json", tmp_path)
    (tmp_path / "refs(unc).p").write_bytes(pickle.dumps([Trap()]))
    with pytest.raises(UserError, match="could run code"):
        read_splits(TASKS["refcoco"], tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("task", "line", "message"),
    [
        ("snli-ve", {"image": "000000.png", "text": "x", "label": "maybe"}, r"own.jsonl:1.*label"),
        ("nlvr2", {"image": "000000.png", "text": "x", "label": True}, "the left one"),
        ("refcoco", {"image": "000000.png", "text": "x", "box": [50, 50, 9, 9]}, "not a size"),
        (
            "refcoco",
            {"image": "000000.png", "text": "x", "box": [0, 0, 0.5, 1]},
            "not in the pixels",
        ),
        ("vqa", {"image": "absent.png", "text": "x", "answer": "no"}, "no such picture"),
    ],
)
def test_a_wrong_line_is_named(data, tmp_path, task, line, message):
    with pytest.raises(UserError, match=message):
        TaskFiles(own_file(tmp_path, [line]), data.scenes / "images").open(task, MODEL)


def test_a_lost_picture_is_counted_and_a_changed_one_is_prepared_again(data, tmp_path):
    for name in ("000000.png", "000001.png"):
        shutil.copy(data.scenes / "images" / name, tmp_path)
    lines = [{"image": f"00000{n}.png", "question": "What?", "answer": 2} for n in range(3)]
    files = TaskFiles(own_file(tmp_path, lines))
    store = files.open("vqa", MODEL)
    assert store.splits == {"all": {"examples": 2, "left_out": 1, "unlabelled": 0}}
    assert store.examples("all")[1].answers == ("2",)
    assert files.open("vqa", MODEL).folder == store.folder
    shutil.copy(data.scenes / "images/000005.png", tmp_path / "000001.png")
    assert files.open("vqa", MODEL).fingerprint != store.fingerprint


@pytest.mark.parametrize(
    "caption", [b'"caf\xe9"', b'"half a \\ud83d"', b"7"], ids=["cp1252", "escape", "number"]
)
def test_a_caption_that_no_tokenizer_takes_is_named(tmp_path, caption):
    images = b'[{"filename": "a.jpg", "split": "train", "sentences": [{"raw": %b}]}]' % caption
    (tmp_path / "dataset.json").write_bytes(b'{"images": %b}' % images)
    with pytest.raises(UserError, match=r"example a\.jpg#0 has no text in UTF-8"):
        read_splits(TASKS["retrieval"], tmp_path)


def region_task(folder, rows, **options):
    (furnish(folder) / "regions.tsv").write_text("\n".join(rows))
    examples = own_file(folder, [{"image": "0.jpg", "text": "What?", "answer": "no"}])
    return TaskFiles(examples, regions=(folder / "regions.tsv",), **options)


def test_bad_regions_are_weighed_against_their_file_and_not_the_examples(tmp_path):
    sound, cut = ([lxmert(str(n))[:end] for n in range(1500)] for end in (None, -9))
    store = region_task(tmp_path, sound + cut[:1100]).open("vqa", REGION_MODEL)
    assert store.splits["all"]["examples"] == 1
    assert store.facts["skipped"] == {"a base64 field is cut or damaged": 1100}
    with pytest.raises(UserError, match="3 of 5 inputs cannot be used"):
        region_task(tmp_path, sound[:2] + cut[:3]).open("vqa", REGION_MODEL)
    with pytest.raises(UserError, match=r"nothing is left to keep.*no regions"):
        region_task(tmp_path, sound[1:3]).open("vqa", REGION_MODEL)


@pytest.mark.parametrize("most", [0, -1])
def test_a_picture_must_keep_a_region(tmp_path, most):
    with pytest.raises(UserError, match=f"--most-regions {most} must be at least 1"):
        region_task(tmp_path, [lxmert("0")], most_regions=most).open("vqa", REGION_MODEL)


def test_a_mended_vocabulary_is_read_again(tmp_path):
    files = region_task(tmp_path, [lxmert("0")])
    assert files.open("vqa", REGION_MODEL)[0].objects[0].tag == "hot dog"
    (tmp_path / "objects_vocab.txt").write_text("sausage\nyolk\ncat")
    assert files.open("vqa", REGION_MODEL)[0].objects[0].tag == "sausage"
