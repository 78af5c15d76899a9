"""What is known about a picture, between the readers and everything that uses it."""

from collections.abc import Sequence
from enum import IntEnum
from functools import partial
from typing import Literal, NamedTuple

Box = tuple[float, float, float, float]  # x0, y0, x1, y1 as shares of the picture's sides
Payload = Literal["pixels", "regions"]
Fit = Literal["whole", "crop"]
WHOLE_PICTURE: Box = (0.0, 0.0, 1.0, 1.0)
ASPECT_TOLERANCE = 0.02  # a resized copy keeps its boxes; a turned, padded or cropped one does not
MIN_VISIBLE_SHARE = 0.5


class Role(IntEnum):
    """What an object's box is good for. Stores hold these numbers."""

    CLEAR = 0  # a tag, a target and a rival
    CUT = 1  # mostly cropped away: only a rival
    CROWD = 2  # many objects in one box: a tag, and none of its class can be singled out
    DOUBTFUL = 3  # a detection under the confidence floor, or a repeat of a better one


class Object(NamedTuple):
    tag: str  # empty for a region that its detector did not label, whose role is DOUBTFUL
    box: Box
    role: Role = Role.CLEAR
    attributes: Sequence[str] = ()
    colour: str = ""  # what `colours.coloured` saw in the pixels, if it was clear
    score: float = 1.0  # the detector's confidence
    feature: bytes = b""  # the region's feature, as little-endian fp16


# From all the fields at once. A loader makes 50 objects a sample, and this takes half the time.
new_object = partial(tuple.__new__, Object)


class Record(NamedTuple):
    image: str
    width: float  # the size of the picture that the boxes were drawn on
    height: float
    objects: list[Object]
    place: str = ""  # where it was read, for messages
    extractor: str = ""  # names what made the objects' features, if they have any


def area(box: Box) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def same_shape(size: tuple[float, float], other: tuple[float, float]) -> bool:
    stretch = (size[0] / size[1]) / (other[0] / other[1])
    return abs(stretch - 1) <= ASPECT_TOLERANCE + 1 / min(size)


def best_first(objects: Sequence[Object]) -> list[Object]:
    """The order in which objects are given a place among an image's regions."""
    return sorted(objects, key=lambda item: (item.role == Role.DOUBTFUL, -item.score))


def in_pixels(box: Box, width: float, height: float) -> Box:
    return (box[0] * width, box[1] * height, box[2] * width, box[3] * height)


def seen_through(box: Box, window: Box) -> Box:
    """The part of `box` inside `window`, as shares of the window's sides."""
    left, top, right, bottom = window
    x0, x1 = (min(max((x - left) / (right - left), 0.0), 1.0) for x in box[::2])
    y0, y1 = (min(max((y - top) / (bottom - top), 0.0), 1.0) for y in box[1::2])
    return (x0, y0, x1, y1)


def fit_window(width: float, height: float, fit: Fit) -> Box:
    """The part of a picture that is resized to a square."""
    if fit == "whole":
        return WHOLE_PICTURE
    side = min(width, height)
    x_margin, y_margin = (1 - side / width) / 2, (1 - side / height) / 2
    return (x_margin, y_margin, 1 - x_margin, 1 - y_margin)


def cropped(objects: list[Object], window: Box) -> list[Object]:
    """The objects that can still be seen inside `window`, with their boxes moved to it."""
    visible = []
    for item in objects:
        box = seen_through(item.box, window)
        share = area(box) * area(window) / area(item.box)
        if share >= MIN_VISIBLE_SHARE:
            visible.append(item._replace(box=box))
        elif share > 0 and item.role != Role.DOUBTFUL:
            role = Role.CUT if item.role == Role.CLEAR else item.role
            visible.append(item._replace(box=box, role=role))
    return visible


def flipped(objects: list[Object]) -> list[Object]:
    return [
        new_object((tag, (1 - x1, y0, 1 - x0, y1), role, attributes, colour, score, feature))
        for tag, (x0, y0, x1, y1), role, attributes, colour, score, feature in objects
    ]
