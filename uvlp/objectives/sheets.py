"""Pictures of a pre-training micro-batch, read back from the very arrays that the model gets."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from PIL import Image

from uvlp.data.stream import MicroBatch
from uvlp.drawing import Mark, Panel, sheet
from uvlp.model.network import Model
from uvlp.objectives.objective import Score
from uvlp_kernels import patch_mask

MOST_PANELS = 8


class _Tokens(NamedTuple):
    ids: torch.Tensor
    boxes: torch.Tensor
    positions: torch.Tensor
    is_tag: torch.Tensor


def _texts(batch: MicroBatch, model: Model) -> list[tuple[int, _Tokens]]:
    """Each sequence's image and tokens."""
    sequences = batch.inputs.passes["fusion"]
    lengths = (sequences.rows.filled.sum(1) - model.patches).tolist()
    columns = (getattr(sequences, name).cpu().split(lengths) for name in _Tokens._fields)
    images = (sequences.visual[:: model.patches] // model.patches).tolist()
    return list(zip(images, map(_Tokens, *columns), strict=True))


def _panels(batch: MicroBatch, heat: torch.Tensor, model: Model) -> dict[int, Panel]:
    """By image: one of its expressions, with the true box. `heat` is [expressions, patches]."""
    assert batch.payload is not None
    read = batch.inputs.passes["fusion"].read_rows
    slots, texts = (
        read.slots[batch.inputs.asked["rem"].rows[:: model.patches]],
        _texts(batch, model),
    )
    expressions = [texts[sequence] for sequence in (slots // read.filled.shape[1]).tolist()]
    boxes, grids = batch.inputs.asked["rem"].targets.tolist(), heat.view(-1, *model.vision.grid)
    return {
        image: Panel(
            _picture(batch, image),
            model.vocabulary.tokenizer.decode(tokens.ids.tolist()),
            grid.cpu().numpy(),
            box,
        )
        for (image, tokens), grid, box in zip(expressions, grids, boxes, strict=True)
    }


def _picture(batch: MicroBatch, image: int) -> Image.Image:
    assert batch.payload is not None
    pixels = batch.payload[image].cpu()
    return Image.fromarray((pixels.flip(1) if batch.inputs.sight.flips[image] else pixels).numpy())


def heatmap_sheet(batch: MicroBatch, score: Score, model: Model) -> Image.Image:
    """REM's answers."""
    assert score.answers is not None
    panels = _panels(batch, score.answers.float().sigmoid(), model)
    return sheet(list(panels.values())[:MOST_PANELS])


def _marks(tokens: _Tokens, model: Model) -> Iterator[Mark]:
    starts = (tokens.positions == 0).nonzero()[1:, 0].tolist()  # after [CLS]; the last is [SEP]
    for start, end in zip(starts, starts[1:], strict=False):  # noqa: RUF007
        ids = tokens.ids[start:end].tolist()
        tag = model.vocabulary.tokenizer.decode(ids, skip_special_tokens=False)
        yield Mark(tuple(tokens.boxes[start].tolist()), tag)


def sample_sheet(batch: MicroBatch, model: Model) -> Image.Image:
    """Every image with its tags, and an expression with the patches that REM must mark."""
    assert batch.payload is not None
    panels = {n: Panel(_picture(batch, n), "(no expression)") for n in range(len(batch.payload))}
    if batch.counts.get("rem"):
        masks = patch_mask(batch.inputs.asked["rem"].targets.float(), model.vision.grid)
        panels |= _panels(batch, masks, model)
    for image, tokens in _texts(batch, model) if batch.counts.get("mtp") else ():
        if tokens.is_tag.any():
            panels[image] = panels[image]._replace(marks=list(_marks(tokens, model)))
    return sheet(list(panels.values()), inches=3.2, smooth=False)
