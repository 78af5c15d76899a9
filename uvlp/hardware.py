"""What this machine computes on, and in which precisions it is quick."""

import torch


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def is_fast(precision: str, device: torch.device) -> bool:
    """Without instructions for them, 16-bit matmuls are up to a hundred times slower than fp32."""
    if device.type == "cuda":
        return precision != "bf16" or torch.cuda.is_bf16_supported(including_emulation=False)
    if precision == "bf16":
        return torch.cpu._is_avx512_bf16_supported()
    return precision == "fp32" or torch.ops.mkldnn._is_mkldnn_fp16_supported()
