"""The five tasks on generated scenes, laid out as the real data sets are.

Every answer needs the picture: a text is as often true as false.
"""

import json
import pickle
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

from uvlp.config import Wording
from uvlp.data.expressions import expressions
from uvlp.data.records import Object, in_pixels
from uvlp.data.scenes import COLOURS, NUMBERS, OUTLINES, SIDE, boxes_line, draw, scene

PEOPLE = 10
Json = dict[str, Any]


def _name(item: Object) -> str:
    return f"{item.attributes[0]} {item.tag}"


def _absent(objects: list[Object], rng: Random) -> str:
    names = {_name(item) for item in objects}
    return rng.choice([n for c in COLOURS for tag in OUTLINES if (n := f"{c} {tag}") not in names])


class _Folder:
    """Its boxes.jsonl is no part of a real layout. It serves `uvlp detect --features --boxes`."""

    def __init__(self, path: Path, rng: Random) -> None:
        self.path, self.rng = path, rng
        path.mkdir()

    def scene(self, name: str) -> list[Object]:
        """Saved as a PNG whatever its name, as many of NLVR2's own files are misnamed."""
        objects = scene(self.rng)
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        draw(objects, self.rng).save(self.path / name, "PNG", compress_level=1)
        self.add("boxes.jsonl", boxes_line(name, objects))
        return objects

    def add(self, name: str, line: Json) -> None:
        with (self.path / name).open("a") as file:
            print(json.dumps(line), file=file)

    def write(self, name: str, content: Json) -> None:
        (self.path / name).write_text(json.dumps(content))


def _questions(objects: list[Object], rng: Random) -> Iterator[tuple[str, str, str]]:
    tags, colours = [o.tag for o in objects], [o.attributes[0] for o in objects]
    if lone := [item for item in objects if tags.count(item.tag) == 1]:
        item = rng.choice(lone)
        yield f"What colour is the {item.tag}?", item.attributes[0], "other"
    if lone := [item for item in objects if colours.count(item.attributes[0]) == 1]:
        item = rng.choice(lone)
        yield f"What shape is {item.attributes[0]}?", item.tag, "other"
    yield f"Is there a {_name(rng.choice(objects))}?", "yes", "yes/no"
    yield f"Is there a {_absent(objects, rng)}?", "no", "yes/no"
    yield "How many shapes are there?", str(len(objects)), "number"


def _vqa(folder: _Folder, sizes: dict[str, range]) -> None:
    subtypes = {"train": "train2014", "val": "val2014", "test": "test2015"}
    for split, numbers in sizes.items():
        subtype, questions, annotations = subtypes[split], [], []
        for image in numbers:
            objects = folder.scene(f"{subtype}/COCO_{subtype}_{image:012d}.jpg")
            for number, (question, answer, kind) in enumerate(_questions(objects, folder.rng)):
                ids = {"image_id": image, "question_id": 1000 * image + number}
                answers = [{"answer": answer, "answer_id": n + 1} for n in range(PEOPLE)]
                questions.append(ids | {"question": question})
                annotations.append(
                    ids
                    | {"multiple_choice_answer": answer, "answers": answers, "answer_type": kind}
                )
        head = {"data_type": "mscoco", "data_subtype": subtype}
        folder.write(
            f"v2_OpenEnded_mscoco_{subtype}_questions.json", head | {"questions": questions}
        )
        if split != "test":
            folder.write(
                f"v2_mscoco_{subtype}_annotations.json", head | {"annotations": annotations}
            )


def _claims(left: list[Object], right: list[Object]) -> set[str]:
    """All that is true of a pair."""
    sides = [
        {phrase for o in objects for phrase in (_name(o), o.tag, f"{o.attributes[0]} shape")}
        for objects in (left, right)
    ]
    return {
        *(f"There is a {phrase} in the left image." for phrase in sides[0]),
        *(f"There is a {phrase} in the right image." for phrase in sides[1]),
        *(f"There is a {phrase} in both images." for phrase in sides[0] & sides[1]),
    }


