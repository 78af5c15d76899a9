"""Boxes, from our JSON lines or from COCO's instances file."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, FiniteFloat, ValidationError
from pydantic.dataclasses import dataclass as checked

from uvlp.data.readers.lines import format_suffix, open_text, read_lines
from uvlp.data.records import Object, Record, Role, area, seen_through
from uvlp.data.skips import Faulty, Skips
from uvlp.errors import UserError, explain

MAX_OBJECTS = 10_000
OVERHANG = 0.1  # detectors overshoot the edge a little; further out, the box is of another picture


def _plain_words(text: str) -> str:
    if not any(map(str.isalnum, text)):
        raise ValueError("must hold a word")
    # Two spellings of one tag would not know that they are rivals.
    return " ".join(unicodedata.normalize("NFKC", text).lower().replace("_", " ").split()).rstrip(
        "."
    )


Words = Annotated[str, Field(max_length=200), AfterValidator(_plain_words)]
Side = Annotated[FiniteFloat, Field(gt=0)]
Corners = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
Score = Annotated[float, Field(ge=0, le=1)]


class _Object(BaseModel):
    tag: Words
    box: Corners
    score: Score | None = None
    attributes: list[Words] | None = None
    crowd: bool = False


class _Line(BaseModel):
    image: str
    width: Side
    height: Side
    objects: Annotated[list[_Object], Field(max_length=MAX_OBJECTS)]


@checked(slots=True)
class _CocoImage:
    id: int | str
    file_name: str
    width: float
    height: float


@checked(slots=True)
class _CocoAnnotation:
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]  # x, y, width, height
    iscrowd: bool = False
    score: float | None = None


@checked(slots=True)
class _CocoCategory:
    id: int | str
    name: str


class _Coco(BaseModel):
    images: list[_CocoImage]
    annotations: list[_CocoAnnotation]
    categories: list[_CocoCategory]


@dataclass(frozen=True)
class DetectionFilter:
    """Which of a detector's boxes are believed. Boxes with no score are all believed."""

    min_score: float = 0.4
    """Boxes with a lower score are doubtful."""
    nms_iou: float = 0.5
    """A box that overlaps a better one of its class by more than this is doubtful."""

    def doubtful(self, objects: list[_Object]) -> set[int]:
        scores = {n: item.score for n, item in enumerate(objects) if item.score is not None}
        confident = [n for n, score in scores.items() if score >= self.min_score]
        classes = {objects[n].tag: n for n in confident}
        if len(classes) < len(confident):
            import torch  # seconds of start-up that people's labels never need
            from torchvision.ops import batched_nms

            survivors = batched_nms(
                torch.tensor([objects[n].box for n in confident]),
                torch.tensor([scores[n] for n in confident]),
                torch.tensor([classes[objects[n].tag] for n in confident]),
                self.nms_iou,
            )
            confident = [confident[n] for n in survivors.tolist()]
        return scores.keys() - confident


def _check_convention(line: _Line) -> None:
    for item in line.objects:
        x0, y0, x1, y1 = item.box
        box = f"{item.tag} {list(item.box)}"
        if x1 < x0 or y1 < y0:
            raise Faulty("a box ends before it starts", f"{box}; give x0, y0, x1, y1, not a size")
        reach = (-x0 / line.width, -y0 / line.height, x1 / line.width - 1, y1 / line.height - 1)
        if max(reach) > OVERHANG:
            size = f"{line.width:g} x {line.height:g}"
            raise Faulty("a box lies outside its picture", f"{box} in {size}; check the size")
    if line.objects and max(line.width, line.height) > 2:  # noqa: SIM102
        if all(max(item.box) <= 1 + OVERHANG for item in line.objects):
            raise Faulty("boxes are in 0..1", "multiply them by the width and height")


def _record(line: _Line, place: str, believed: DetectionFilter, skips: Skips) -> Record:
    _check_convention(line)
    doubtful = believed.doubtful(line.objects)
    objects = []
    for n, item in enumerate(line.objects):
        box = seen_through(item.box, (0, 0, line.width, line.height))
        if area(box) == 0:
            skips.note(place, "one box with no area", f"{item.tag} {list(item.box)}")
            continue
        role = Role.CROWD if item.crowd else Role.DOUBTFUL if n in doubtful else Role.CLEAR
        objects.append(Object(item.tag, box, role, tuple(dict.fromkeys(item.attributes or ()))))
    return Record(line.image, line.width, line.height, objects, place)


def _coco_lines(path: Path, skips: Skips) -> Iterator[tuple[str, dict[str, object]]]:
    try:
        with open_text(path) as file:
            coco = _Coco.model_validate_json(file.read())
    except ValidationError as error:
        raise UserError(
            f"{path} is not a COCO instances file ({explain(error)}); "
            "a file of one JSON object a line must be named .jsonl"
        ) from None
    tags = {str(category.id): category.name for category in coco.categories}
    objects = defaultdict(list)
    for item in coco.annotations:
        if str(item.category_id) not in tags:
            raise UserError(f"{path}: category {item.category_id} is used; add it to `categories`")
        x, y, width, height = item.bbox
        tag, box = tags[str(item.category_id)], (x, y, x + width, y + height)
        objects[str(item.image_id)].append(
            {"tag": tag, "box": box, "score": item.score, "crowd": item.iscrowd}
        )
    if len({str(image.id) for image in coco.images}) < len(coco.images):
        raise UserError(f"{path}: two images share an id; give each its own")
    for image in coco.images:
        size = {"width": image.width, "height": image.height}
        line = {"image": image.file_name, **size, "objects": objects.pop(str(image.id), [])}
        yield f"{path}, image {image.id}", line
    for image_id in objects:
        skips.fault(f"{path}, image {image_id}", Faulty("boxes of an id that `images` lacks"))


def read_boxes(path: Path, believed: DetectionFilter, skips: Skips) -> Iterator[Record]:
    """Every sound record, with its boxes in 0..1. The others go to `skips`."""
    is_coco = format_suffix(path) == ".json"
    for place, raw in _coco_lines(path, skips) if is_coco else read_lines(path, skips):
        try:
            line = (
                _Line.model_validate_json(raw)
                if isinstance(raw, str)
                else _Line.model_validate(raw)
            )
            yield _record(line, place, believed, skips)
        except ValidationError as error:
            skips.fault(place, Faulty("not a record of boxes", explain(error)))
        except Faulty as error:
            skips.fault(place, error)
