"""REM's target R: which patches of a grid a box covers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from uvlp_kernels import dispatch


def patch_mask(boxes: Tensor, grid: tuple[int, int]) -> Tensor:
    """Turn fp32 xyxy boxes [B, 4] in 0..1 into fp32 0/1 masks [B, h*w] over a grid (h, w).

    A patch is in when its centre is in the box, edges included. If none is, the patch that holds
    the box's centre is, so that no mask is empty.
    """
    check_boxes(boxes, grid)
    if dispatch.uses_triton(boxes.device):
        return _patch_mask(boxes.detach(), *grid)
    return reference(boxes, grid)


def check_boxes(boxes: Tensor, grid: tuple[int, int]) -> None:
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise ValueError(f"boxes must have shape [B, 4], not {list(boxes.shape)}")
    if boxes.dtype != torch.float32:
        raise ValueError(f"boxes must be float32, not {boxes.dtype}: rounding moves their edges")
    if len(grid) != 2 or grid[0] < 1 or grid[1] < 1:
        raise ValueError(f"grid must be (height, width) in patches, both positive, not {grid}")


def reference(boxes: Tensor, grid: tuple[int, int]) -> Tensor:
    x0, y0, x1, y1 = boxes[:, :, None].unbind(1)  # each [B, 1]
    rows_in, middle_row = _reference_axis(y0, y1, grid[0])
    columns_in, middle_column = _reference_axis(x0, x1, grid[1])
    inside = (rows_in[:, :, None] & columns_in[:, None]).flatten(1)
    middle = (middle_row[:, :, None] & middle_column[:, None]).flatten(1)
    return torch.where(inside.any(1, keepdim=True), inside, middle).float()


def _reference_axis(low: Tensor, high: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Which of `size` cells have their centre in [low, high], and which holds its midpoint."""
    cells = torch.arange(size, device=low.device)
    # Through float64, because on CUDA torch divides by a number by multiplying with its inverse.
    centres = ((cells.double() + 0.5) / size).float()
    middle = ((low + high) * (0.5 * size)).floor().clamp(0, size - 1)
    return (low <= centres) & (centres <= high), cells == middle


@triton.jit
def _axis(
    low: tl.tensor, high: tl.tensor, cells: tl.tensor, SIZE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    # An edge may lie exactly on a centre, so each step must round as the reference's does:
    # `/` is approximate on a GPU, and no product feeds a sum, which would become an FMA.
    cells = cells.to(tl.float32)
    centres = tl.div_rn(cells + 0.5, tl.full(cells.shape, SIZE, tl.float32))
    middle = tl.minimum(tl.maximum(tl.floor((low + high) * (0.5 * SIZE)), 0.0), SIZE - 1.0)
    return (low <= centres) & (centres <= high), cells == middle


@triton.jit
def box_mask(
    box: tl.tensor, patches: tl.tensor, HEIGHT: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tensor:
    """The boolean mask of the box at pointer `box`; false for `patches` beyond the grid."""
    rows_in, middle_row = _axis(tl.load(box + 1), tl.load(box + 3), patches // WIDTH, HEIGHT)
    columns_in, middle_column = _axis(tl.load(box), tl.load(box + 2), patches % WIDTH, WIDTH)
    inside = rows_in & columns_in & (patches < HEIGHT * WIDTH)
    return tl.where(tl.max(inside.to(tl.int32), 0) > 0, inside, middle_row & middle_column)


@triton.jit
def _patch_mask_kernel(
    boxes: tl.tensor,
    masks: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    sample = tl.program_id(0).to(tl.int64)
    patches = tl.arange(0, BLOCK)
    mask = box_mask(boxes + 4 * sample, patches, HEIGHT, WIDTH).to(tl.float32)
    tl.store(masks + sample * (HEIGHT * WIDTH) + patches, mask, patches < HEIGHT * WIDTH)


def grid_constants(height: int, width: int) -> dict[str, int]:
    """Launch settings for a kernel in which one program holds a whole grid."""
    block = triton.next_power_of_2(height * width)
    # Up to 256 patches fit one warp, whose sums need no shared memory.
    warps = min(max(block // 256, 1), 16)
    return {"HEIGHT": height, "WIDTH": width, "BLOCK": block, "num_warps": warps}


def _empty_masks(boxes: Tensor, height: int, width: int) -> Tensor:
    return boxes.new_empty(boxes.shape[0], height * width)


@torch.library.custom_op("uvlp::patch_mask", mutates_args=())
def _patch_mask(boxes: Tensor, height: int, width: int) -> Tensor:
    masks = _empty_masks(boxes, height, width)
    constants = grid_constants(height, width)
    dispatch.launch(_patch_mask_kernel, len(boxes), boxes.contiguous(), masks, **constants)
    return masks


_patch_mask.register_fake(_empty_masks)
