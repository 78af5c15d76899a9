"""The linear layer, dropout and attention that the encoders share.

On a GPU each is torch's own. On a CPU torch's are slow, so each takes another way.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

Cheap = Callable[[Tensor], Tensor]
_WORTHWHILE_WEIGHTS = 1 << 15  # below this, the cheap step costs as much as the product


def _is_eager_cpu(x: Tensor) -> bool:
    return x.is_cpu and not torch.compiler.is_compiling()


class _Linear(torch.autograd.Function):
    """`x @ weight.T + bias`, where `x` is `source` or was made from it by `cheap`."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, source: Tensor, cheap: Cheap | None
    ) -> Tensor:
        ctx.save_for_backward(weight, source)
        ctx.cheap = cheap
        out = x.new_empty(*x.shape[:-1], len(weight))
        # addmm would first fill `out` with the bias, and then have to read it back.
        torch.mm(x.flatten(0, -2), weight.T, out=out.flatten(0, -2))
        return out.add_(bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weight, source = ctx.saved_tensors
        rows, grad_weight, grad_bias = grad.flatten(0, -2), None, None
        if ctx.needs_input_grad[1]:
            x = ctx.cheap(source) if ctx.cheap else source
            grad_weight, grad_bias = rows.T @ x.flatten(0, -2), rows.sum(0)
        return grad @ weight, grad_weight, grad_bias, None, None


class Linear(nn.Linear):
    def forward(self, x: Tensor, after: Cheap | None = None) -> Tensor:
        """Of `after(x)`, keeping only `x` for the backward pass, which redoes the norm or GELU."""

        def plainly(x: Tensor) -> Tensor:
            return F.linear(after(x) if after else x, self.weight, self.bias)

        if self.in_features * self.out_features < _WORTHWHILE_WEIGHTS:
            return plainly(x)
        if _is_eager_cpu(x):
            return _Linear.apply(
                after(x) if after else x, self.weight, self.bias, x.detach(), after
            )
        if after and torch.is_grad_enabled() and x.requires_grad:
            # This does not redo the product: checkpointing stops once it has the product's inputs.
            return checkpoint(plainly, x, use_reentrant=False, preserve_rng_state=False)
        return plainly(x)


def adopt_linears(module: nn.Module) -> None:
    """Makes the stock linear layers in `module` ours. Their weights, ties and hooks stay."""
    for layer in module.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Linear


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    if not (training and rate and _is_eager_cpu(x)):
        return F.dropout(x, rate, training)
    # torch draws a double for each element, at nine times the cost of 16 bits from this generator.
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    draws = generator.random_raw(-(-x.numel() // 4)).view(np.uint16)[: x.numel()]
    kept = torch.from_numpy((draws >= int(rate * 2**16)).view(np.uint8)).view(x.shape)
    return x * kept.to(x.dtype).div_(1 - rate)


def attention(q: Tensor, k: Tensor, v: Tensor, filled: Tensor | None, rate: float = 0) -> Tensor:
    """Of [sequences, heads, rows, D], over the keys that are `filled` [sequences, rows]."""
    mask = None if filled is None else filled[:, None, None, :]
    if not (_is_eager_cpu(q) and torch.is_grad_enabled()):
        return F.scaled_dot_product_attention(q, k, v, mask, rate)
    scores = (q * q.shape[-1] ** -0.5) @ k.mT
    if mask is not None:
        scores.detach().add_(mask.to(q.dtype).log_())  # no gradient changes, so none is traced
    return dropout(scores.softmax(-1), rate, True) @ v
