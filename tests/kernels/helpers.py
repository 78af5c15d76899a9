import math

import numpy as np
import torch
from hypothesis import settings
from hypothesis import strategies as st

from uvlp_kernels import dispatch

# Errors allowed, as a share of the largest expected value.
TOLERANCE = {torch.float32: 1e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}

seeded = settings(max_examples=20, derandomize=True, deadline=None, database=None)


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def assert_near(found, expected, tolerance):
    atol = tolerance * float(expected.detach().abs().max())
    torch.testing.assert_close(found.cpu().double(), expected.cpu().double(), rtol=0, atol=atol)


def record_launches(monkeypatch):
    """A list that gains the name of each Triton kernel launched from now on."""
    names, launch = [], dispatch.launch

    def recording(kernel, *arguments, **constants):
        names.append(kernel.__name__)
        launch(kernel, *arguments, **constants)

    monkeypatch.setattr(dispatch, "launch", recording)
    return names


def centre(cell, size):
    return float(np.float32((cell + 0.5) / size))


def expected_mask(box, grid):
    """The definition, one patch at a time."""
    (x0, y0, x1, y1), (height, width) = box, grid
    mask = [
        x0 <= centre(column, width) <= x1 and y0 <= centre(row, height) <= y1
        for row in range(height)
        for column in range(width)
    ]
    if not any(mask):
        row, column = (
            min(math.floor(np.float32(low + high) * np.float32(size / 2)), size - 1)
            for low, high, size in ((y0, y1, height), (x0, x1, width))
        )
        mask[row * width + column] = True
    return mask


@st.composite
def boxes_on_a_grid(draw):
    """Edges anywhere, on patch centres, or one float to either side of a centre."""
    grid = draw(st.sampled_from([(1, 1), (2, 2), (7, 7), (12, 12), (3, 11), (13, 5)]))

    def span(size):
        centres = np.float32([centre(cell, size) for cell in range(size)])
        near = [float(x) for way in (0, centres, 1) for x in np.nextafter(centres, way)]
        edge = st.sampled_from(near) | st.floats(0, 1, width=32, allow_subnormal=False)
        return st.tuples(edge, edge).map(sorted)

    spans = draw(st.lists(st.tuples(span(grid[1]), span(grid[0])), min_size=1, max_size=4))
    return torch.tensor([[x0, y0, x1, y1] for (x0, x1), (y0, y1) in spans]), grid
