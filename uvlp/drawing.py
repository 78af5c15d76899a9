"""Sheets of pictures with heatmaps, boxes and captions."""

import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from uvlp.data.records import Box, seen_through
from uvlp.model.grounding import Grounding, open_picture

HEAT_COLOUR = (1.0, 0.35, 0.0)
CAPTION_INCHES = 0.5
SHOWN_PIXELS = 640


class Panel(NamedTuple):
    picture: Image.Image
    caption: str
    patches: np.ndarray  # [rows, columns] in 0..1
    box: Box  # like `point`, in shares of the picture's sides
    point: tuple[float, float] | None = None

    @classmethod
    def of(cls, answer: Grounding, image: str | Path, text: str) -> "Panel":
        (width, height), (x, y) = answer.size, answer.point
        box = seen_through(answer.box, (0, 0, width, height))
        return cls(
            open_picture(image, SHOWN_PIXELS)[0], text, answer.patches, box, (x / width, y / height)
        )


def sheet(panels: Sequence[Panel], columns: int = 4, inches: float = 2.4) -> Image.Image:
    """Each picture with its heat in orange, a dashed box, and a white point."""
    columns = min(columns, len(panels))
    rows = -(-len(panels) // columns)
    tallest = min(2.0, max(panel.picture.height / panel.picture.width for panel in panels))
    size = (columns * inches, rows * (inches * tallest + CAPTION_INCHES))
    figure = Figure(figsize=size, dpi=100, layout="constrained")
    for number, (picture, caption, patches, (x0, y0, x1, y1), point) in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, number)
        heat = np.dstack([np.broadcast_to(HEAT_COLOUR, (*patches.shape, 3)), 0.55 * patches])
        axes.imshow(picture, extent=(0, 1, 1, 0))
        axes.imshow(heat, extent=(0, 1, 1, 0), interpolation="bilinear")
        axes.add_patch(Rectangle((x0, y0), x1 - x0, y1 - y0, fill=False, ec="cyan", ls="--"))
        if point:
            axes.plot(*point, "o", color="white", markeredgecolor="black")
        axes.set_aspect(picture.height / picture.width)
        axes.set_title(
            textwrap.fill(caption, int(12 * inches), max_lines=2), size=10, parse_math=False
        )
        axes.set_axis_off()
    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings(action="ignore"):  # letters that the font lacks are drawn as boxes
        canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
