"""`uvlp inspect`: a real micro-batch, drawn for a model that has its shapes but no weights."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from uvlp.config import Recipe
from uvlp.data.stream import Stream, Turn
from uvlp.errors import UserError
from uvlp.model.building import new_model
from uvlp.objectives.sheets import sample_sheet
from uvlp.objectives.sources import PretrainingData


def inspect(recipe: Recipe, images: Path, count: int) -> Image.Image:
    if recipe.model.visual != "patches":
        raise UserError("only pixels can be drawn; give a --recipe that reads them, such as base")
    recipe = recipe.changed(
        {
            "model": {"fusion": None, "fusion_width": 32},
            "objectives": {"mlm": False, "mtp": True, "rem": True},
            "data": {"expressions": 1, "fit": "any"},
        }
    )
    data = PretrainingData(recipe, images, None, for_training=False)
    with torch.device("meta"):
        job = data.job(
            new_model(recipe.model, data.parts, data.new_vocabulary, pretrained_vision=False)
        )
    assert data.store
    positions = np.arange(min(count, data.orders["image"].epoch))
    stream = Stream(job, data.store.loader(len(positions)), torch.device("cpu"))
    (batch,) = stream.micro_batches([Turn("image", positions)])
    return sample_sheet(batch, job.model)
