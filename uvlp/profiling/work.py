"""How much arithmetic a sample takes, and how much of it the device could do."""

from collections.abc import Callable, Iterable

import torch
from torch.utils.flop_counter import FlopCounterMode

from uvlp.data.sequences import Sequences
from uvlp.data.stream import MicroBatch
from uvlp.model.network import Model
from uvlp.model.vision import VisionEncoder
from uvlp.profiling.phases import device_time

_MATMULS = (torch.ops.aten.mm, torch.ops.aten.addmm, torch.ops.aten.convolution)


def matmul_rate(device: torch.device, dtype: torch.dtype) -> float:
    """FLOP/s of the best square matmul, growing until one takes a twentieth of a second."""
    best = 0.0
    for side in (256, 512, 1024, 2048, 4096, 8192):
        a, b, out = torch.randn(3, side, side, device=device, dtype=dtype)
        times = []
        for _ in range(5):
            start = device_time(device)
            torch.mm(a, b.T, out=out)
            times.append(device_time(device) - start)
        best = max(best, 2 * side**3 / min(times))
        if min(times) > 0.05:
            break
    return best


def _vision_attention(vision: VisionEncoder) -> float:
    if not vision.is_swin:
        tokens = vision.grid[0] * vision.grid[1] + vision.timm.num_prefix_tokens
        return len(vision.blocks) * 4 * tokens**2 * vision.width
    return sum(
        4 * stage.output_resolution[0] ** 2 * block.attn.window**2 * block.attn.proj.in_features
        for stage in vision.timm.layers
        for block in stage.blocks
    )


def _pairs(encoder: str, sequences: Sequences[torch.Tensor], model: Model) -> float:
    """Of a query and a key, over all of an encoder's layers."""
    rows, read = (padding.filled.sum(1) for padding in (sequences.rows, sequences.read_rows))
    if encoder == "hallucinator":
        keys = rows + model.fitted.dictionary_words
        return model.settings.hallucinator_layers * (rows * keys).sum().item()
    return ((model.bert_config.num_hidden_layers - 1) * rows + read).mul(rows).sum().item()


@torch.no_grad()
@torch.compiler.set_stance("force_eager")
def flop_count(
    forward: Callable[[MicroBatch], object], model: Model, batches: Iterable[MicroBatch]
) -> float:
    """The FLOPs to train on these micro-batches, with a backward pass as two forward ones.

    Padding, recomputation and the rows that the last layer skips count for nothing. Attention is
    worked out from its shapes, as the counter cannot see into every kernel that may run it.
    """
    total = 0.0
    for batch in batches:
        with FlopCounterMode(display=False) as counter:
            forward(batch)
        counts = counter.get_flop_counts()
        attended = sum(
            _pairs(encoder, sequences, model) for encoder, sequences in batch.inputs.passes.items()
        )
        products = sum(counts["Global"].get(op, 0) for op in _MATMULS)
        total += 3 * (products + 4 * attended * model.bert_config.hidden_size)
        if batch.payload is not None and model.patches:
            attention = len(batch.payload) * _vision_attention(model.vision)
            seen = next(ops for name, ops in counts.items() if name.endswith("vision"))
            frozen = model.vision.frozen_blocks / len(model.vision.blocks)
            total += 3 * attention - 2 * frozen * (
                attention + sum(seen.get(op, 0) for op in _MATMULS)
            )
    return total
