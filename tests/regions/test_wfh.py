"""U-VisualBERT and WFH: features, the dictionary, the objectives, and whole runs."""

import json
from dataclasses import replace
from random import Random

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.cluster import MiniBatchKMeans

import uvlp
from tests.support import Ranks, ds_config_file, largest_difference, metrics, weights
from uvlp.data import dictionary
from uvlp.data.records import Object
from uvlp.data.stream import Stream, Turn
from uvlp.data.tags import Tags
from uvlp.errors import UserError


def job_of(data, regions, store="store", **changes):
    own = replace(data, images=regions.folder / store, recipe_file=regions.recipe)
    return own.job(**changes).eval()


def batch_of(job, modality, positions=range(4)):
    stream = Stream(job, job.data.store.loader(len(positions)), torch.device("cpu"))
    return next(stream.micro_batches([Turn(modality, np.array(positions))]))


def clusters(count):
    generator = torch.Generator().manual_seed(0)
    centres = 3 * torch.randn(40, 16, generator=generator)
    return centres[torch.arange(count) % 40] + torch.randn(count, 16, generator=generator)


def error(features, words):
    return torch.cdist(features, torch.as_tensor(words)).amin(1).square().mean()


def test_the_dictionary_quantises_as_well_as_scikit_learn():
    features = clusters(4000)
    words = dictionary.learn(features.repeat(8, 1).split(50), 64)
    theirs = MiniBatchKMeans(64, batch_size=512, random_state=0).fit(features).cluster_centers_
    assert error(features, words) < 1.05 * error(features, theirs.astype(np.float32))


def test_no_word_is_nan_or_noise_on_small_and_repeated_data():
    features = clusters(10).repeat(3, 1)
    words = dictionary.learn([features] * 8, 16)
    assert error(words, features) < 1e-4 > error(features, words)


def test_a_well_used_word_moves_by_equation_1():
    batches = [torch.zeros(512, 2)] * 20 + [torch.tensor([[1.0, 0], [3, 0]])]
    assert dictionary.learn(batches, 1)[0].tolist() == pytest.approx([0.002, 0])


def test_a_store_hands_back_each_objects_own_feature(data, regions):
    import base64

    job = job_of(data, regions)
    lines = map(json.loads, (regions.folder / "store.jsonl").read_text().splitlines())
    given, batch = {line["image"]: line["objects"] for line in lines}, batch_of(job, "image")
    for image, features in zip(batch.inputs.sight.ids, batch.payload, strict=True):
        own = given[job.data.store[image].image][:3]
        expected = b"".join(base64.b64decode(item["feature"]) for item in own)
        assert features[: len(own)].numpy().tobytes() == expected
        assert len({item["feature"] for item in own}) == len(own)


def test_a_masked_word_cannot_leak_through_the_hallucinator(data, regions):
    job = job_of(data, regions, objectives={"mask_rate": 1})

    def outputs(sentence, position):
        job.data.samples["text"] = [sentence] * 60
        batch = batch_of(job, "text", [position])
        ids = batch.inputs.passes["fusion"].ids[1:-1].tolist()
        return [piece == job.model.vocabulary.mask for piece in ids], job.encode(batch)["fusion"]

    fates = set()
    for position in range(12):
        (masked, one), (_, other) = (
            outputs(text, position) for text in ("red circle", "blue cross")
        )
        fates.add((all(masked), torch.equal(one, other)))
    assert (True, True) in fates and (False, False) in fates and (True, False) not in fates
    before = outputs("red circle", 0)[1]
    job.model.hallucinator.dictionary.mul_(-1)  # so the outputs do pass through it
    assert not torch.allclose(before, outputs("red circle", 0)[1])


def test_a_masked_region_and_the_mapping_losss_tags_do_not_reach_the_fusion_encoder(data, regions):
    job = job_of(data, regions)
    batch = batch_of(job, "image")
    before, hidden = job.encode(batch), ~batch.inputs.sight.shown[..., 0]
    batch.payload[:, : hidden.shape[1]][hidden] += 1
    batch.inputs.passes["hallucinator"].ids.fill_(7)
    after = job.encode(batch)
    assert hidden.any(1).all() and torch.equal(before["fusion"], after["fusion"])
    assert not torch.equal(before["hallucinator"], after["hallucinator"])


def test_a_masked_regions_tag_is_nearly_always_masked_too(data, regions):
    job, counts = job_of(data, regions, model={"attributes": "off"}), np.zeros((2, 2))
    objects = [Object("circle", (0, 0, 1, 1))] * 20
    for seed in range(200):
        (example,) = job.objectives[1].examples(objects, Random(seed))
        for n in range(20):
            counts[int(n in example.masked_regions), int(n + 1 in example.text.read)] += 1
    assert counts[:, 1] / counts.sum(1) == pytest.approx([0.15, 0.9], abs=0.03)
    assert counts[1].sum() / counts.sum() == pytest.approx(0.15, abs=0.01)


