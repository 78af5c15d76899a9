"""Swin's shifted-window attention, from the output of `qkv` to the input of `proj`."""

from torch import Tensor

from uvlp_kernels.window_attention_reference import reference


def window_attention(qkv: Tensor, bias_table: Tensor, window: int, shift: int) -> Tensor:
    """Attend within square windows of a feature map that is neither shifted nor partitioned."""
    return reference(qkv, bias_table, window, shift)
