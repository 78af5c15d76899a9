"""AdamW's parameter groups and the learning-rate schedule."""

from typing import Any

import torch

from uvlp.config import TrainSettings
from uvlp.model.network import Model

_NEVER_DECAYED = ("relative_position_bias_table", "pos_embed", "cls_token", "reg_token")


def lr_scale(name: str, train: TrainSettings) -> float:
    owner = name.partition(".")[0]
    return {"vision": train.vision_lr_scale, "bert": 1.0, "cls": 1.0}.get(owner, train.new_lr_scale)


def adamw(model: Model, train: TrainSettings) -> torch.optim.AdamW:
    groups: dict[tuple[float, bool], dict[str, Any]] = {}
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            scale, decays = (
                lr_scale(name, train),
                weight.ndim > 1 and not name.endswith(_NEVER_DECAYED),
            )
            group = {"params": [], "lr_scale": scale, "weight_decay": train.weight_decay * decays}
            groups.setdefault((scale, decays), group)["params"].append(weight)
    return torch.optim.AdamW(list(groups.values()), train.lr, train.betas, train.eps, fused=True)


def learning_rate(step: int, steps: int, train: TrainSettings) -> float:
    """For a step counted from 1: a linear rise, then a linear fall to 0 just past the end."""
    warmup = round(train.warmup * steps)
    return train.lr * (step / warmup if step <= warmup else (steps + 1 - step) / (steps - warmup))
