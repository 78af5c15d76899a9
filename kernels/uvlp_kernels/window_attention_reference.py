"""Shifted-window attention in plain torch: the kernel's reference."""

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

    # Windows that share a bias and a mask end up side by side, so that those broadcast.
    vectors = _windows(qkv, window, shift).unflatten(-1, (3, heads, head_dim))
    vectors = vectors.permute(5, 6, 1, 2, 0, 3, 4, 7).reshape(
        3, heads, -1, batch, window**2, head_dim
    )
    in_blocks = qkv.is_cpu and qkv.dtype != torch.float16 and not torch.compiler.is_compiling()
    out = (attend_in_blocks if in_blocks else _attend)(vectors.contiguous(), bias, mask)
    out = out.view(heads, height // window, width // window, batch, window, window, head_dim)
    out = out.permute(3, 1, 4, 2, 5, 0, 6).reshape(batch, height, width, heads * head_dim)
    return out.roll((shift, shift), (1, 2)) if shift else out


def _windows(maps: Tensor, window: int, shift: int) -> Tensor:
    """Shifts [B, H, W, C] and cuts it into [B, H / window, W / window, window, window, C]."""
    maps = maps.roll((-shift, -shift), (1, 2)) if shift else maps
    return maps.unflatten(2, (-1, window)).unflatten(1, (-1, window)).transpose(2, 3)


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
    regions = (2 * rows[:, None] + columns).to(dtype)[None, :, :, None]
    regions = _windows(regions, window, shift).reshape(-1, window**2)
    return (regions[:, :, None] - regions[:, None]).abs_().clamp_(max=1).mul_(MASKED)


@torch.library.custom_op("uvlp::stored", mutates_args=())
def _stored(x: Tensor) -> Tensor:
    """A copy that torch.compile cannot see into, or it would work `x` out again at every use."""
    return x.clone()


_stored.register_fake(lambda x: torch.empty_like(x))
_stored.register_autograd(lambda _, grad: grad)


def _attend(vectors: Tensor, bias: Tensor, mask: Tensor | None) -> Tensor:
    """Attention of [3, heads, windows, B, N, D] under [heads, N, N] and [windows, N, N]."""
    q, k, v = vectors.unbind()
    offsets = bias[:, None] if mask is None else bias[:, None] + mask
    scores = (q * q.shape[-1] ** -0.5) @ k.mT + _stored(offsets.to(q.dtype))[:, :, None]
    return (scores.softmax(-1) @ v).to(q.dtype)
