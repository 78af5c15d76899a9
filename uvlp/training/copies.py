"""Spares DeepSpeed's ZeRO 1 and 2 copies of the weights and gradients that they do not need."""

from typing import Any

from torch import Tensor

_IN_CACHE = 1 << 19  # elements


def _share_masters(zero: Any) -> None:
    """In fp32, the master weights are a second copy of the very same numbers."""
    pairs = zip(zero.single_partition_of_fp32_groups, zero.bit16_groups_flat, strict=True)
    for master, weights in pairs:
        master.data = weights.data
    zero._link_all_hp_params()


def _accumulate_in_place(zero: Any) -> None:
    """It would make a whole fp32 copy of each bf16 gradient, only to add that to the total."""

    def accumulate(weight: Any, group: int, number: int, clear_lp_grads: bool) -> None:
        if weight.grad is None:
            return
        total = weight._hp_grad = zero.fp32_groups_gradients[group][number]
        zero.fp32_groups_has_gradients[group][number] = True
        step = _IN_CACHE if total.is_cpu else len(total)  # a CPU converts first, a GPU as it adds
        for part, more in zip(total.split(step), weight.grad.flatten().split(step), strict=True):
            part.add_(more)

    zero._update_hp_grad = accumulate


def _reduce_in_place(engine: Any) -> None:
    """It would copy the flat fp32 gradients into one more buffer, and back again."""

    def reduce(gradients: list[Tensor], *group: Any) -> None:
        for flat in gradients if engine.world_size > 1 else ():
            engine.allreduce_bucket([flat], *group)  # a bucket of one is a view

    engine.allreduce_and_copy = reduce


def spare_copies(engine: Any, precision: str) -> None:
    zero = engine.optimizer
    if getattr(zero, "immediate_grad_update", False):  # as in zero1.json
        _accumulate_in_place(zero)
        _reduce_in_place(engine)
    # On several ranks, a shard that shared its storage would save all of it.
    elif precision == "fp32" and engine.world_size == 1 and not zero.cpu_offload:
        _share_masters(zero)
