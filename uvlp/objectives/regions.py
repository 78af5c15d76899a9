"""U-VisualBERT's image side: masked tags and masked regions, predicted from one sequence."""

from functools import cached_property
from random import Random
from typing import Any

from torch import Tensor
from torch.nn import functional as F

from uvlp.config import Recipe
from uvlp.data.masking import choose, mask_chosen
from uvlp.data.records import Object
from uvlp.data.tags import Tags, usable
from uvlp.model.network import Model, Part
from uvlp.objectives.objective import Asked, Example, Objective, Score, Terms, word_score

TAG_OF_MASKED_REGION_RATE = 0.9  # or the tag would give the region away


class MaskedTagsAndRegions(Objective):
    name, modality = "regions", "image"

    @classmethod
    def is_on(cls, recipe: Recipe) -> bool:
        objectives = recipe.objectives
        return recipe.model.visual == "regions" and (objectives.mtp or objectives.regions)

    @classmethod
    def parts(cls, recipe: Recipe) -> set[Part]:
        heads: dict[Part, bool] = {
            "word_head": recipe.objectives.mtp,
            "region_heads": recipe.objectives.regions,
        }
        return {"regions", "tags", *(part for part, is_used in heads.items() if is_used)}

    @cached_property
    def _classes(self) -> dict[str, dict[str, int]]:
        lists = {"object": self.fitted.tags, "attribute": self.fitted.attributes}
        return {
            loss: {name: number for number, name in enumerate(names)}
            for loss, names in lists.items()
            if names
        }

    @property
    def losses(self) -> dict[str, float]:
        objectives = self.recipe.objectives
        names = ["mtp"] * objectives.mtp + ["feature", *self._classes] * objectives.regions
        return dict.fromkeys(names, 1.0)

    def _region_terms(self, hidden: dict[int, Object], rows: range) -> dict[str, Terms]:
        terms = {"feature": Terms(list(hidden), rows)}
        for loss, classes in self._classes.items():
            targets = []  # class and weight; a region with no known class weighs nothing
            for item in hidden.values():
                name = item.tag if loss == "object" else next(iter(item.attributes), "")
                targets.append((classes[name], item.score) if name in classes else (-1, 0.0))
            terms[loss] = Terms(targets, rows, sum(number < 0 for number, _ in targets))
        return terms

    def examples(self, sample: list[Object], rng: Random) -> list[Example]:
        recipe, rate = self.recipe, self.recipe.objectives.mask_rate
        labelled = usable(sample, recipe.data.doubtful_tags)
        tags = Tags.of(sample, labelled, self.vocabulary, recipe.model.attributes)
        if recipe.objectives.mtp and not tags.words:
            return []
        hidden = sorted(choose(len(sample), rate, rng)) if recipe.objectives.regions else []
        chosen = {
            word
            for word, owner in enumerate(tags.owners)
            if rng.random() < (TAG_OF_MASKED_REGION_RATE if owner in hidden else rate)
        }
        if recipe.objectives.mtp:
            chosen = chosen or {rng.randrange(len(tags.words))}
        # An added attribute goes with its masked tag, or it would give its own class away.
        tags = tags._replace(added=[0 if n in chosen else a for n, a in enumerate(tags.added)])
        masked = mask_chosen(tags.words, chosen, self.vocabulary, rng)
        read = [*masked.places, *(len(masked.ids) + region for region in hidden)]
        terms = {}
        if recipe.objectives.mtp:
            terms["mtp"] = Terms(masked.labels, range(len(masked.places)))
        if hidden:
            rows = range(len(masked.places), len(read))
            terms |= self._region_terms({n: sample[n] for n in hidden}, rows)
        return [Example(tags.ending(masked.ids, read), terms, hidden)]

    def score(self, loss: str, model: Model, outputs: Tensor, asked: Asked, payload: Any) -> Score:
        if loss == "mtp":
            return word_score(model, outputs, asked.targets)
        guesses = model.region_heads[loss](outputs).float()
        if loss == "feature":
            features = payload[asked.images, asked.targets].float()
            return Score(F.smooth_l1_loss(guesses, features, reduction="none").mean(1).sum())
        classes, weights = asked.targets[:, 0].long(), asked.targets[:, 1].float()
        each = F.cross_entropy(guesses, classes, ignore_index=-1, reduction="none")
        return Score((each * weights).sum(), (guesses.argmax(1) == classes).sum())