def _nlvr2(folder: _Folder, sizes: dict[str, range]) -> None:
    names = {"train": "train", "val": "dev", "test": "test1"}
    for own, numbers in sizes.items():
        split = names[own]
        for group in numbers[::4]:
            true = [
                _claims(
                    *(folder.scene(f"{split}/{split}-{group}-{pair}-img{n}.png") for n in (0, 1))
                )
                for pair in (0, 1)
            ]
            telling = sorted(true[0] ^ true[1])
            for number, sentence in enumerate(folder.rng.sample(telling, min(10, len(telling)))):
                for pair in (0, 1):
                    line = {"identifier": f"{split}-{group}-{pair}-{number}", "sentence": sentence}
                    folder.add(f"{split}.json", line | {"label": str(sentence in true[pair])})


def _snli_ve(folder: _Folder, sizes: dict[str, range]) -> None:
    for split, numbers in sizes.items():
        for image in numbers:
            objects, rng = folder.scene(f"flickr30k_images/{image}.jpg"), folder.rng
            hypotheses = {
                f"There is a {_name(rng.choice(objects))}.": "entailment",
                f"The {_name(rng.choice(objects))} is new.": "neutral",
                f"There is a {_absent(objects, rng)}.": "contradiction",
                f"The {_absent(objects, rng)} is new.": "contradiction",
            }
            caption = " and ".join(f"a {_name(item)}" for item in objects)
            for number, (text, label) in enumerate(hypotheses.items()):
                line = {"Flickr30K_ID": str(image), "pairID": f"{image}.jpg#{number}"}
                line |= {"sentence1": caption, "sentence2": text, "gold_label": label}
                folder.add(f"snli_ve_{split.replace('val', 'dev')}.jsonl", line)


def _caption(objects: list[Object], rng: Random) -> str:
    named = rng.sample(objects, max(2, len(objects) - rng.randint(0, 1)))
    listed = " and ".join(f"a {_name(item)}" for item in named)
    return f"{NUMBERS[len(objects)].capitalize()} shapes: {listed}."


def _retrieval(folder: _Folder, sizes: dict[str, range]) -> None:
    images = []
    for split, numbers in sizes.items():
        for image in numbers if split == "train" else numbers[::4]:  # scoring tries every pair
            objects = folder.scene(f"flickr30k-images/{image}.jpg")
            sentences = [{"raw": _caption(objects, folder.rng)} for _ in range(5)]
            images.append({"filename": f"{image}.jpg", "split": split, "sentences": sentences})
    folder.write("dataset_flickr30k.json", {"dataset": "flickr30k", "images": images})


def _refcoco(folder: _Folder, sizes: dict[str, range]) -> None:
    images: list[Json] = []
    annotations: list[Json] = []
    refs: list[Json] = []
    for split, numbers in sizes.items():
        for image in numbers:
            name = f"COCO_train2014_{image:012d}.jpg"
            images.append({"id": image, "file_name": name, "width": SIDE, "height": SIDE})
            for text, box in expressions(folder.scene(f"train2014/{name}"), folder.rng, Wording()):
                number, (x0, y0, x1, y1) = len(refs), in_pixels(box, SIDE, SIDE)
                annotations.append({"id": number, "bbox": [x0, y0, x1 - x0, y1 - y0]})
                ref = {"image_id": image, "ann_id": number, "split": split.replace("test", "testA")}
                refs.append(ref | {"sentences": [{"sent_id": number, "raw": text}]})
    folder.write("instances.json", {"images": images, "annotations": annotations})
    (folder.path / "refs(unc).p").write_bytes(pickle.dumps(refs, protocol=2))


def write_tasks(folder: Path, count: int, seed: int) -> None:
    """Each has `count` scenes to train on, a fifth as many to validate, and as many to test."""
    few = max(count // 5, 8)
    sizes = {
        "train": range(1, count + 1),
        "val": range(count + 1, count + few + 1),
        "test": range(count + few + 1, count + 2 * few + 1),
    }
    writers = {
        "vqa": _vqa,
        "nlvr2": _nlvr2,
        "snli-ve": _snli_ve,
        "retrieval": _retrieval,
        "refcoco": _refcoco,
    }
    for task, write in writers.items():
        write(_Folder(folder / task, Random(f"{seed} {task}")), sizes)
