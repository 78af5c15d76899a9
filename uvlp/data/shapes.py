"""`uvlp shapes`: generated scenes with their boxes, sentences about other scenes, and tasks."""

import json
from pathlib import Path
from random import Random

from uvlp import folders
from uvlp.data.scenes import NUMBERS, boxes_line, draw, scene
from uvlp.data.shape_tasks import write_tasks

SCENES_FOR_A_TASK_SCENE = 4
# They hold every word of the tasks, so that a vocabulary made from them serves those too.
_SENTENCES = [
    "A {colour} {tag} is {relation} a {other_colour} {other_tag}.",
    "There is a {colour} {tag} on the {side}.",
    "The {tag} on the {side} is {colour}.",
    "The {colour} {tag} is {size} than the {other_colour} {other_tag}.",
    "How many shapes are there in the image? {count}: a {colour} {tag} and more.",
    "What colour is the new shape? It is a {colour} {tag}, in both images.",
]


def _sentence(rng: Random) -> str:
    objects = scene(rng)
    one, other = rng.sample(objects, 2)
    return rng.choice(_SENTENCES).format(
        colour=one.attributes[0],
        tag=one.tag,
        other_colour=other.attributes[0],
        other_tag=other.tag,
        relation="left of" if one.box[0] < other.box[0] else "right of",
        side="left" if one.box[0] + one.box[2] < 1 else "right",
        size="larger" if one.box[2] - one.box[0] > other.box[2] - other.box[0] else "smaller",
        count=NUMBERS[len(objects)].capitalize(),
    )


def write_shapes(out: Path, count: int, seed: int, tasks: bool = False) -> None:
    rng = Random(seed)
    with folders.writing(out, "scenes") as folder:
        (folder / "images").mkdir()
        with (folder / "boxes.jsonl").open("w") as boxes:
            for number in range(count):
                name, objects = f"{number:06d}.png", scene(rng)
                draw(objects, rng).save(folder / "images" / name, compress_level=1)
                print(json.dumps(boxes_line(name, objects)), file=boxes)
        (folder / "sentences.txt").write_text("".join(f"{_sentence(rng)}\n" for _ in range(count)))
        if tasks:
            write_tasks(folder, max(count // SCENES_FOR_A_TASK_SCENE, 8), seed)
        folders.seal(folder, "scenes", {"count": count, "seed": seed})
