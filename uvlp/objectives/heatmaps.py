"""A picture of REM's answers to a held-out micro-batch."""

from PIL import Image

from uvlp.data.stream import MicroBatch
from uvlp.model.network import Model
from uvlp.objectives.objective import Score

MOST_PANELS = 8


def heatmap_sheet(batch: MicroBatch, score: Score, model: Model) -> Image.Image:
    """One panel an image, with the expression as the model read it and the true box."""
    from uvlp.drawing import Panel, sheet  # matplotlib takes a second to import

    assert batch.payload is not None and score.answers is not None
    sequences, boxes = batch.inputs.sequences, batch.inputs.targets["rem"].tolist()
    first = batch.inputs.first_sequence["rem"]
    token_counts = sequences.rows.filled.sum(1) - len(model.patch_boxes)
    texts = sequences.ids.split(token_counts.tolist())[first:]
    heat = score.answers.float().sigmoid().view(-1, *model.vision.grid).cpu().numpy()
    panels = {
        image: Panel(
            Image.fromarray(batch.payload[image].cpu().numpy()),
            model.vocabulary.tokenizer.decode(ids.tolist()),
            patches,
            box,
        )
        for image, ids, patches, box in zip(
            sequences.images[first:].tolist(), texts, heat, boxes, strict=False
        )
    }
    return sheet(list(panels.values())[:MOST_PANELS])
