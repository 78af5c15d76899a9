"""The choice between an op's Triton kernel and its torch reference."""

import contextlib
from typing import Any

import torch
import triton

# Read once, because `triton.jit` too decides at import whether a kernel is interpreted.
INTERPRETED: bool = triton.knobs.runtime.interpret
FLOAT_DTYPES = (torch.float32, torch.bfloat16, torch.float16)

_reference_forced = False


def use_reference(forced: bool = True) -> None:
    """Make every op in this process run its torch reference, or stop doing so."""
    global _reference_forced
    _reference_forced = forced


def uses_triton(device: torch.device) -> bool:
    return not _reference_forced and (INTERPRETED or device.type == "cuda")


def generation(device: torch.device) -> int:
    """The major compute capability. The interpreter stands in for an H100."""
    return torch.cuda.get_device_properties(device).major if device.type == "cuda" else 9


def launch(kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
    """Run `programs` instances of a kernel on the device of its first argument."""
    if not programs:
        return
    device = arguments[0].device
    # Triton launches on the current device, wherever the tensors are.
    with torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext():
        kernel[(programs,)](*arguments, **constants)
