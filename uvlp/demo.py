"""The whole path on generated scenes, from drawing them to a score and a picture."""

import json
import time
from itertools import islice
from pathlib import Path
from typing import Any

import uvlp
from uvlp import folders, plots, runs
from uvlp.config import load_recipe
from uvlp.data.corpus import prepare_text
from uvlp.data.listing import expression_lines
from uvlp.data.preparation import prepare_images
from uvlp.data.readers.boxes import DetectionFilter
from uvlp.data.shapes import write_shapes
from uvlp.data.skips import NoSkips
from uvlp.display import say
from uvlp.drawing import Panel, sheet
from uvlp.errors import UserError
from uvlp.scoring import pointing, read_questions
from uvlp.training.pretrain import pretrain

SCENES, UNSEEN_SCENES, PANELS = 8000, 300, 8
MARK = ".uvlp-demo"


def demo(out: Path, steps: int | None = None) -> dict[str, Any]:
    if out.exists() and not (out / MARK).exists() and (out.is_file() or any(out.iterdir())):
        raise UserError(f"{out} exists and was not made by `uvlp demo`; choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    (out / MARK).touch()
    started, recipe = time.monotonic(), load_recipe("tiny")
    if steps:
        recipe = recipe.changed({"train": {"steps": steps}})
    scenes, unseen = out / "scenes", out / "unseen"

    say(f"Drawing {SCENES:,} scenes and preparing them.")
    write_shapes(scenes, SCENES, seed=0)
    write_shapes(unseen, UNSEEN_SCENES, seed=1)
    prepare_images(
        [scenes / "images"], scenes / "boxes.jsonl", out / "images", recipe.model.image_size
    )
    prepare_text([scenes / "sentences.txt"], out / "text")
    pretrain(recipe, out / "images", out / "text", out / "run")
    runs.export(out / "run", out / "model")

    say(f"Asking about {UNSEEN_SCENES} scenes that the model has never seen.")
    records = expression_lines(unseen / "boxes.jsonl", DetectionFilter(), NoSkips())
    lines = [f"{json.dumps(line)}\n" for lines, _, _ in records for line in lines]
    folders.write_whole(out / "questions.jsonl", "".join(lines))
    questions, model = (
        read_questions(out / "questions.jsonl", unseen / "images"),
        uvlp.load(out / "model"),
    )
    shown = islice({question.image: question for question in questions}.values(), PANELS)
    panels = [
        Panel.of(model.ground(question.image, question.text), question.image, question.text)
        for question in shown
    ]
    plots.save(sheet(panels), out / "answers.png")
    summary = pointing(model, questions) | {
        "seconds": round(time.monotonic() - started),
        "picture": str(out / "answers.png"),
        "example": {"image": questions[0].image, "text": questions[0].text},
    }
    folders.write_whole(out / "summary.json", json.dumps(summary, indent=1) + "\n")
    return summary
