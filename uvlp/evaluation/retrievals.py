"""A picture of one model's top five retrievals, or of two models' one above the other."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from uvlp.data.readers.image_sources import ImageSources
from uvlp.data.readers.pictures import read_picture, square
from uvlp.data.records import WHOLE_PICTURE
from uvlp.data.skips import Faulty
from uvlp.drawing import rendered
from uvlp.errors import UserError
from uvlp.evaluation.evaluate import Evaluation

TOP, QUERIES, PIXELS, INCHES = 5, 3, 192, 1.35
HIT = "tab:green"


def retrieval_sheet(results: Mapping[str, Evaluation]) -> Image.Image:
    """Captions' best images on the left, images' best captions on the right; true ones in green."""
    first = next(iter(results.values()))
    store, examples = first.store, first.examples
    pictures = ImageSources([Path(store.facts["pictures"])])

    def show(row: int, column: int, image: int, is_true: bool) -> None:
        try:
            picture = read_picture(pictures.find(store[image].image), PIXELS)[0]
        except Faulty as error:
            raise UserError(f"cannot draw: {error.reason} ({error.detail})") from None
        axes = figure.add_subplot(grid[row, column], xticks=[], yticks=[])
        axes.imshow(square(picture, WHOLE_PICTURE, PIXELS))
        axes.spines[:].set(color=HIT, linewidth=5 * is_true)

    def write(row: int, columns: slice, lines: list[tuple[str, str]]) -> None:
        axes = figure.add_subplot(grid[row, columns])
        axes.set_axis_off()
        for number, (text, colour) in enumerate(lines):
            top = 1 - number / len(lines)
            axes.text(0, top, text, color=colour, size=8, va="top", parse_math=False)

    queries = np.linspace(0, len(examples) - 1, QUERIES).astype(int).tolist()
    rows = [(query, name) for query in queries for name in results]
    figure = Figure(figsize=(11 * INCHES, len(rows) * INCHES), dpi=90, layout="constrained")
    grid = figure.add_gridspec(len(rows), TOP + 3, width_ratios=[1.4, *[1] * (TOP + 1), 3.6])
    for row, (query, name) in enumerate(rows):
        result, (image,) = results[name], examples[query].images
        assert result.best_images is not None and result.best_texts
        asked = textwrap.fill(examples[query].text, 28, max_lines=5)
        write(row, slice(0, 1), [(f"{name[-28:]}\n\n{asked}", "black")])
        for column, found in enumerate(result.best_images[query, :TOP].tolist(), 1):
            show(row, column, found, found == image)
        show(row, TOP + 1, image, False)
        captions = [
            (textwrap.shorten(own.text, 72), HIT if own.images == (image,) else "black")
            for own in map(examples.__getitem__, result.best_texts[image][:TOP])
        ]
        write(row, slice(TOP + 2, None), captions)
    figure.suptitle("Left: a caption's five best images. Right: its image's five best captions.")
    return rendered(figure)
