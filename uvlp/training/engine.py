"""The DeepSpeed engine around a job, and the set-up of the device that it runs on."""

import ctypes
import io
import logging
import os
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

import torch
from pydantic import ValidationError

import uvlp_kernels
from uvlp.config import TrainSettings
from uvlp.errors import UserError, explain
from uvlp.model.network import Model
from uvlp.training import ds_config
from uvlp.training.job import Job
from uvlp.training.optimizer import adamw
from uvlp.training.ranks import Ranks

os.environ.setdefault("DS_ACCELERATOR", "cuda" if torch.cuda.is_available() else "cpu")
with redirect_stdout(sys.stderr):  # its logger keeps the stream that it finds at import
    import deepspeed

deepspeed.utils.logger.setLevel(logging.ERROR)
# On a CPU this op takes 38 s to compile and leaves 69 MB a rank behind in /dev/shm.
deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False


def tune_cpu() -> None:
    # glibc hands freed activations back to the kernel, and every step would fault them in again.
    trim_threshold, mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, -1)
    ctypes.CDLL(None).mallopt(mmap_max, 0)
    # Sharp attention yields denormal numbers, which halve the speed of a step.
    torch.set_flush_denormal(True)
    # Attention with dropout runs unfused on a CPU, and in fp32 unless this is set.
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    # DeepSpeed refuses fp16 where there are no instructions for it, but torch emulates it.
    deepspeed.get_accelerator().is_fp16_supported = lambda: True
    if "OMP_NUM_THREADS" not in os.environ:
        neighbours = int(os.environ.get("LOCAL_SIZE") or os.environ.get("LOCAL_WORLD_SIZE") or 1)
        torch.set_num_threads(
            max(1, min(torch.get_num_threads(), len(os.sched_getaffinity(0)) // neighbours))
        )


def prepare_device(ranks: Ranks, dtype: torch.dtype, say: Callable[[str], None]) -> None:
    """Also checks the Triton kernels here, since every rank must run the same ones."""
    if ranks.device.type == "cpu":
        tune_cpu()
    with ranks.patiently():
        wrong = uvlp_kernels.mismatches(ranks.device, dtype)
    for rank, names in enumerate(ranks.gather(wrong)):
        if names:
            uvlp_kernels.use_reference(True)
            say(f"Triton's {', '.join(names)} failed on rank {rank}; all ranks use torch instead.")


def start_engine(job: Job, train: TrainSettings, config: dict[str, Any], ranks: Ranks) -> Any:
    model = job.model
    sharded = ds_config.stage(config) == 3
    if sharded:  # one gather a block, not one a linear layer
        deepspeed.utils.set_z3_leaf_modules(model, list({type(block) for block in model.blocks}))
    elif (
        ranks.device.type == "cpu"
    ):  # under ZeRO-3, a rank that skipped a block would hang the rest
        model.remember_frozen_features()
    wish = model.settings.compile
    if wish == "on" and sharded:
        raise UserError("--model.compile on does not work under ZeRO-3; use stage 1 or 2, or auto")
    if wish == "on" or (wish == "auto" and ranks.device.type == "cuda" and not sharded):
        model.compile_blocks()
    try:
        with redirect_stdout(io.StringIO()):  # it prints its memory use, over and over
            return deepspeed.initialize(model=job, optimizer=adamw(model, train), config=config)[0]
    except ValidationError as error:
        raise UserError(f"DeepSpeed refuses --deepspeed_config: {explain(error)}") from None


def full_weights(model: Model, keep: bool) -> dict[str, torch.Tensor]:
    """The fp32 master weights, gathered one at a time. Every rank must call this."""
    weights = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            weight = deepspeed.utils.safe_get_full_fp32_param(parameter)
            if keep:
                weights[name] = weight.detach().to("cpu", copy=True)
    return weights
