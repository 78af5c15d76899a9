"""From a data set as it was published to a task's store: its images, and its examples by split."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from uvlp import folders
from uvlp.data.beton import encode
from uvlp.data.conversion import quick_square
from uvlp.data.parallel import in_order
from uvlp.data.preparation import check_size
from uvlp.data.readers.conventions import OVERHANG
from uvlp.data.readers.image_sources import ImageSources
from uvlp.data.readers.lines import NOT_TEXT
from uvlp.data.readers.pictures import PictureFile, read_picture
from uvlp.data.records import WHOLE_PICTURE, Record, seen_through
from uvlp.data.skips import SKIPPED_LIST, Faulty, Skips
from uvlp.data.store import StoreWriter
from uvlp.data.table import table_writer
from uvlp.display import progress
from uvlp.errors import UserError
from uvlp.tasks.examples import WHOLE_FILE, Example, Splits
from uvlp.tasks.files import TaskFiles
from uvlp.tasks.region_files import read_regions, region_key
from uvlp.tasks.task import Task

Stored = Iterator[tuple[list[str], Record, bytes]]  # the names that mean it, and an image


def read_splits(task: type[Task], data: Path) -> Splits:
    if not data.exists():
        raise UserError(f"{data} does not exist; give the data set's folder, or a .jsonl file")
    splits = task.splits(data)
    if not any(splits.values()):
        raise UserError(
            f"{data} holds no examples of {task.name}; give a folder with {task.expected}, "
            "or with train.jsonl and val.jsonl"
        )
    for example in chain.from_iterable(splits.values()):
        if not isinstance(example.text, str) or NOT_TEXT.search(example.text):
            raise UserError(
                f"{data}: example {example.id} has no text in UTF-8; save its file as UTF-8, "
                "or remove the example"
            )
    return {name: examples for name, examples in splits.items() if examples}


def _converted(size: int, file: PictureFile) -> tuple[Record, bytes]:
    picture, upright = read_picture(file, size)
    return Record(file.name, *upright, []), encode(quick_square(picture, WHOLE_PICTURE, size))


def _pixels(names: list[str], pictures: ImageSources, size: int, lost: dict[str, Faulty]) -> Stored:
    files: dict[PictureFile, list[str]] = {}
    for name in names:
        try:
            files.setdefault(pictures.find(name), []).append(name)
        except Faulty as error:
            lost[name] = error
    for file, conversion in in_order(partial(_converted, size), files):
        try:
            yield files[file], *conversion.result()
        except Faulty as error:
            lost |= dict.fromkeys(files[file], error)


def _regions(names: list[str], files: TaskFiles, skips: Skips) -> Stored:
    """`skips` weighs faulty records against all the sound ones, wanted or not."""
    wanted: dict[str, list[str]] = {}
    for name in names:
        own = wanted.setdefault(region_key(name), [])
        if own and Path(own[0]).parent != Path(name).parent:
            raise UserError(f"{own[0]} and {name} share a file name, by which regions are found")
        own.append(name)
    empty = []  # they come last, once the store knows the features' width
    for key, record in read_regions(files.regions, files.reading, files.root, skips):
        skips.kept += 1
        if key in wanted and record.objects:
            yield wanted[key], record, b""
        elif key in wanted:
            empty.append((wanted[key], record, b""))
    skips.refuse_if_mostly_faulty()
    yield from empty


def _placed(example: Example, images: dict[str, tuple[int, float, float]]) -> Example:
    """With the store's ids, and its box in 0..1."""
    found = [images[name] for name in example.images]
    example = example._replace(images=tuple(number for number, _, _ in found))
    if not example.box:
        return example
    (x0, y0, x1, y1), (width, height) = example.box, example.drawn_on or found[0][1:]
    is_outside = max(-x0 / width, -y0 / height, x1 / width - 1, y1 / height - 1) > OVERHANG
    if is_outside or max(x1, y1) <= 1 + OVERHANG:
        raise UserError(
            f"example {example.id}: the box {list(example.box)} is not in the pixels of a "
            f"{width:g} x {height:g} picture; give x0, y0, x1, y1 in those of the upright one"
        )
    return example._replace(box=seen_through(example.box, (0, 0, width, height)))


def prepare_task(task: type[Task], files: TaskFiles, size: int, out: Path) -> None:
    """With files of regions, the store holds those in place of pixels."""
    check_size(size)
    regions, root = files.regions, files.root
    splits, lost = read_splits(task, files.data), dict[str, Faulty]()
    names = [*dict.fromkeys(n for own in splits.values() for e in own for n in e.images)]
    images: dict[str, tuple[int, float, float]] = {}
    with folders.writing(out, "task") as folder, (folder / SKIPPED_LIST).open("w", 1) as listing:
        skips, region_skips = Skips(listing), Skips(listing)
        stored = (
            _regions(names, files, region_skips)
            if regions
            else _pixels(names, ImageSources([root]), size, lost)
        )
        with (
            StoreWriter(
                folder, None if regions else size, len(names), files.most_regions
            ) as writer,
            progress("picture") as bar,
        ):
            for number, (its_names, record, encoded) in enumerate(stored):
                writer.append(record, encoded)
                images |= dict.fromkeys(its_names, (number, record.width, record.height))
                bar.update(len(images), len(names))
        counts, labels = {}, list(task.classes)
        for split, examples in splits.items():
            kept = []
            for example in examples:
                if missing := [name for name in example.images if name not in images]:
                    error = lost.get(missing[0], Faulty("no regions", missing[0]))
                    skips.note(f"{split}, example {example.id}", error.reason, error.detail)
                else:
                    kept.append(_placed(example, images))
            if split in ("train", WHOLE_FILE):
                labels = task.ranked_labels(kept)
            counts[split] = {
                "examples": len(kept),
                "left_out": len(examples) - len(kept),
                "unlabelled": sum(not task.is_labelled(example) for example in kept),
            }
            skips.kept += len(kept)
            with table_writer(folder, split) as append:
                for example in task.completed(kept):
                    append(json.dumps(example).encode())
        skips.refuse_if_mostly_faulty()
        facts = {"task": task.name, "fit": "whole", "splits": counts, "labels": labels}
        account = {"pictures": str(root.resolve()), "skipped": region_skips.reasons + skips.reasons}
        folders.seal(folder, "task", writer.facts | facts | account)
