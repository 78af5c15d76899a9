"""Peak memory, the share of it that grows with the micro-batch, and the largest one that fits."""

import resource
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import psutil
import torch
from torch import Tensor

from uvlp.display import say
from uvlp.training.interfaces import ranks_on_this_node
from uvlp.training.setup import Setup
from uvlp.training.trainer import Trainer

USABLE_SHARE = 0.9  # the rest is for fragmentation, and for longer texts than those tried
TRANSIENTS = 1.2  # a backward pass needs this much, beside what the forward pass kept


def peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def capacity_bytes(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return (
        psutil.virtual_memory().available / ranks_on_this_node()
        + psutil.Process().memory_info().rss
    )


@contextmanager
def kept_for_backward() -> Iterator[dict[int, int]]:
    """Fills a dict with the bytes of each activation that a forward pass keeps."""
    kept: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        owner = tensor if tensor._base is None else tensor._base
        if not isinstance(owner, torch.nn.Parameter):
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        yield kept


@torch.compiler.set_stance("force_eager")  # needs no less memory, and no compiling at each size
def largest_micro_batch(
    setup: Setup, trainer: Trainer, bytes_an_image: float, capacity: float
) -> int:
    """Takes real updates at growing sizes, but none that the last one says cannot fit.

    Running out of memory would kill a CPU process, and leave other ranks waiting.
    """
    ranks, plan, limit = setup.ranks, setup.plan, USABLE_SHARE * capacity
    size, peak, slope = plan.micro_batch, peak_bytes(ranks.device), TRANSIENTS * bytes_an_image
    while True:
        room = min(ranks.gather(int((limit - peak) // slope)))
        if room < 0 and size == plan.micro_batch:
            return max(0, size + room)
        trial = min(2 * size, size + room, plan.share)
        if trial <= size:
            return size
        say(f"Trying micro-batches of {trial}.")
        share = trial * plan.share // plan.micro_batch  # the engine expects as many turns as ever
        wider = replace(
            plan,
            micro_batch=trial,
            share=share,
            batch=share * ranks.count,
            first=share * ranks.rank,
        )
        try:
            with closing(setup.stream(trainer, trial).updates(wider, range(1, 2), 0)) as updates:
                trainer.update(trainer.agree(updates))
        except torch.OutOfMemoryError:
            if ranks.count > 1:  # the others are waiting for this one's gradients
                raise
            return size
        grown = peak_bytes(ranks.device)
        if max(ranks.gather(grown)) > limit:
            return size
        size, peak, slope = trial, grown, max(slope, (grown - peak) / (trial - size))
