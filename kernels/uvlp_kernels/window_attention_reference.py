"""Shifted-window attention in plain torch: the kernel's reference, and what trains on a CPU."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

MASKED = -100.0  # Swin's score between tokens that only the cyclic shift made neighbours
_SCORES_IN_CACHE = 2**17  # for each thread, on a CPU


def reference(qkv: Tensor, bias_table: Tensor, window: int, shift: int) -> Tensor:
    batch, height, width, channels = qkv.shape
    heads = bias_table.shape[1]
    head_dim = channels // (3 * heads)
    if not batch:  # the views below cannot infer a size from no elements
        return qkv[..., : channels // 3] + bias_table.sum().to(qkv.dtype)

    bias = _bias(bias_table, window)[:, None]  # [heads, 1, N, N], for N tokens in a window
    if shift:
        bias = bias + _mask(height, width, window, shift, qkv.device)  # [heads, windows, N, N]
    bias = bias.flatten(0, 1)[:, None]

    # One gather of head_dim-long vectors shifts, partitions and splits the heads. Windows that
    # share a bias end up side by side, so that it broadcasts.
    tokens = torch.arange(batch * height * width, device=qkv.device).view(batch, height, width)
    tokens = _partition(tokens, window, shift).transpose(0, 1).flatten()
    vectors = _Permute.apply(qkv.reshape(-1, 3 * heads, head_dim), tokens, True)
    vectors = vectors.view(3, len(bias), -1, window * window, head_dim)

    in_blocks = qkv.device.type == "cpu" and not torch.compiler.is_compiling()
    out = _AttendInBlocks.apply(vectors, bias) if in_blocks else _attend(vectors, bias)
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


def _mask(height: int, width: int, window: int, shift: int, device: torch.device) -> Tensor:
    """[windows, N, N]. A token's region says which edges the shift wraps it round."""
    rows, columns = (torch.arange(size, device=device) < shift for size in (height, width))
    regions = _partition((2 * rows[:, None] + columns)[None], window, shift)[0]
    return (regions[:, :, None] != regions[:, None]) * MASKED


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


def _attend(vectors: Tensor, bias: Tensor) -> Tensor:
    """Attention of [3, biases, windows, N, D] under [biases, 1, N, N]."""
    q, k, v = vectors.unbind()
    scores = (q * q.shape[-1] ** -0.5) @ k.mT + bias.to(q.dtype)
    return (scores.softmax(-1) @ v).to(q.dtype)


def _weights_in_blocks(vectors: Tensor, bias: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
    """Some windows of one bias, or all the windows of several, and their softmax."""
    _, biases, windows, tokens, head_dim = vectors.shape
    step = max(_SCORES_IN_CACHE * torch.get_num_threads() // tokens**2, 1)
    for i, j in itertools.product(_slices(biases, max(step // windows, 1)), _slices(windows, step)):
        q, k, _ = vectors[:, i, j].flatten(1, 2)
        scores = torch.bmm(q * head_dim**-0.5, k.mT)
        scores.view(len(bias[i]), -1, tokens, tokens).add_(bias[i])
        # Masked weights, near exp(-100), are denormal and would slow every product.
        yield i, j, torch.threshold_(scores.softmax(-1), 1e-20, 0.0)


class _AttendInBlocks(torch.autograd.Function):
    """`_attend` for a CPU, whose scores never leave the cache and are not kept for the backward.

    torch's fused CPU attention is slower on windows this small, and has no gradient for the bias.
    """

    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def forward(ctx: Any, vectors: Tensor, bias: Tensor) -> Tensor:
        bias, out = bias.detach().to(vectors.dtype), torch.empty_like(vectors[0])
        ctx.save_for_backward(vectors, bias)
        for i, j, weights in _weights_in_blocks(vectors, bias):
            torch.bmm(weights, vectors[2, i, j].flatten(0, 1), out=out[i, j].flatten(0, 1))
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    @torch.autocast("cpu", enabled=False)
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        vectors, bias = ctx.saved_tensors
        scale = vectors.shape[-1] ** -0.5
        grad_vectors = torch.empty_like(vectors)
        grad_bias = torch.zeros_like(bias, dtype=torch.promote_types(bias.dtype, torch.float32))
        for i, j, weights in _weights_in_blocks(vectors, bias):
            q, k, v = vectors[:, i, j].flatten(1, 2)
            grad_q, grad_k, grad_v = grad_vectors[:, i, j].flatten(1, 2)
            grad = grad_out[i, j].flatten(0, 1)
            torch.bmm(weights.mT, grad, out=grad_v)
            grad_scores = torch._softmax_backward_data(torch.bmm(grad, v.mT), weights, -1, q.dtype)
            grad_bias[i].add_(grad_scores.unflatten(0, (len(bias[i]), -1)).sum(1, keepdim=True))
            grad_q.baddbmm_(grad_scores, k, beta=0, alpha=scale)
            grad_k.baddbmm_(grad_scores.mT, q, beta=0, alpha=scale)
        return grad_vectors, grad_bias


def _slices(size: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, size, step)]
