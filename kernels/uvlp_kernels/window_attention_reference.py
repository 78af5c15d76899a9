"""Shifted-window attention in plain torch: the kernel's reference."""

from typing import Any

import torch
from torch import Tensor

from uvlp_kernels.window_attention_cpu import attend_in_blocks

MASKED = -100.0  # Swin's score between tokens that only the cyclic shift made neighbours


def reference(qkv: Tensor, bias_table: Tensor, window: int, shift: int) -> Tensor:
    batch, height, width, channels = qkv.shape
    heads = bias_table.shape[1]
    head_dim = channels // (3 * heads)
    if not batch:  # the views below cannot infer a size from no elements
        return qkv[..., : channels // 3] + bias_table.sum().to(qkv.dtype)

    bias = _bias(bias_table, window)  # [heads, N, N], for N tokens in a window
    mask = _mask(height, width, window, shift, qkv.dtype, qkv.device) if shift else None

    # One gather of head_dim-long vectors shifts, partitions and splits the heads. Windows that
    # share a bias and a mask end up side by side, so that those broadcast.
    tokens = torch.arange(batch * height * width, device=qkv.device).view(batch, height, width)
    tokens = _partition(tokens, window, shift).transpose(0, 1).flatten()
    vectors = _Permute.apply(qkv.reshape(-1, 3 * heads, head_dim), tokens, True)
    vectors = vectors.view(3, heads, -1, batch, window * window, head_dim)

    in_blocks = qkv.is_cpu and qkv.dtype != torch.float16 and not torch.compiler.is_compiling()
    out = (attend_in_blocks if in_blocks else _attend)(vectors, bias, mask)
    out = _Permute.apply(out.reshape(heads, -1, head_dim), tokens, False)
    return out.view(batch, height, width, heads * head_dim)


def _partition(maps: Tensor, window: int, shift: int) -> Tensor:
    """Shift [B, H, W] and cut it into [B, windows, N]."""
    batch, height, width = maps.shape
    maps = maps.roll((-shift, -shift), (1, 2))
    maps = maps.view(batch, height // window, window, width // window, window)
    return maps.transpose(2, 3).reshape(batch, -1, window * window)


def _bias(bias_table: Tensor, window: int) -> Tensor:
    """[heads, N, N]. Unfolded, because the backward of indexing adds in no fixed order on CUDA."""
    offsets = bias_table.T.unflatten(1, (2 * window - 1, 2 * window - 1))
    pairs = offsets.unfold(1, window, 1).unfold(2, window, 1).flip(3, 4)
    return pairs.reshape(-1, window**2, window**2).contiguous()


def _mask(
    height: int, width: int, window: int, shift: int, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """[windows, N, N]. A token's region says which edges the shift wraps it round."""
    rows, columns = (torch.arange(size, device=device) < shift for size in (height, width))
    regions = _partition((2 * rows[:, None] + columns)[None], window, shift)[0]
    regions = regions.to(dtype)
    return (regions[:, :, None] - regions[:, None]).abs_().clamp_(max=1).mul_(MASKED)


def _to_windows(x: Tensor, tokens: Tensor) -> Tensor:
    """[tokens in image order, heads, D] -> [heads, tokens in window order, D]."""
    count, heads, head_dim = x.shape
    index = tokens * heads + torch.arange(heads, device=x.device)[:, None]
    return x.reshape(-1, head_dim).index_select(0, index.flatten()).view(heads, count, head_dim)


def _from_windows(x: Tensor, tokens: Tensor) -> Tensor:
    heads, count, head_dim = x.shape
    places = torch.empty_like(tokens).scatter_(0, tokens, torch.arange(count, device=x.device))
    index = places[:, None] + torch.arange(heads, device=x.device) * count
    return x.reshape(-1, head_dim).index_select(0, index.flatten()).view(count, heads, head_dim)


class _Permute(torch.autograd.Function):
    """A permutation's backward is its inverse; autograd would add into a tensor of zeros."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, tokens: Tensor, to_windows: bool) -> Tensor:
        ctx.save_for_backward(tokens)
        ctx.to_windows = to_windows
        return (_to_windows if to_windows else _from_windows)(x, tokens)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        inverse = _from_windows if ctx.to_windows else _to_windows
        return inverse(grad, *ctx.saved_tensors), None, None


def _attend(vectors: Tensor, bias: Tensor, mask: Tensor | None) -> Tensor:
    """Attention of [3, heads, windows, B, N, D] under [heads, N, N] and [windows, N, N]."""
    q, k, v = vectors.unbind()
    offsets = bias[:, None] if mask is None else bias[:, None] + mask
    scores = (q * q.shape[-1] ** -0.5) @ k.mT + offsets[:, :, None].to(q.dtype)
    return (scores.softmax(-1) @ v).to(q.dtype)
