"""Sheets of pictures with heatmaps, boxes and captions."""

import textwrap
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from uvlp.data.records import WHOLE_PICTURE, Box, seen_through
from uvlp.model.grounding import Grounding, Picture, open_picture

HEAT_COLOUR = (1.0, 0.35, 0.0)
CAPTION_INCHES = 0.5
SHOWN_PIXELS = 640


class Mark(NamedTuple):
    box: Box  # like all places here, in shares of the picture's sides
    label: str


class Panel(NamedTuple):
    picture: Image.Image
    caption: str
    patches: np.ndarray | None = None  # [rows, columns] in 0..1
    box: Box | None = None
    point: tuple[float, float] | None = None
    marks: Sequence[Mark] = ()
    frame: str | None = None  # a colour

    @classmethod
    def of(cls, answer: Grounding, image: Picture, text: str) -> "Panel":
        (width, height), (x, y) = answer.size, answer.point
        box = seen_through(answer.box, (0, 0, width, height))
        return cls(
            open_picture(image, SHOWN_PIXELS)[0], text, answer.patches, box, (x / width, y / height)
        )


def _outline(axes: Axes, box: Box, **style: Any) -> None:
    x0, y0, x1, y1 = box
    axes.add_patch(Rectangle((x0, y0), x1 - x0, y1 - y0, fill=False, **style))


def _draw(axes: Axes, panel: Panel, letters: int, smooth: bool) -> None:
    picture, caption, patches, box, point, marks, frame = panel
    axes.imshow(picture, extent=(0, 1, 1, 0))
    if patches is not None:
        heat = np.dstack([np.broadcast_to(HEAT_COLOUR, (*patches.shape, 3)), 0.55 * patches])
        axes.imshow(heat, extent=(0, 1, 1, 0), interpolation="bilinear" if smooth else "nearest")
    for mark in marks:
        _outline(axes, mark.box, ec="lime", lw=0.8)
        backing = {"fc": "black", "ec": "none", "alpha": 0.6, "pad": 1}
        style: Any = {"size": 7, "color": "white", "va": "top", "bbox": backing, "clip_on": True}
        axes.text(*mark.box[:2], mark.label, parse_math=False, **style)
    if box:
        _outline(axes, box, ec="cyan", ls="--")
    if point:
        axes.plot(*point, "o", color="white", markeredgecolor="black")
    if frame:
        _outline(axes, WHOLE_PICTURE, ec=frame, lw=8)
    axes.set_aspect(picture.height / picture.width)
    axes.set_title(textwrap.fill(caption, letters, max_lines=2), size=10, parse_math=False)
    axes.set_axis_off()


def rendered(figure: Figure) -> Image.Image:
    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings(action="ignore"):  # letters that the font lacks are drawn as boxes
        canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def sheet(
    panels: Sequence[Panel], columns: int = 4, inches: float = 2.4, smooth: bool = True
) -> Image.Image:
    """Each picture with its heat in orange, a dashed box, a white point and green marks."""
    columns = min(columns, len(panels))
    rows = -(-len(panels) // columns)
    tallest = min(2.0, max(panel.picture.height / panel.picture.width for panel in panels))
    size = (columns * inches, rows * (inches * tallest + CAPTION_INCHES))
    figure = Figure(figsize=size, dpi=100, layout="constrained")
    for number, panel in enumerate(panels, 1):
        _draw(figure.add_subplot(rows, columns, number), panel, int(12 * inches), smooth)
    return rendered(figure)
