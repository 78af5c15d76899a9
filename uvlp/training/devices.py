"""Setting a process up to compute quickly on its device."""

import ctypes
import os

import torch

from uvlp.training.interfaces import ranks_on_this_node


def tune_cpu() -> None:
    # glibc hands freed activations back to the kernel, and every step would fault them in again.
    trim_threshold, mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, -1)
    ctypes.CDLL(None).mallopt(mmap_max, 0)
    # Sharp attention yields denormal numbers, which halve the speed of a step.
    torch.set_flush_denormal(True)
    # Attention with dropout runs unfused on a CPU, and in fp32 unless this is set.
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)


def prepare_device(device: torch.device, deterministic: bool = False) -> None:
    if "OMP_NUM_THREADS" not in os.environ:  # DeepSpeed's launcher lets every rank take all cores
        own_cores = len(os.sched_getaffinity(0)) // ranks_on_this_node()
        torch.set_num_threads(max(1, min(torch.get_num_threads(), own_cores)))
    if device.type == "cpu":
        tune_cpu()
        return
    torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a plan for every new text length
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
