"""Attention within windows on a CPU: the scores never leave the cache, and are not kept.

torch's fused CPU attention is slower on windows this small, and has no gradient for the bias. Its
softmax costs more than the products, so weights stay unnormalised, and the far smaller outputs and
gradients are divided by their totals.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

_SCORES_IN_CACHE = 2**19  # for each thread
_LOG2_E = math.log2(math.e)  # exp2 is quicker than exp
_SAFE_TOTALS = (2.0**-30, 2.0**60)  # within these, no row's peak need be found and taken off
_NEGLIGIBLE = -66.0  # powers of two below this would make fp32 products denormal, and slow

Block = tuple[slice, slice]  # of the heads and of the windows


def _slices(size: int, step: int) -> list[slice]:
    return [slice(start, start + step) for start in range(0, size, step)]


def _scores(vectors: Tensor, bias: Tensor, mask: Tensor | None) -> Iterator[tuple[Block, Tensor]]:
    """Some windows of one head, or all the windows of several, with their scores in base 2."""
    _, heads, windows, batch, tokens, head_dim = vectors.shape
    step = max(_SCORES_IN_CACHE * torch.get_num_threads() // (batch * tokens**2), 1)
    bias = (bias * _LOG2_E).to(vectors.dtype)[:, None, None]
    for i, j in itertools.product(_slices(heads, max(step // windows, 1)), _slices(windows, step)):
        q, k, _ = vectors[:, i, j]
        scores = (q * (head_dim**-0.5 * _LOG2_E)) @ k.mT
        offsets = bias[i] if mask is None else bias[i].add(mask[j, None], alpha=_LOG2_E)
        yield (i, j), scores.add_(offsets)


def _weights(scores: Tensor) -> Tensor:
    if scores.dtype == torch.bfloat16:  # whose instructions ignore denormal numbers
        return scores.exp2()
    return torch.threshold(scores, _NEGLIGIBLE, -math.inf).exp2_()


class _Attend(torch.autograd.Function):
    @staticmethod
    @torch.autocast("cpu", enabled=False)
    def forward(ctx: Any, vectors: Tensor, bias: Tensor, mask: Tensor | None) -> Tensor:
        out = torch.empty_like(vectors[0])
        totals, ctx.peaks = out.new_empty(*out.shape[:-1], 1), []
        for block, scores in _scores(vectors, bias, mask):
            weights, peaks = _weights(scores), None
            least, most = torch.sum(weights, -1, keepdim=True, out=totals[block]).aminmax()
            if not _SAFE_TOTALS[0] < least.item() <= most.item() < _SAFE_TOTALS[1]:
                peaks = scores.amax(-1, keepdim=True)
                weights = _weights(scores.sub_(peaks))
                torch.sum(weights, -1, keepdim=True, out=totals[block])
            ctx.peaks.append(peaks)
            torch.div(weights @ vectors[2][block], totals[block], out=out[block])
        ctx.save_for_backward(vectors, bias, mask, totals)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    @torch.autocast("cpu", enabled=False)
    def backward(ctx: Any, grad_out: Tensor) -> tuple[Tensor, Tensor, None]:  # type: ignore[override]
        vectors, bias, mask, totals = ctx.saved_tensors
        scale, grad_vectors = vectors.shape[-1] ** -0.5, torch.empty_like(vectors)
        grad_bias = torch.zeros_like(bias, dtype=torch.promote_types(bias.dtype, torch.float32))
        for ((i, j), scores), peaks in zip(_scores(vectors, bias, mask), ctx.peaks, strict=True):
            weights = _weights(scores if peaks is None else scores.sub_(peaks)).flatten(0, 2)
            q, k, v = vectors[:, i, j].flatten(1, 3)
            grad_q, grad_k, grad_v = grad_vectors[:, i, j].flatten(1, 3)
            total = totals[i, j].flatten(0, 2)
            grad = grad_out[i, j].flatten(0, 2) / total
            torch.bmm(weights.mT, grad, out=grad_v)
            grad_scores = torch.bmm(grad, v.mT).mul_(weights)
            grad_scores.addcmul_(weights, grad_scores.sum(-1, keepdim=True).div_(total), value=-1)
            grad_bias[i] += grad_scores.unflatten(0, (len(scores), -1)).sum(1)
            grad_q.baddbmm_(grad_scores, k, beta=0, alpha=scale)
            grad_k.baddbmm_(grad_scores.mT, q, beta=0, alpha=scale)
        return grad_vectors, grad_bias, None


def attend_in_blocks(vectors: Tensor, bias: Tensor, mask: Tensor | None) -> Tensor:
    """Attention of [3, heads, windows, B, N, D] under [heads, N, N] and [windows, N, N]."""
    return _Attend.apply(vectors, bias, mask)
