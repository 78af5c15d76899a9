"""The fusion encoder's layer: a short BERT layer over transformers' own parameters and names.

Rows stay packed, with no padding, everywhere but inside attention.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

from uvlp.data.sequences import Padding
from uvlp.model.layers import adopt_linears, attention, dropout


class _Rearrange(torch.autograd.Function):
    """A gather with a known inverse, so that its backward is a gather too and needs no atomics."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor, inverse: Tensor, used: Tensor | None) -> Tensor:
        ctx.save_for_backward(inverse, used)
        return x.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        inverse, used = ctx.saved_tensors
        gradient = gradient.index_select(0, inverse)
        return gradient if used is None else gradient.mul_(used), None, None, None


def padded(rows: Tensor, padding: Padding[Tensor], heads: int) -> Tensor:
    """[rows, D] to [sequences, heads, length, D / heads]."""
    spread = _Rearrange.apply(rows, padding.sources.flatten(), padding.slots, None)
    return spread.view(*padding.sources.shape, heads, -1).transpose(1, 2)


def packed(spread: Tensor, padding: Padding[Tensor]) -> Tensor:
    flat = spread.transpose(1, 2).flatten(2).flatten(0, 1)
    return _Rearrange.apply(
        flat, padding.slots, padding.sources.flatten(), padding.filled.view(-1, 1)
    )


class FusionLayer(nn.Module):
    def __init__(self, stock: Any, heads: int, rate: float) -> None:
        super().__init__()
        self.attention, self.intermediate, self.output = (
            stock.attention,
            stock.intermediate,
            stock.output,
        )
        self.heads, self.dropout = heads, rate
        adopt_linears(self)
        # The softmax cancels a key's bias. Adam would only amplify its gradient's rounding noise.
        self.attention.self.key.bias.requires_grad_(False)

    @staticmethod
    def mark_lengths_dynamic(rows: Tensor, *indices: Any) -> None:
        """Tells torch.compile that all sizes but the width vary, so that one graph serves."""
        torch._dynamo.maybe_mark_dynamic(rows, 0)
        for index in tree_leaves(indices):
            if index is not None:
                torch._dynamo.maybe_mark_dynamic(index, list(range(index.ndim)))

    def _add_and_norm(self, part: Any, x: Tensor, residual: Tensor) -> Tensor:
        return part.LayerNorm(dropout(x, self.dropout, self.training) + residual)

    def forward(
        self, rows: Tensor, padding: Padding[Tensor], only: tuple[Tensor, Padding[Tensor]] | None
    ) -> Tensor:
        """[rows, D] to [rows, D], or with `only` to just those rows: all others are keys alone."""
        wanted, wanted_padding = (rows[only[0]], only[1]) if only else (rows, padding)
        projections = self.attention.self
        attended = attention(
            padded(projections.query(wanted), wanted_padding, self.heads),
            padded(F.linear(rows, projections.key.weight), padding, self.heads),
            padded(projections.value(rows), padding, self.heads),
            padding.filled,
            self.dropout if self.training else 0.0,
        )
        mixed = self.attention.output.dense(packed(attended, wanted_padding))
        x = self._add_and_norm(self.attention.output, mixed, wanted)
        wide = self.intermediate.dense(x)
        narrow = self.output.dense(wide, after=self.intermediate.intermediate_act_fn)
        return self._add_and_norm(self.output, narrow, x)

    def attention_weights(self, rows: Tensor) -> Tensor:
        """[heads, rows, rows] for the rows of one sequence."""
        projections = self.attention.self
        queries, keys = (
            layer(rows).unflatten(1, (self.heads, -1)).transpose(0, 1)
            for layer in (projections.query, projections.key)
        )
        return (queries @ keys.mT * queries.shape[-1] ** -0.5).softmax(-1)
