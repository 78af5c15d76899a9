"""Keeps fewer activations, for next to no arithmetic."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

_WORTHWHILE_WEIGHTS = 1 << 15  # below this, the cheap step costs as much as the product


def linear_after(cheap: Callable[[Tensor], Tensor], linear: nn.Linear, x: Tensor) -> Tensor:
    """`linear(cheap(x))`, keeping only `x` for the backward pass, which redoes the norm or GELU.

    It does not redo the product: checkpointing stops once it has the product's inputs.
    """
    is_small = linear.in_features * linear.out_features < _WORTHWHILE_WEIGHTS
    if is_small or not (torch.is_grad_enabled() and x.requires_grad):
        return linear(cheap(x))
    return checkpoint(lambda x: linear(cheap(x)), x, use_reentrant=False, preserve_rng_state=False)
