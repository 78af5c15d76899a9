"""A short Swin block over timm's own parameters, under timm's own names."""

from typing import Any

import torch
from torch import Tensor, nn

from uvlp_kernels import window_attention


class WindowAttention(nn.Module):
    def __init__(self, stock: Any, window: int, shift: int) -> None:
        super().__init__()
        self.relative_position_bias_table = stock.relative_position_bias_table
        self.qkv, self.proj = stock.qkv, stock.proj
        self.window, self.shift = window, shift

    def forward(self, x: Tensor) -> Tensor:  # [B, H, W, C], never shifted or partitioned
        table = self.relative_position_bias_table
        return self.proj(window_attention(self.qkv(x), table, self.window, self.shift))


def _add_dropped(x: Tensor, norm: nn.Module, branch: nn.Module, scale: Tensor) -> Tensor:
    # A CPU can look at the draw for free, and so need not compute what is dropped.
    if x.is_cpu and not torch.compiler.is_compiling() and not scale.all():
        kept = scale.flatten().nonzero()[:, 0]
        return x.index_add(0, kept, branch(norm(x.index_select(0, kept))) * scale[kept])
    return x.addcmul(branch(norm(x)), scale)


class SwinBlock(nn.Module):
    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.norm1 = stock.norm1
        self.attn = WindowAttention(stock.attn, stock.window_size[0], stock.shift_size[0])
        self.norm2, self.mlp = stock.norm2, stock.mlp

    def forward(self, x: Tensor, scales: Tensor | None = None) -> Tensor:
        """`scales` [2, B, 1, 1, 1] is drop-path: an input, so that blocks can share a graph."""
        if scales is None:
            x = x + self.attn(self.norm1(x))
            return x + self.mlp(self.norm2(x))
        x = _add_dropped(x, self.norm1, self.attn, scales[0])
        return _add_dropped(x, self.norm2, self.mlp, scales[1])
