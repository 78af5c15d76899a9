"""A short Swin block over timm's own parameters, under timm's own names."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from uvlp.model.layers import adopt_linears
from uvlp_kernels import window_attention


class WindowAttention(nn.Module):
    def __init__(self, stock: Any, window: int, shift: int) -> None:
        super().__init__()
        self.relative_position_bias_table = stock.relative_position_bias_table
        self.qkv, self.proj = stock.qkv, stock.proj
        self.window, self.shift = window, shift

    def forward(self, qkv: Tensor) -> Tensor:  # [B, H, W, 3 * C], never shifted or partitioned
        table = self.relative_position_bias_table
        return self.proj(window_attention(qkv, table, self.window, self.shift))


def _add_dropped(x: Tensor, branch: Callable[[Tensor], Tensor], scale: Tensor) -> Tensor:
    # A CPU can look at the draw for free, and so need not compute what is dropped.
    if x.is_cpu and not torch.compiler.is_compiling() and not scale.all():
        kept = scale.flatten().nonzero()[:, 0]
        return x.index_add(0, kept, branch(x.index_select(0, kept)) * scale[kept])
    return x.addcmul(branch(x), scale)


class SwinBlock(nn.Module):
    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.norm1 = stock.norm1
        self.attn = WindowAttention(stock.attn, stock.window_size[0], stock.shift_size[0])
        self.norm2, self.mlp = stock.norm2, stock.mlp
        adopt_linears(self)

    def _attend(self, x: Tensor) -> Tensor:
        return self.attn(self.attn.qkv(x, after=self.norm1))

    def _transform(self, x: Tensor) -> Tensor:
        return self.mlp.fc2(self.mlp.fc1(x, after=self.norm2), after=self.mlp.act)

    def forward(self, x: Tensor, scales: Tensor | None = None) -> Tensor:
        """`scales` [2, B, 1, 1, 1] is drop-path: an input, so that blocks can share a graph."""
        if scales is None:
            x = x + self._attend(x)
            return x + self._transform(x)
        return _add_dropped(_add_dropped(x, self._attend, scales[0]), self._transform, scales[1])
