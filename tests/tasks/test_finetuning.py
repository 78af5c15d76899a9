"""Fine-tuning, scoring and answering, through the commands."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import uvlp
from tests.support import Ranks, largest_difference, metrics, weights
from uvlp.cli.main import main
from uvlp.errors import UserError
from uvlp.model.exporting import export
from uvlp.tasks.preparation import read_splits
from uvlp.tasks.registry import TASKS

SHORT = ["--train.steps", 4, "--train.batch", 4, "--train.eps", 1e-6, "--log.every", 1]
SHORT += ["--task.adapt-batch", 4, "--data.held-out", 5, "--deepspeed_config", "zero1_fp32"]


def printed(output):
    return [json.loads(line) for line in output.splitlines() if line.startswith("{")]


@pytest.fixture(scope="module")
def tuned(data, finished_run, tmp_path_factory):
    """A folder of a run and a store for each task, and the tasks' scores."""
    out, commands = tmp_path_factory.mktemp("tuned"), []
    for task in TASKS:
        store = ["--data", out / f"{task}-store"]
        commands += [
            [
                "prepare",
                "task",
                task,
                "--data",
                data.scenes / task,
                "--size",
                32,
                "--out",
                store[1],
            ],
            ["finetune", task, finished_run, *store, "--out", out / task, *SHORT],
            ["evaluate", task, out / task, *store, "--json", "--predictions", out / f"{task}.json"],
        ]
    profiled = ["--data", out / "vqa-store", "--out", out / "profile", "--profile", *SHORT]
    commands.insert(3, ["finetune", "vqa", finished_run, *profiled])
    commands[-4] += ["--plot", out / "top.png"]
    return out, {scores["task"]: scores for scores in printed(Ranks(commands).succeed())}


def check_the_runs(data, out, scores):
    for task, kind in TASKS.items():
        examples = read_splits(kind, data.scenes / task)[scores[task]["split"]]
        assert (scores[task]["step"], scores[task]["examples"]) == (4, len(examples))
        assert len(json.loads((out / f"{task}.json").read_text())) == len(examples)
        assert f"val/loss/{task}" in metrics(out / task)[-1]
    assert "loss/mlm" in metrics(out / "nlvr2/adaptation")[-1]
    assert (out / "top.png").is_file()
    assert json.loads((out / "profile/report.json").read_text())["phases"]["image"]["fusion"] > 0
    assert not any(own["trained_on_these"] for own in scores.values())
    submitted = json.loads((out / "vqa.json").read_text())
    assert {tuple(map(type, entry.values())) for entry in submitted} == {(int, str)}
    assert submitted[0].keys() == {"question_id", "answer"}


def check_python_answers_as_evaluate_does(data, out, tmp_path):
    export(out / "nlvr2", tmp_path / "model")
    model, folder = uvlp.load(tmp_path / "model"), data.scenes / "nlvr2/dev"
    examples = read_splits(TASKS["nlvr2"], data.scenes / "nlvr2")["dev"]
    scored = {entry["id"]: entry for entry in json.loads((out / "nlvr2.json").read_text())}
    inputs = [([folder / f"{name}.png" for name in e.images], e.text) for e in examples]
    answers = model.predict_many(inputs)
    assert [a["score"] for a in answers] == pytest.approx(
        [scored[e.id]["score"] for e in examples], abs=2e-3
    )
    assert model.predict(*inputs[3])["score"] == pytest.approx(answers[3]["score"], abs=1e-5)
    with pytest.raises(UserError, match="takes 2 pictures"):
        model.predict(inputs[0][0][0], "One picture.")
    with pytest.raises(UserError, match="was fine-tuned for nlvr2; run `uvlp finetune vqa`"):
        model.task("vqa")


def check_two_ranks_give_what_one_does(out, finished_run, scores, tmp_path):
    commands = []
    for task in ("nlvr2", "retrieval"):
        store = ["--data", out / f"{task}-store"]
        tune = ["finetune", task, finished_run, *store, "--out", tmp_path / task, *SHORT]
        commands += [[*tune, "--train.stop-at", 2, "--train.micro-batch", 1], tune]
    commands += [
        ["evaluate", task, out / task, "--data", out / f"{task}-store", "--json"] for task in TASKS
    ]
    for theirs in printed(Ranks(commands, 2).succeed()):
        assert theirs == scores.pop(theirs["task"])
    assert not scores
    assert "task.negatives was" in Ranks([*tune, "--task.negatives", 9]).fail()
    sharded = [
        ["finetune", task, finished_run, "--data", out / f"{task}-store", *SHORT[:-1], "zero3"]
        for task in ("nlvr2", "vqa")
    ]
    Ranks([[*own, "--out", tmp_path / f"bf16-{own[1]}"] for own in sharded], 2).succeed()
    for task in ("nlvr2", "vqa"):
        ours, theirs = (metrics(run)[-1] for run in (tmp_path / f"bf16-{task}", out / task))
        assert ours[f"loss/{task}"] == pytest.approx(theirs[f"loss/{task}"], rel=0.05)
    for task in ("nlvr2", "retrieval"):
        assert largest_difference(weights(tmp_path / task), weights(out / task)) < 1e-4


