"""A start-up check of each Triton kernel against its reference, on the device that will train."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from uvlp_kernels import dispatch
from uvlp_kernels.patch_mask import patch_mask
from uvlp_kernels.patch_mask import reference as patch_mask_reference
from uvlp_kernels.rem_loss import reference as rem_loss_reference
from uvlp_kernels.rem_loss import rem_loss
from uvlp_kernels.window_attention import window_attention
from uvlp_kernels.window_attention_reference import reference as window_attention_reference

logger = logging.getLogger(__name__)

# The largest error allowed, as a share of the largest value in the expected tensor.
TOLERANCE = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
_GRID = (7, 12)


def mismatches(device: torch.device | str, dtype: torch.dtype) -> list[str]:
    """Name the ops whose Triton kernel differs from its reference here, or does not run at all.

    The list is empty where Triton would not be used. Each reason is logged as a warning.
    """
    device = torch.device(device)
    if not dispatch.uses_triton(device):
        return []
    checks = {
        "patch_mask": _check_patch_mask,
        "rem_loss": _check_rem_loss,
        "window_attention": _check_window_attention,
    }
    failed = []
    for name, check in checks.items():
        try:
            with torch.inference_mode(False), torch.autocast(device.type, enabled=False):
                check(device, dtype)
        except Exception as error:  # Triton's compile and launch errors share no narrower base
            logger.warning("the Triton kernel of %s failed its check: %s", name, error)
            failed.append(name)
    return failed


def _check_patch_mask(device: torch.device, dtype: torch.dtype) -> None:
    boxes = _boxes().to(device)
    if not torch.equal(patch_mask(boxes, _GRID), patch_mask_reference(boxes, _GRID)):
        raise ArithmeticError("its masks differ from the reference's")


def _check_rem_loss(device: torch.device, dtype: torch.dtype) -> None:
    boxes = _boxes().to(device)
    logits = 3 * _noise(len(boxes), _GRID[0] * _GRID[1])
    logits[0, :2] = torch.tensor([100.0, -100.0])
    _compare(rem_loss, rem_loss_reference, [logits.to(device, dtype)], boxes=boxes, grid=_GRID)


def _check_window_attention(device: torch.device, dtype: torch.dtype) -> None:
    heads, head_dim = 2, 32
    # On a GPU, every kind of window, in runs longer than the pipeline. The interpreter is slow.
    batch, down, across = (1, 1, 2) if dispatch.INTERPRETED else (9, 2, 3)
    for window in (7, 12):
        qkv = _noise(batch, down * window, across * window, 3 * heads * head_dim)
        inputs = [x.to(device, dtype) for x in (qkv, _noise((2 * window - 1) ** 2, heads))]
        settings = {"window": window, "shift": window // 2}
        _compare(window_attention, window_attention_reference, inputs, **settings)


def _boxes() -> Tensor:
    """Boxes with edges on patch centres, then one too small to hold any, and the whole picture."""
    height, width = _GRID
    centres = [((i + 0.5) / width, (i % height + 0.5) / height) for i in range(width)]
    on_centres = [box for x, y in centres for box in ([0, 0, x, y], [x, y, 1, 1])]
    return torch.tensor([*on_centres, [0.3, 0.3, 0.31, 0.31], [0, 0, 1, 1]], dtype=torch.float32)


def _noise(*shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def _compare(
    op: Callable[..., Any], reference: Callable[..., Any], inputs: list[Tensor], **settings: Any
) -> None:
    tolerance = TOLERANCE[inputs[0].dtype]
    found = _values_and_gradients(partial(op, **settings), inputs)
    # The reference runs on the CPU in fp32, where no TF32 setting can blur it.
    on_cpu = {k: v.cpu() if isinstance(v, Tensor) else v for k, v in settings.items()}
    wanted = _values_and_gradients(partial(reference, **on_cpu), [x.cpu().float() for x in inputs])
    for ours, theirs in zip(found, wanted, strict=True):
        error = float((ours.cpu() - theirs).abs().max() / theirs.abs().max())
        if not error <= tolerance:  # also true of NaN
            raise ArithmeticError(f"it is off by {error:.1e} where {tolerance:.0e} is allowed")


@torch.enable_grad()
def _values_and_gradients(op: Callable[..., Any], inputs: list[Tensor]) -> list[Tensor]:
    inputs = [x.detach().requires_grad_() for x in inputs]
    result = op(*inputs)
    outputs = result if isinstance(result, tuple) else (result,)
    # One backward for each output, so that the large gradient of BCE cannot hide that of dice.
    gradients = [
        gradient
        for y in outputs
        for gradient in torch.autograd.grad(y, inputs, _noise(*y.shape).to(y), retain_graph=True)
    ]
    return [*(y.detach() for y in outputs), *gradients]
