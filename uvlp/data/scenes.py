"""Generated scenes of coloured shapes."""

import math
from random import Random
from typing import Any

from PIL import Image, ImageDraw

from uvlp.data.records import Box, Object, in_pixels

SIDE = 128
COLOURS = {
    "red": (220, 50, 47),
    "green": (60, 170, 70),
    "blue": (50, 100, 230),
    "yellow": (235, 205, 40),
    "purple": (160, 70, 200),
    "white": (240, 240, 240),
}
_THIRD, _TWO_THIRDS = 1 / 3, 2 / 3
_CROSS_ARM = [(_THIRD, _THIRD), (_THIRD, 0), (_TWO_THIRDS, 0)]
OUTLINES: dict[str, list[tuple[float, float]]] = {  # corners within a unit square
    "circle": [
        (0.5 + math.cos(n * math.tau / 32) / 2, 0.5 + math.sin(n * math.tau / 32) / 2)
        for n in range(32)
    ],
    "square": [(0, 0), (1, 0), (1, 1), (0, 1)],
    "triangle": [(0.5, 0), (1, 1), (0, 1)],
    "cross": [
        *_CROSS_ARM,
        *((1 - y, x) for x, y in _CROSS_ARM),
        *((1 - x, 1 - y) for x, y in _CROSS_ARM),
        *((y, 1 - x) for x, y in _CROSS_ARM),
    ],
}
NUMBERS = {2: "two", 3: "three", 4: "four"}


def _apart(a: Box, b: Box) -> bool:
    return a[2] < b[0] or b[2] < a[0] or a[3] < b[1] or b[3] < a[1]


def scene(rng: Random) -> list[Object]:
    """Two to four shapes that do not touch."""
    objects: list[Object] = []
    wanted = rng.randint(2, 4)
    while len(objects) < wanted:
        side = rng.randint(26, 48)
        left, top = rng.randint(0, SIDE - side), rng.randint(0, SIDE - side)
        box = (left / SIDE, top / SIDE, (left + side) / SIDE, (top + side) / SIDE)
        if all(_apart(box, item.box) for item in objects):
            objects.append(
                Object(rng.choice([*OUTLINES]), box, attributes=[rng.choice([*COLOURS])])
            )
        elif rng.random() < 0.02:  # the shapes so far may leave no room
            objects.clear()
    return objects


def draw(objects: list[Object], rng: Random) -> Image.Image:
    picture = Image.new("RGB", (SIDE, SIDE), tuple(rng.randint(15, 60) for _ in range(3)))
    for item in objects:
        x0, y0, x1, y1 = in_pixels(item.box, SIDE, SIDE)
        corners = [(x0 + x * (x1 - x0 - 1), y0 + y * (y1 - y0 - 1)) for x, y in OUTLINES[item.tag]]
        ImageDraw.Draw(picture).polygon(corners, fill=COLOURS[item.attributes[0]])
    return picture


def boxes_line(name: str, objects: list[Object]) -> dict[str, Any]:
    described = [
        {"tag": item.tag, "box": in_pixels(item.box, SIDE, SIDE), "attributes": item.attributes}
        for item in objects
    ]
    return {"image": name, "width": SIDE, "height": SIDE, "objects": described}
