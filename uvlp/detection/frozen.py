"""Speeds up a convolutional network that will never be trained again."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

_FROZEN_NORM_EPS = 1e-5  # transformers' frozen norms keep theirs in their code
_KNOWN_WIRING = ("Bottleneck", "BasicBlock", "ResNet", "FeatureListNet")  # timm's ResNets


def _pairs(block: Any) -> Iterator[tuple[nn.Module, str, str]]:
    """A convolution and the norm that alone reads it, by their names in their owner."""
    yield from ((block, f"conv{n}", f"bn{n}") for n in (1, 2, 3))
    if isinstance(shortcut := getattr(block, "downsample", None), nn.Sequential):
        yield shortcut, str(len(shortcut) - 2), str(len(shortcut) - 1)


@torch.no_grad()
def speed_up(network: Any, device: torch.device) -> None:
    """Folds norms into the convolutions before them, and puts channels last."""
    blocks = [block for block in network.modules() if type(block).__name__ in _KNOWN_WIRING]
    for owner, conv_name, norm_name in (pair for block in blocks for pair in _pairs(block)):
        conv, norm = (getattr(owner, name, None) for name in (conv_name, norm_name))
        if type(conv) is nn.Conv2d and norm and type(norm).__name__.endswith("BatchNorm2d"):
            eps = getattr(norm, "eps", _FROZEN_NORM_EPS)
            conv.weight, conv.bias = fuse_conv_bn_weights(
                conv.weight,
                conv.bias,
                norm.running_mean,
                norm.running_var,
                eps,
                norm.weight,
                norm.bias,
            )
            setattr(owner, norm_name, nn.Identity())
    network.to(device, memory_format=torch.channels_last)
