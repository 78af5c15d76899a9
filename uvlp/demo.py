"""The whole path on generated scenes, from drawing them to a score and a picture."""

import json
import time
from itertools import islice
from pathlib import Path
from typing import Any

import uvlp
from uvlp import folders, plots
from uvlp.config import load_recipe
from uvlp.data.corpus import prepare_text
from uvlp.data.listing import expression_lines
from uvlp.data.preparation import prepare_images
from uvlp.data.readers.box_options import DetectionFilter
from uvlp.data.shapes import write_shapes
from uvlp.data.skips import NoSkips
from uvlp.display import say
from uvlp.drawing import Panel, sheet
from uvlp.evaluation.evaluate import evaluate
from uvlp.model.exporting import export
from uvlp.tasks.files import TaskFiles
from uvlp.training.train import pretrain

SCENES, UNSEEN_SCENES, PANELS = 8000, 300, 8
MARK = ".uvlp-demo"


def demo(out: Path, steps: int | None = None) -> dict[str, Any]:
    folders.claim_open_folder(out, MARK, "uvlp demo")
    started, recipe = time.monotonic(), load_recipe("tiny")
    if steps:
        recipe = recipe.changed({"train": {"steps": steps}})
    scenes, unseen = out / "scenes", out / "unseen"
    size = recipe.model.image_size

    say(f"Drawing {SCENES:,} scenes and preparing them.")
    write_shapes(scenes, SCENES, seed=0)
    write_shapes(unseen, UNSEEN_SCENES, seed=1)
    prepare_images([scenes / "images"], scenes / "boxes.jsonl", out / "images", size)
    prepare_text([scenes / "sentences.txt"], out / "text")
    pretrain(recipe, out / "images", out / "text", out / "run")
    export(out / "run", out / "model")

    say(f"Asking about {UNSEEN_SCENES} scenes that the model has never seen.")
    records = expression_lines(unseen / "boxes.jsonl", DetectionFilter(), NoSkips())
    questions = [line for lines, _, _ in records for line in lines]
    folders.write_whole(out / "questions.jsonl", "".join(f"{json.dumps(q)}\n" for q in questions))
    TaskFiles(out / "questions.jsonl", unseen / "images").prepare(
        "refcoco", size, out / "questions"
    )
    right, wrong = (
        evaluate(
            "refcoco", str(out / "model"), TaskFiles(out / "questions"), None, shuffled
        ).figures
        for shuffled in (False, True)
    )
    model, asked = (
        uvlp.load(out / "model"),
        {unseen / "images" / q["image"]: q["text"] for q in questions},
    )
    shown = list(islice(asked.items(), PANELS))
    panels = [Panel.of(model.ground(image, text), image, text) for image, text in shown]
    plots.save(sheet(panels), out / "answers.png")
    summary = {
        "pointing": right["pointing"],
        "pointing_other_image": wrong["pointing"],
        "expressions": len(questions),
        "seconds": round(time.monotonic() - started),
        "picture": str(out / "answers.png"),
        "example": {"image": str(shown[0][0]), "text": shown[0][1]},
    }
    folders.write_whole(out / "summary.json", json.dumps(summary, indent=1) + "\n")
    return summary
