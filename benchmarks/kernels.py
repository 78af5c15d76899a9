"""Time each op of uvlp_kernels beside its references, or report what its kernels compile to.

Run it as `python -m benchmarks.kernels [--timm | --resources]`.
"""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import torch
import triton
from torch import Tensor
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from uvlp_kernels import dispatch, patch_mask, rem_loss, window_attention
from uvlp_kernels.patch_mask import reference as patch_mask_reference
from uvlp_kernels.rem_loss import reference as rem_loss_reference
from uvlp_kernels.window_attention_reference import reference as window_attention_reference

Row = dict[str, Any]
Op = Callable[..., Any]

HEAD_DIM = 32
GRID = (12, 12)
# name: (side of the feature map, heads, window). Stages 1 and 3 take most of the time.
STAGES = {
    "Swin-B/384 stage 1": (96, 4, 12),
    "Swin-B/384 stage 3": (24, 16, 12),
    "Swin-T/224 stage 1": (56, 3, 7),
    "Swin-T/224 stage 3": (14, 12, 7),
}


def measure(device: torch.device | str) -> list[Row]:
    """Milliseconds for a forward and a backward: one row for each op and shape."""
    device = torch.device(device)
    rows = []
    for op, reference, shape, inputs in _cases(device):
        row: Row = {"op": op.__name__, "shape": shape, "ours_ms": None}
        if device.type == "cuda":
            row["ours_ms"] = _milliseconds(op, inputs)
        else:
            row["note"] = "Triton needs a GPU, so only the references are timed"
        row["eager_ms"] = _milliseconds(reference, inputs)
        row["compiled_ms"] = _milliseconds(torch.compile(reference, dynamic=False), inputs)
        rows.append(row)
    return rows


def against_timm(device: torch.device | str) -> list[Row]:
    """Milliseconds for a shifted block's qkv, attention and proj, and for its two Linears alone."""
    from timm.models.swin_transformer import SwinTransformerBlock

    def ours(x: Tensor, block: Any) -> Tensor:
        table, window = block.attn.relative_position_bias_table, block.window_size[0]
        return block.attn.proj(window_attention(block.attn.qkv(x), table, window, window // 2))

    def linears(x: Tensor, block: Any) -> tuple[Tensor, Tensor]:
        return block.attn.qkv(x), block.attn.proj(x)

    device = torch.device(device)
    batch, dtype = _batch_and_dtype(device)
    rows = []
    for name, (side, heads, window) in STAGES.items():
        block = SwinTransformerBlock(
            heads * HEAD_DIM, (side, side), heads, window_size=window, shift_size=window // 2
        ).to(device, dtype)
        x = _leaf(batch, side, side, heads * HEAD_DIM, device=device, dtype=dtype)
        paths = {
            "timm_ms": block._attn,
            "ours_ms": partial(ours, block=block),
            "linears_ms": partial(linears, block=block),
        }
        times = {key: _milliseconds(path, [x]) for key, path in paths.items()}
        rows.append({"shape": f"{name}, batch {batch}", **times})
    return rows


def resources(
    capability: int, dtype: torch.dtype, window: int, heads: int = 16, head_dim: int = HEAD_DIM
) -> list[Row]:
    """Compile, without a GPU, every kernel that the ops launch on a card such as sm_90."""
    rows = []

    def compile_instead(kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
        compiled = _compile(kernel, GPUTarget("cuda", capability, 32), arguments, constants)
        name = constants.get("PASS", kernel.__name__.strip("_").removesuffix("_kernel"))
        rows.append({"kernel": name, "sm": capability, "window": window, **_usage(compiled)})

    leaf = partial(_leaf, device=torch.device("cpu"), dtype=dtype)
    boxes, grid = torch.zeros(2, 4), (window, window)
    qkv = leaf(1, window, window, 3 * heads * head_dim)
    with mock.patch.multiple(
        dispatch,
        launch=compile_instead,
        uses_triton=lambda _: True,
        generation=lambda _: capability // 10,
    ):
        patch_mask(boxes, grid)
        torch.stack(rem_loss(leaf(2, window**2), boxes, grid)).sum().backward()
        window_attention(qkv, leaf((2 * window - 1) ** 2, heads), window, 0).sum().backward()
    return rows


def _compile(kernel: Any, target: GPUTarget, arguments: Any, constants: Row) -> Any:
    # The steps of a real launch, so that alignment and constants are specialised in the same way.
    backend = make_backend(target)
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    options, *source = kernel._pack_args(backend, constants, *bind(*arguments, **constants))
    return triton.compile(ASTSource(kernel, *source), target=target, options=options.__dict__)


def _usage(compiled: Any) -> Row:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "-sass", cubin.name]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    registers, stack = re.findall(r"REG:(\d+) STACK:(\d+)", listing)[0]
    return {
        "registers": int(registers),
        "spilled_bytes": int(stack),
        "shared_bytes": compiled.metadata.shared,
        "matrix_instructions": sorted(set(re.findall(r"\bHG?MMA\b", listing))),
    }


def _batch_and_dtype(device: torch.device) -> tuple[int, torch.dtype]:
    return (64, torch.bfloat16) if device.type == "cuda" else (4, torch.float32)


def _leaf(*shape: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.randn(shape, device=device, dtype=dtype, requires_grad=True)


def _cases(device: torch.device) -> Iterator[tuple[Op, Op, str, list[Any]]]:
    batch, dtype = _batch_and_dtype(device)
    leaf = partial(_leaf, device=device, dtype=dtype)
    boxes = torch.rand(512, 2, 2, device=device).sort(1).values.flatten(1)
    shape = f"{len(boxes)} boxes, {GRID[0]} x {GRID[1]} patches"
    yield patch_mask, patch_mask_reference, shape, [boxes, GRID]
    yield rem_loss, rem_loss_reference, shape, [leaf(len(boxes), GRID[0] * GRID[1]), boxes, GRID]
    for name, (side, heads, window) in STAGES.items():
        qkv = leaf(batch, side, side, 3 * heads * HEAD_DIM)
        inputs = [qkv, leaf((2 * window - 1) ** 2, heads), window, window // 2]
        yield window_attention, window_attention_reference, f"{name}, batch {batch}", inputs


def _milliseconds(op: Op, inputs: list[Any]) -> float:
    """The median of five rounds, after a call that compiles."""
    leaves = [x for x in inputs if isinstance(x, Tensor) and x.requires_grad]
    result = op(*inputs)
    grads = [torch.randn_like(y) for y in (result if isinstance(result, tuple) else [result])]

    def seconds_per_call(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            outputs = op(*inputs)
            if leaves:
                torch.autograd.backward(outputs, grads)
            for leaf in leaves:
                leaf.grad = None
        if inputs[0].is_cuda:
            torch.cuda.synchronize(inputs[0].device)
        return (time.perf_counter() - start) / calls

    seconds_per_call(1)
    calls = max(int(0.05 / seconds_per_call(1)), 1)
    return round(1000 * statistics.median(seconds_per_call(calls) for _ in range(5)), 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--timm", action="store_true", help="time window attention against timm's")
    mode.add_argument("--resources", action="store_true", help="registers, spills, shared memory")
    arguments = parser.parse_args()
    if arguments.resources:
        targets = [(capability, window) for capability in (80, 90) for window in (7, 12)]
        rows = [row for sm, window in targets for row in resources(sm, torch.bfloat16, window)]
    else:
        rows = (against_timm if arguments.timm else measure)(arguments.device)
    print(json.dumps(rows, indent=2))


if __name__ == "__main__":
    main()
