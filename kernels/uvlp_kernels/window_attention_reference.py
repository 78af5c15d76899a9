"""Shifted-window attention in plain torch: the kernel's reference, and what trains on a CPU."""

import torch
from torch import Tensor

MASKED = -100.0  # Swin's score between tokens that only the cyclic shift made neighbours


def reference(qkv: Tensor, bias_table: Tensor, window: int, shift: int) -> Tensor:
    batch, height, width, channels = qkv.shape
    heads = bias_table.shape[1]
    head_dim = channels // (3 * heads)
    tokens = _partition(
        torch.arange(height * width, device=qkv.device).view(height, width), window, shift
    )
    q, k, v = (
        qkv.unflatten(3, (3, heads, head_dim)).flatten(1, 2)[:, tokens].permute(3, 0, 1, 4, 2, 5)
    )
    bias = _bias(bias_table, window)
    if shift:
        bias = bias + _mask(height, width, window, shift, qkv.device)[:, None]
    scores = (q * head_dim**-0.5) @ k.mT + bias.to(qkv.dtype)
    out = (scores.softmax(-1) @ v).transpose(2, 3).flatten(1, 2)[:, tokens.flatten().argsort()]
    return out.view(batch, height, width, heads * head_dim)


def _partition(grid: Tensor, window: int, shift: int) -> Tensor:
    height, width = grid.shape
    grid = grid.roll((-shift, -shift), (0, 1)).view(
        height // window, window, width // window, window
    )
    return grid.transpose(1, 2).reshape(-1, window * window)


def _bias(bias_table: Tensor, window: int) -> Tensor:
    offsets = bias_table.T.unflatten(1, (2 * window - 1, 2 * window - 1))
    return (
        offsets.unfold(1, window, 1)
        .unfold(2, window, 1)
        .flip(3, 4)
        .reshape(-1, window**2, window**2)
    )


def _mask(height: int, width: int, window: int, shift: int, device: torch.device) -> Tensor:
    rows, columns = (torch.arange(size, device=device) < shift for size in (height, width))
    regions = _partition(2 * rows[:, None] + columns, window, shift)
    return (regions[:, :, None] != regions[:, None]) * MASKED
