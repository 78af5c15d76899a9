"""Swin's shifted-window attention, from the output of `qkv` to the input of `proj`."""

from torch import Tensor

from uvlp_kernels import dispatch
from uvlp_kernels.window_attention_reference import reference
from uvlp_kernels.window_attention_triton import attend, supports


def window_attention(qkv: Tensor, bias_table: Tensor, window: int, shift: int) -> Tensor:
    """Attend within the square windows of a feature map that is neither shifted nor partitioned.

    `qkv` is [B, H, W, 3*C], its last dimension laid out as (3, heads, head_dim). `bias_table` is
    timm's `relative_position_bias_table`, [(2*window - 1)**2, heads]. Returns [B, H, W, C].
    """
    _check(qkv, bias_table, window, shift)
    head_dim = qkv.shape[3] // (3 * bias_table.shape[1])
    if dispatch.uses_triton(qkv.device) and supports(qkv, head_dim, window):
        return attend(qkv, bias_table, window, shift)[0]
    return reference(qkv, bias_table, window, shift)


def _check(qkv: Tensor, bias_table: Tensor, window: int, shift: int) -> None:
    if not 0 <= shift < window:
        raise ValueError(f"shift must be at least 0 and less than window ({window}), not {shift}")
    offsets = (2 * window - 1) ** 2
    if bias_table.ndim != 2 or bias_table.shape[0] != offsets or bias_table.shape[1] < 1:
        raise ValueError(
            f"bias_table must have shape [{offsets}, heads] for a window of {window}, "
            f"not {list(bias_table.shape)}"
        )
    heads = bias_table.shape[1]
    if qkv.ndim != 4 or 0 in qkv.shape[1:] or qkv.shape[3] % (3 * heads):
        raise ValueError(
            f"qkv must have shape [B, H, W, 3 * {heads} heads * head_dim], not {list(qkv.shape)}"
        )
    if qkv.shape[1] % window or qkv.shape[2] % window:
        raise ValueError(
            f"the feature map's sides must be multiples of the window ({window}), "
            f"not {qkv.shape[1]} x {qkv.shape[2]}"
        )
    if qkv.device != bias_table.device:
        raise ValueError(f"qkv is on {qkv.device} but bias_table is on {bias_table.device}")