def test_attributes_are_off_added_or_appended(data, regions):
    vocabulary = job_of(data, regions).model.vocabulary
    objects = [Object("circle", (0, 0, 1, 1), attributes=["red"]), Object("cross", (0, 0, 0.5, 1))]
    circle, cross, red = (vocabulary.phrase(word)[0] for word in ("circle", "cross", "red"))
    off, add, append = (
        Tags.of(objects, [0, 1], vocabulary, way) for way in ("off", "add", "append")
    )
    assert (off.pieces, off.added) == ([circle, cross], [])
    assert (add.pieces, add.added) == ([circle, cross], [red, 0])
    assert (append.pieces, append.owners) == ([circle, cross, red], [0, 1, 0])


def test_a_dictionary_of_another_extractor_is_refused(data, regions):
    with pytest.raises(UserError, match="is for region features from resnet10t-"):
        job_of(data, regions, "other", model={"dictionary": regions.folder / "words"})


def test_wfh_resumes_on_other_ranks_keeps_its_dictionary_and_is_fine_tuned(data, regions, tmp_path):
    own, words = (
        replace(data, images=regions.store, recipe_file=regions.recipe),
        regions.folder / "words",
    )
    whole, broken, tuned = tmp_path / "whole", tmp_path / "broken", tmp_path / "tuned"
    task = ["--data", data.scenes / "nlvr2", "--regions", regions.folder / "nlvr2.jsonl"]
    sources = ["--images", regions.store, "--text", data.text]
    output = Ranks(
        [
            own.command(whole, "--model.dictionary", words),
            own.command(broken, "--model.dictionary", words, "--train.stop-at", 3),
            ["export", whole, "--out", tmp_path / "model"],
            ["finetune", "nlvr2", tmp_path / "model", *task, "--out", tuned, "--train.steps", 2],
            ["evaluate", "nlvr2", tuned, *task, "--predictions", tmp_path / "answers.json"],
            ["tsne", whole, *sources, "--plot", tmp_path / "tsne.png"],
            ["profile", regions.recipe, *sources, "--steps", 1, "--out", tmp_path / "profile"],
            [*own.command(tmp_path / "no", "--init", whole, "--images", regions.folder / "other")],
        ]
    ).fail()
    assert "samples/s at" in output and "is for region features from" in output
    sharded = ds_config_file(tmp_path, "zero3", fp32=True)
    Ranks(own.command(broken, "--model.dictionary", words, config=sharded), 2).succeed()
    # Only the first rank learns the dictionary, here the same one, and the other must get it.
    in_bf16 = own.command(tmp_path / "bf16", "--model.dictionary-words", 8, config="zero1")
    Ranks(in_bf16, 2).succeed()
    for loss in ("loss/mapping", "loss/mlm"):
        assert metrics(tmp_path / "bf16")[0][loss] == pytest.approx(
            metrics(whole)[0][loss], rel=0.02
        )
    assert largest_difference(weights(broken), weights(whole)) < 1e-4
    assert torch.equal(
        weights(tmp_path / "model")["hallucinator.dictionary"], load_file(words)["words"]
    )
    losses = {"mlm", "mtp", "feature", "object", "attribute", "mapping"}
    assert {f"loss/{name}" for name in losses} <= metrics(whole)[-1].keys()

    first = json.loads((data.scenes / "nlvr2/dev.json").read_text().splitlines()[0])
    pair = [f"{first['identifier'][:-2]}-img{side}.png" for side in (0, 1)]
    answer = uvlp.load(tuned, regions=task[-1]).predict(pair, first["sentence"])
    scored = json.loads((tmp_path / "answers.json").read_text())[0]
    assert answer["score"] == pytest.approx(scored["score"], abs=1e-4)


def test_features_are_refused_for_boxes_that_are_of_other_pictures(data, regions, tmp_path):
    lines = [json.loads(line) for line in (data.scenes / "boxes.jsonl").read_text().splitlines()]
    shifted = [line | {"width": 256} if n % 4 == 0 else line for n, line in enumerate(lines)]
    (tmp_path / "boxes.jsonl").write_text("\n".join(map(json.dumps, shifted)))
    command = ["detect", data.scenes / "images", "--features", "--boxes", tmp_path / "boxes.jsonl"]
    command += ["--backbone", f"local-dir:{regions.folder}/backbone0", "--backbone-size", 32]
    assert "15 of 60 records" in Ranks([*command, "--out", tmp_path / "out.jsonl"]).fail()
    assert not (tmp_path / "out.jsonl").exists()
