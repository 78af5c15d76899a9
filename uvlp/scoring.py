"""Pointing accuracy: how often a model's point lies in the box of the object described."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from uvlp.data.readers.boxes import Corners
from uvlp.data.readers.image_sources import ImageSources
from uvlp.data.readers.lines import read_lines
from uvlp.data.skips import Faulty, NoSkips
from uvlp.display import progress
from uvlp.errors import UserError, explain

if TYPE_CHECKING:
    from uvlp.model.grounding import Grounder


class Question(BaseModel):
    """A line of `uvlp expressions`."""

    image: str
    text: str
    box: Corners


def read_questions(path: Path, images: Path) -> list[Question]:
    """With each `image` a whole path. No line is skipped: a score over the rest would mislead."""
    pictures, skips, questions = ImageSources([images]), NoSkips(), []
    for place, line in read_lines(path, skips):
        try:
            question = Question.model_validate_json(line)
            file = str(pictures.find(question.image))
            questions.append(question.model_copy(update={"image": file}))
        except ValidationError as error:
            skips.fault(place, Faulty("a line needs an image, a text and a box", explain(error)))
        except Faulty as error:
            skips.fault(place, error)
    if not questions:
        raise UserError(f"{path} is empty; `uvlp expressions` writes such a file")
    return questions


def pointing(model: "Grounder", questions: Sequence[Question]) -> dict[str, float]:
    """The accuracy, and its control: the same expressions asked of the next picture in the file.

    The control shows how far words such as "left" and the usual place of a thing carry alone.
    """
    by_image = defaultdict(list)
    for question in questions:
        by_image[question.image].append(question)
    images = list(by_image)
    sizes, points = {}, []
    with progress("picture") as bar:
        for number, image in enumerate(images):
            asked = by_image[image] + by_image[images[number - 1]]
            answers = model.ground_many(image, [question.text for question in asked])
            width, height = sizes[image] = answers[0].size
            for place, (question, answer) in enumerate(zip(asked, answers, strict=True)):
                x, y = answer.point
                points.append((place >= len(by_image[image]), question, x / width, y / height))
            bar.update(number + 1, len(images))
    hits = [0, 0]
    for is_control, question, x, y in points:
        (width, height), (x0, y0, x1, y1) = sizes[question.image], question.box
        hits[is_control] += x0 <= x * width <= x1 and y0 <= y * height <= y1
    return {
        "pointing": hits[False] / len(questions),
        "pointing_other_image": hits[True] / len(questions),
        "expressions": len(questions),
    }


def in_words(scores: Mapping[str, Any]) -> str:
    return (
        f"Points inside the box for {scores['pointing']:.1%} of {scores['expressions']:,} "
        f"expressions ({scores['pointing_other_image']:.1%} when shown the wrong picture)."
    )
