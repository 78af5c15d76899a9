"""Pre-training as a job for the loop: a module from a micro-batch to loss sums, and its samples."""

from collections import defaultdict
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image
from torch import nn

from uvlp.data.records import WHOLE_PICTURE, Object, flipped
from uvlp.data.sequences import Sequences, Sight, pack, sight_of
from uvlp.data.stream import MicroBatch, Modality, Turn
from uvlp.model.network import Model
from uvlp.objectives.objective import Asked, Encoder, Example, Objective, Score

if TYPE_CHECKING:
    from uvlp.objectives.sources import PretrainingData

# Stands in, uncounted, where a micro-batch has nothing to predict: all ranks must run every head.
_FILLER: dict[Modality, Any] = {"text": "filler", "image": [Object("filler", WHOLE_PICTURE)]}


class Drawn(NamedTuple):
    row: int  # of its sample in the micro-batch
    example: Example


class Inputs(NamedTuple):
    passes: dict[Encoder, Sequences[Any]]
    asked: dict[str, Asked]  # by loss
    sight: Sight[Any] | None = None


def _asked(drawn: list[Drawn], patches: int) -> dict[str, Asked]:
    """Where each loss's outputs will lie, once these examples are packed in this order."""
    asked: dict[str, Asked] = defaultdict(lambda: Asked([], [], []))
    start = 0
    for row, (text, terms, _) in drawn:
        count = patches if text.read is None else len(text.read)
        for loss, (targets, rows, _) in terms.items():
            own = range(count) if rows is None else rows
            asked[loss].rows.append(np.arange(start + own.start, start + own.stop))
            asked[loss].targets.extend(targets)
            asked[loss].images.extend([row] * len(targets))
        start += count
    return {
        loss: Asked(np.concatenate(rows), np.array(targets), np.array(images))
        for loss, (rows, targets, images) in asked.items()
    }


class Pretraining(nn.Module):
    def __init__(self, model: Model, data: "PretrainingData") -> None:
        super().__init__()
        self.model, self.data = model, data
        self.objectives = [kind(data.recipe, model.vocabulary, model.fitted) for kind in data.kinds]
        self._owners = {loss: each for each in self.objectives for loss in each.losses}
        self.losses = {loss: owner.losses[loss] for loss, owner in self._owners.items()}

    def payload_ids(self, positions: np.ndarray) -> np.ndarray:
        return self.data.orders["image"].ids(positions)

    def describe(self, turn: Turn) -> str:
        ids = self.data.orders[turn.modality].ids(turn.positions).tolist()
        if self.data.store and turn.modality == "image":
            return f"the images {', '.join(self.data.store[sample].image for sample in ids)}"
        return f"the sentences numbered {', '.join(map(str, ids))}"

    def _images(self, positions: np.ndarray) -> tuple[list[list[Object]], Sight[Any], list[range]]:
        order, ids, patches = (
            self.data.orders["image"],
            self.payload_ids(positions),
            self.model.patches,
        )
        most = None if patches else self.model.fitted.most_regions
        images = [self.data.samples["image"][sample].objects[:most] for sample in ids]
        sight, visual = sight_of(ids, images, patches)
        for row, position in enumerate(positions.tolist()):
            may_flip = self.data.recipe.data.flip and patches and position >= 0
            if may_flip and order.rng(position, "flip").random() < 0.5:
                sight.flips[row], images[row] = True, flipped(images[row])
        return images, sight, visual

    def _examples(
        self, objective: Objective, turn: Turn, samples: list[Any], counts: dict[str, int]
    ) -> list[Drawn]:
        order = self.data.orders[turn.modality]
        drawn = [
            Drawn(row, example)
            for row, position in enumerate(turn.positions.tolist())
            if position >= -order.held_out
            for example in objective.examples(samples[row], order.rng(position, objective.name))
        ]
        for loss in objective.losses:
            terms = (example.terms[loss] for _, example in drawn)
            counts[loss] = sum(len(own.targets) - own.ignored for own in terms)
        return drawn or [
            Drawn(0, objective.examples(_FILLER[turn.modality], order.rng(0, objective.name))[0])
        ]

    def draw(self, turn: Turn) -> MicroBatch:
        samples: list[Any]
        if turn.modality == "image":
            samples, sight, visual = self._images(turn.positions)
        else:
            ids, sight = self.data.orders["text"].ids(turn.positions), None
            samples = [self.data.samples["text"][sample] for sample in ids]
        counts: dict[str, int] = {}
        passes: dict[Encoder, list[Drawn]] = defaultdict(list)
        for objective in self.objectives:
            if objective.modality == turn.modality:
                passes[objective.encoder] += self._examples(objective, turn, samples, counts)

        inputs = Inputs({}, {}, sight)
        for encoder, drawn in passes.items():
            texts, joined = [example.text for _, example in drawn], []
            if sight and encoder == "fusion":
                joined = [visual[row] for row, _ in drawn]
                for row, example in drawn:
                    sight.shown[row, list(example.masked_regions)] = False
            elif not sight and "hallucinator" in self.model.parts:
                # From the text as it is masked, or the hallucinations would hold the answers.
                inputs.passes["hallucinator"] = pack(texts)
                ends = accumulate((len(text.ids) for text in texts), initial=0)
                joined = [range(*pair) for pair in pairwise(ends)]
            inputs.passes[encoder] = pack(texts, joined)
            inputs.asked.update(_asked(drawn, self.model.patches))
        return MicroBatch(inputs, counts)

    def encode(self, batch: MicroBatch) -> dict[Encoder, Any]:
        """One image encoding and one pass of each encoder serve all the objectives."""
        model, (passes, _, sight) = self.model, batch.inputs
        if batch.payload is None:
            imagined = model.imagine(passes["hallucinator"]) if "hallucinator" in passes else None
            return {"fusion": model(passes["fusion"], imagined)}
        outputs: dict[Encoder, Any] = {}
        if "fusion" in passes:
            outputs["fusion"] = model(passes["fusion"], model.look(batch.payload, sight))
        if tags := passes.get("hallucinator"):
            outputs["hallucinator"] = model.hallucinate(tags).index_select(0, tags.read)
        return outputs

    def forward(self, batch: MicroBatch) -> dict[str, Score]:
        outputs, scores = self.encode(batch), {}
        for loss, asked in batch.inputs.asked.items():
            objective = self._owners[loss]
            rows = outputs[objective.encoder].index_select(0, asked.rows)
            score = objective.score(loss, self.model, rows, asked, batch.payload)
            scores[loss] = score if batch.counts[loss] else Score(score.loss * 0)
        return scores

    def pictures(self, first: dict[str, tuple[MicroBatch, Score]]) -> dict[str, Image.Image]:
        if "rem" not in first:
            return {}
        from uvlp.objectives.sheets import heatmap_sheet  # matplotlib takes a second to import

        return {"val/rem": heatmap_sheet(*first["rem"], self.model)}
