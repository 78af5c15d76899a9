"""The DeepSpeed engine around a job."""

import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

import torch
from pydantic import ValidationError
from torch.nn import functional as F

import uvlp_kernels
from uvlp.config import TrainSettings
from uvlp.errors import UserError, explain
from uvlp.model.network import Model
from uvlp.training import ds_config
from uvlp.training.copies import spare_copies
from uvlp.training.job import Job
from uvlp.training.optimizer import adamw
from uvlp.training.ranks import Ranks

os.environ.setdefault("DS_ACCELERATOR", "cuda" if torch.cuda.is_available() else "cpu")
with redirect_stdout(sys.stderr):  # its logger keeps the stream that it finds at import
    import deepspeed

deepspeed.utils.logger.setLevel(logging.ERROR)
warnings.filterwarnings(
    "ignore", r"`torch\.distributed\.\w+` is deprecated"
)  # in DeepSpeed's calls
# Only its shared-memory op asks this, which on a CPU takes 38 s to compile and leaves 69 MB a rank
# behind in /dev/shm. Filling the table in would take a second more.
deepspeed.ops.__compatible_ops__ = {}
if not torch.cuda.is_available():
    # DeepSpeed refuses fp16 where there are no instructions for it, but torch emulates it.
    deepspeed.get_accelerator().is_fp16_supported = lambda: True


def check_kernels(ranks: Ranks, dtype: torch.dtype, say: Callable[[str], None]) -> bool:
    """Whether Triton's kernels are right on every rank's device. If not, no rank uses them."""
    with ranks.patiently():
        own = uvlp_kernels.mismatches(ranks.device, dtype)
    wrong = {rank: names for rank, names in enumerate(ranks.gather(own)) if names}
    for rank, names in wrong.items():
        uvlp_kernels.use_reference(True)
        say(f"Triton's {', '.join(names)} failed on rank {rank}; all ranks use torch instead.")
    return not wrong


def start_engine(
    job: Job, train: TrainSettings, config: dict[str, Any], device: torch.device, has_triton: bool
) -> Any:
    model, on_gpu, sharded = job.model, device.type == "cuda", ds_config.stage(config) == 3
    if sharded:  # one gather a block, not one a linear layer
        deepspeed.utils.set_z3_leaf_modules(model, list({type(block) for block in model.blocks}))
        # It frees a block's weights in mid-backward if the block's input needs no gradient.
        first_trained = next(
            block for block in model.blocks if any(w.requires_grad for w in block.parameters())
        )
        first_trained.register_forward_pre_hook(
            lambda _, inputs: (inputs[0].requires_grad_(), *inputs[1:])
        )
    elif not on_gpu:  # under ZeRO-3, a rank that skipped a block would hang the rest
        model.remember_frozen_features()
    wish = model.settings.compile
    if wish == "on" and sharded:
        raise UserError("--model.compile on does not work under ZeRO-3; use stage 1 or 2, or auto")
    if wish == "on" or (wish == "auto" and on_gpu and has_triton and not sharded):
        model.compile_blocks()
    exact = [(weight, weight.data) for weight in model.parameters() if weight.requires_grad]
    gc.freeze()  # over and over, it collects garbage and prints its memory use
    try:
        with redirect_stdout(io.StringIO()):
            engine = deepspeed.initialize(model=job, optimizer=adamw(model, train), config=config)[
                0
            ]
    except (AssertionError, ValueError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else error
        raise UserError(f"DeepSpeed refuses --deepspeed_config: {cause}") from None
    finally:
        gc.unfreeze()
    if not sharded:
        spare_copies(engine, ds_config.precision(config))
    # DeepSpeed makes its master weights from those that it has already rounded to 16 bits.
    for weight, value in exact if ds_config.precision(config) != "fp32" else ():
        if sharded:  # the call for whole weights fails on one that the ranks cannot share evenly
            parts = F.pad(value.flatten(), (0, -value.numel() % engine.world_size))
            deepspeed.utils.safe_set_local_fp32_param(
                weight, parts.chunk(engine.world_size)[engine.global_rank]
            )
        else:
            deepspeed.utils.safe_set_full_fp32_param(weight, value)
    return engine


def monitor(config: dict[str, Any]) -> Any:
    """DeepSpeed's W&B, Comet, CSV and TensorBoard writers, as far as the config enables them."""
    from deepspeed.monitor.config import get_monitor_config
    from deepspeed.monitor.monitor import MonitorMaster

    try:
        return MonitorMaster(get_monitor_config(config))
    except ValidationError as error:
        raise UserError(f"--deepspeed_config has a wrong monitor: {explain(error)}") from None
    except (ImportError, AssertionError) as error:
        raise UserError(
            f"--deepspeed_config's monitor needs a package; install it: {error}"
        ) from None


def full_weights(model: Model, keep: bool) -> dict[str, torch.Tensor]:
    """The fp32 master weights, gathered one at a time. Every rank must call this."""
    weights = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            weight = deepspeed.utils.safe_get_full_fp32_param(parameter)
            if keep:
                weights[name] = weight.detach().to("cpu", copy=True)
    return weights
