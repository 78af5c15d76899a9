"""The REM loss, Eq. 2: soft dice (Eq. 3) and binary cross entropy (Eq. 4) against a box's mask."""

from typing import Any

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from torch import Tensor

from uvlp_kernels import dispatch
from uvlp_kernels.patch_mask import box_mask, check_boxes, grid_constants
from uvlp_kernels.patch_mask import reference as reference_mask


def rem_loss(logits: Tensor, boxes: Tensor, grid: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Score patch logits [B, h*w] against `patch_mask(boxes, grid)`.

    Returns fp32 `(dice, bce)`, each [B]. `bce` is summed over the patches, as in Eq. 4.
    """
    check_boxes(boxes, grid)
    expected = [boxes.shape[0], grid[0] * grid[1]]
    if list(logits.shape) != expected:
        raise ValueError(
            f"logits must have shape {expected}, a row for each box and a column for each patch "
            f"of the grid {grid}, not {list(logits.shape)}"
        )
    if logits.dtype not in dispatch.FLOAT_DTYPES:
        raise ValueError(f"logits must be float32, bfloat16 or float16, not {logits.dtype}")
    if logits.device != boxes.device:
        raise ValueError(f"logits are on {logits.device} but boxes are on {boxes.device}")
    if dispatch.uses_triton(logits.device):
        return _rem_loss(logits, boxes.detach(), *grid)
    return reference(logits, boxes, grid)


def reference(logits: Tensor, boxes: Tensor, grid: tuple[int, int]) -> tuple[Tensor, Tensor]:
    logits, mask = logits.float(), reference_mask(boxes, grid)
    predicted = logits.sigmoid()
    # No mask is empty, so the denominator is at least 1 and needs no epsilon.
    dice = 1 - 2 * (mask * predicted).sum(1) / (mask.sum(1) + predicted.sum(1))
    bce = F.binary_cross_entropy_with_logits(logits, mask, reduction="none").sum(1)
    return dice, bce


@triton.jit
def _read_sample(
    logits: tl.tensor,
    patch_stride: tl.tensor,
    box: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """One sample's logits, mask and probabilities, and the two sums of Eq. 3."""
    patches = tl.arange(0, BLOCK)
    real = patches < HEIGHT * WIDTH
    logit = tl.load(logits + patches.to(tl.int64) * patch_stride, real).to(tl.float32)
    # Padding is a certain and correct "outside", which adds nothing to any sum.
    logit = tl.where(real, logit, -float("inf"))
    mask = box_mask(box, patches, HEIGHT, WIDTH).to(tl.float32)
    odds = tl.exp(-tl.abs(logit))  # of the less likely answer, so it cannot overflow
    predicted = tl.where(logit >= 0, 1.0, odds) / (1 + odds)
    return logit, mask, predicted, tl.sum(mask * predicted, 0), tl.sum(mask + predicted, 0)


@triton.jit
def _rem_forward_kernel(
    logits: tl.tensor,
    sample_stride: tl.tensor,
    patch_stride: tl.tensor,
    boxes: tl.tensor,
    dice: tl.tensor,
    bce: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    sample = tl.program_id(0).to(tl.int64)
    logit, mask, _, overlap, total = _read_sample(
        logits + sample * sample_stride, patch_stride, boxes + 4 * sample, HEIGHT, WIDTH, BLOCK
    )
    wrong = tl.where(mask > 0, -logit, logit)  # the logit of the wrong answer
    softplus = tl.maximum(wrong, 0.0) + tl.log(1 + tl.exp(-tl.abs(wrong)))
    tl.store(dice + sample, 1 - 2 * overlap / total)
    tl.store(bce + sample, tl.sum(softplus, 0))


@triton.jit
def _rem_backward_kernel(
    logits: tl.tensor,
    sample_stride: tl.tensor,
    patch_stride: tl.tensor,
    boxes: tl.tensor,
    grad_dice: tl.tensor,
    dice_stride: tl.tensor,
    grad_bce: tl.tensor,
    bce_stride: tl.tensor,
    grad_logits: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    sample = tl.program_id(0).to(tl.int64)
    _, mask, predicted, overlap, total = _read_sample(
        logits + sample * sample_stride, patch_stride, boxes + 4 * sample, HEIGHT, WIDTH, BLOCK
    )
    dice_slope = 2 * (overlap / total - mask) / total * predicted * (1 - predicted)
    grad = tl.load(grad_dice + sample * dice_stride) * dice_slope
    grad += tl.load(grad_bce + sample * bce_stride) * (predicted - mask)
    patches = tl.arange(0, BLOCK)
    tl.store(grad_logits + sample * (HEIGHT * WIDTH) + patches, grad, patches < HEIGHT * WIDTH)


def _empty_losses(logits: Tensor, boxes: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return boxes.new_empty(logits.shape[0]), boxes.new_empty(logits.shape[0])


def _empty_grad(logits: Tensor, *_: Any) -> Tensor:
    return logits.new_empty(logits.shape)


@torch.library.custom_op("uvlp::rem_loss", mutates_args=())
def _rem_loss(logits: Tensor, boxes: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    dice, bce = _empty_losses(logits, boxes)
    arguments = logits, *logits.stride(), boxes.contiguous(), dice, bce
    dispatch.launch(_rem_forward_kernel, len(logits), *arguments, **grid_constants(height, width))
    return dice, bce


@torch.library.custom_op("uvlp::rem_loss_backward", mutates_args=())
def _rem_loss_backward(
    logits: Tensor, boxes: Tensor, grad_dice: Tensor, grad_bce: Tensor, height: int, width: int
) -> Tensor:
    grad_logits = _empty_grad(logits)
    # The gradient of a sum has stride 0, and making it contiguous would cost a launch.
    grads = grad_dice, grad_dice.stride(0), grad_bce, grad_bce.stride(0), grad_logits
    arguments = logits, *logits.stride(), boxes.contiguous(), *grads
    dispatch.launch(_rem_backward_kernel, len(logits), *arguments, **grid_constants(height, width))
    return grad_logits


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    logits, boxes, *ctx.grid = inputs
    ctx.save_for_backward(logits, boxes)


def _backward(ctx: Any, grad_dice: Tensor, grad_bce: Tensor) -> tuple[Tensor | None, ...]:
    return _rem_loss_backward(*ctx.saved_tensors, grad_dice, grad_bce, *ctx.grid), None, None, None


_rem_loss.register_fake(_empty_losses)
_rem_loss.register_autograd(_backward, setup_context=_save)
_rem_loss_backward.register_fake(_empty_grad)
