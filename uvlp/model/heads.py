"""Small heads on the fusion encoder's outputs."""

import math

import torch
from torch import Tensor, nn

from uvlp.runs import Fitted


def head(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.LayerNorm(hidden), nn.GELU(), nn.Linear(hidden, outputs)
    )


class Sides(nn.Module):
    """Tells the pass over an example's left picture from that over its right one."""

    def __init__(self, pictures: int, width: int) -> None:
        super().__init__()
        self.marks = nn.Parameter(torch.zeros(pictures, 1, width))

    def forward(self, visual: Tensor) -> Tensor:  # [examples * pictures, rows, D]
        return (visual.unflatten(0, (-1, len(self.marks))) + self.marks).flatten(0, 1)


class TaskHead(nn.Module):
    """Reads the [CLS] output of each of an example's pictures, side by side."""

    def __init__(self, width: int, fitted: Fitted) -> None:
        super().__init__()
        self._inputs, outputs = fitted.pictures * width, len(fitted.labels)
        self.layers = head(self._inputs, 2 * width, outputs)
        # With thousands of answers at even odds, the first steps would only learn to say no.
        nn.init.constant_(self.layers[-1].get_parameter("bias"), -math.log(outputs))

    def forward(self, outputs: Tensor) -> Tensor:
        """[examples * pictures, D] to fp32 logits [examples, labels]."""
        return self.layers(outputs.view(-1, self._inputs)).float()
