"""The training that uvlp must equal: one process, whole batches, torch's AdamW, no DeepSpeed."""

from typing import NamedTuple

import numpy as np
import torch


class Result(NamedTuple):
    start: dict
    weights: dict
    norms: list  # before clipping


def train_plainly(data, **changes):
    from uvlp.data.stream import Stream, Turn  # FFCV looks for a GPU on import

    job = data.job(**changes)
    train, named = job.data.recipe.train, dict(job.model.named_parameters())
    start = {name: weight.detach().clone() for name, weight in named.items()}
    groups = [
        {
            "params": [weight],
            "lr": train.lr
            * (1 if name.startswith(("vision", "bert", "cls")) else train.new_lr_scale),
            "weight_decay": 0 if weight.ndim == 1 or "bias_table" in name else train.weight_decay,
        }
        for name, weight in named.items()
    ]
    optimizer = torch.optim.AdamW(groups, betas=train.betas, eps=train.eps)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: 1 - done / train.steps)
    turns = [
        Turn(modality, step * train.batch + np.arange(train.batch))
        for step in range(train.steps)
        for modality in ("text", "image")
    ]
    stream = Stream(job, job.data.store.loader(train.batch), torch.device("cpu"))
    norms = []
    for turn, batch in zip(turns, stream.micro_batches(turns), strict=True):
        sum(
            job.losses[name] * score.loss / max(batch.counts[name], 1)
            for name, score in job(batch).items()
        ).backward()
        if turn.modality == "image":
            norms.append(torch.nn.utils.clip_grad_norm_(named.values(), train.clip).item())
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    return Result(start, {name: weight.detach() for name, weight in named.items()}, norms)