def test_every_task_trains_scores_and_answers_alike_on_any_ranks(
    data, finished_run, tuned, tmp_path
):
    """One test, so that only one worker pays for the five runs."""
    out, scores = tuned
    check_the_runs(data, out, scores)
    check_python_answers_as_evaluate_does(data, out, tmp_path)
    check_two_ranks_give_what_one_does(out, finished_run, scores, tmp_path)


def test_a_head_that_was_never_trained_is_refused(data, finished_run):
    output = Ranks(["evaluate", "vqa", finished_run, "--data", data.scenes / "vqa"]).fail()
    assert "has not been fine-tuned" in output


def test_embed_and_explain_see_the_picture_and_the_words(data, finished_run, tmp_path, capsys):
    model, (one, other) = uvlp.load(finished_run), sorted((data.scenes / "images").iterdir())[:2]
    both, alone = model.embed(one, "red circle"), model.embed(text="red circle")
    assert (both.tokens.shape, both.patches.shape, alone.patches) == ((4, 32), (4, 4, 32), None)
    assert np.array_equal(both.pooled, model.embed(Image.open(one), "red circle").pooled)
    assert not np.allclose(both.pooled, model.embed(other, "red circle").pooled)
    words, maps = zip(*model.explain(one, "Red zebra?"), strict=True)
    assert words == ("Red", "zebra", "?")
    assert all(own.shape == (4, 4) and 0 < own.sum() < 1 for own in maps)
    main(["explain", str(finished_run), str(one), "red circle", "--plot", str(tmp_path / "a.png")])
    assert (tmp_path / "a.png").is_file()
    shutil.copy(one, tmp_path)
    (tmp_path / "own.jsonl").write_text(json.dumps({"image": one.name, "text": "red circle"}))
    main(["predict", str(finished_run), "--batch", str(tmp_path / "own.jsonl")])
    (answer,) = printed(capsys.readouterr().out)
    assert answer["point"] == pytest.approx(model.ground(one, "red circle").point)


def test_the_attention_that_is_shown_is_the_one_that_is_used(finished_run):
    from tests.model.stock import packed
    from uvlp.data.sequences import Text

    layer, rows = uvlp.load(finished_run).model.bert.encoder.layer[0], torch.randn(5, 32)
    mixed = []
    layer.attention.output.dense.register_forward_pre_hook(lambda _, given: mixed.append(given[0]))
    layer(rows, packed([Text([1] * 5, [0])], [0], 0).rows, None)
    expected = layer.attention_weights(rows)[0] @ layer.attention.self.value(rows)
    assert torch.allclose(mixed[0], expected, atol=1e-5)


def shorten_the_table(rank):
    from uvlp.evaluation import ablation

    whole = ablation._table
    ablation._table = lambda *given: whole(*given)._replace(
        columns={"VQA": ("vqa", "score")}, rows=whole(*given).rows[:2]
    )


def test_an_ablation_resumes_and_prints_its_table(data, tmp_path):
    (tmp_path / "short.yaml").write_text("train: {steps: 2, batch: 4}\ndata: {held_out: 0}")
    command = ["ablate", data.recipe_file, "--images", data.images, "--text", data.text]
    command += ["--data", data.scenes, "--out", tmp_path / "out", "--train.steps", 2]
    command += ["--finetuning", tmp_path / "short.yaml", "--seeds", 0]
    assert "--fit crop" in Ranks([*command, "--data.fit", "crop"]).fail()
    assert not (tmp_path / "out/None").exists()
    output = Ranks([command, [*command, 1]], before=shorten_the_table).succeed()
    figures = json.loads((tmp_path / "out/figures.json").read_text())
    assert output.count("has already finished") == 3  # seed 0's one pre-training and two tunings
    mean, spread = 100 * np.mean(own := figures["MLM"]["VQA"]), 100 * np.std(own, ddof=1)
    assert f"| MLM | {mean:.1f} ± {spread:.1f} (69.9) |" in output
    assert "loss/rem" not in metrics(tmp_path / "out/MLM/seed-1/pretrained")[-1]
