"""`uvlp evaluate`: ranks share out a split's images, and each image is encoded once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from random import Random
from typing import Any

import numpy as np
import torch

from uvlp import runs
from uvlp.config import RankSettings
from uvlp.display import progress
from uvlp.errors import UserError
from uvlp.model.network import Model
from uvlp.tasks.examples import Example
from uvlp.tasks.files import TaskFiles
from uvlp.tasks.pairs import Seen
from uvlp.tasks.ranking import Ranking
from uvlp.tasks.retrieval import recalls
from uvlp.tasks.store import TaskStore
from uvlp.tasks.task import Metrics, Prediction
from uvlp.trained import Trained
from uvlp.training.devices import prepare_device
from uvlp.training.ranks import Ranks, explaining_failures

IMAGES_A_PASS = {"cpu": 8, "cuda": 64}


@dataclass
class Evaluation:
    figures: Metrics
    predictions: list[dict[str, Any]]
    store: TaskStore
    examples: list[Example]
    best_images: np.ndarray | None = None  # retrieval: [texts, few], ids in the store
    best_texts: dict[int, np.ndarray] | None = None  # and for each of those ids, places of texts


def _deranged(units: list[Any]) -> list[Any]:
    order = Random(0).sample(range(len(units)), len(units))
    following = dict(zip(order, order[1:] + order[:1], strict=True))
    return [units[following[number]] for number in range(len(units))]


def _encoded(
    model: Model, store: TaskStore, units: Sequence[tuple[int, ...]], ranks: Ranks
) -> Iterator[tuple[range, Seen]]:
    """This rank's share of the units, which are the pictures of one example, a few at a time."""
    size = IMAGES_A_PASS[ranks.device.type]
    numbers = range(len(units))
    passes = [numbers[start : start + size] for start in numbers[::size]][ranks.rank :: ranks.count]
    ids = [np.ravel([units[number] for number in own]) for own in passes]
    loader = store.loader(size * len(units[0]))
    with closing(loader.batches(ids)) as decoded, progress("batch") as bar:
        for done, (own, images) in enumerate(zip(passes, ids, strict=True), 1):
            records = [store[image] for image in images]
            yield own, Seen(model, next(decoded), records)
            bar.update(done, len(passes))


def _predictions(
    trained: Trained, task: str, passes: Iterator[tuple[range, Seen]], asked: list[list[Example]]
) -> Iterator[tuple[int, list[Prediction]]]:
    for own, seen in passes:
        pairs = [(row, example.text) for row, unit in enumerate(own) for example in asked[unit]]
        answers = iter(trained.answers(task, seen, pairs))
        for unit in own:
            yield unit, list(islice(answers, len(asked[unit])))


def _ranking(trained: Trained, passes: Iterator[tuple[range, Seen]], texts: list[str]) -> Ranking:
    ranking = Ranking(len(texts))
    for own, seen in passes:
        scores = np.empty((len(own), len(texts)))
        for row in range(len(own)):
            answers = trained.answers("retrieval", seen, [(row, text) for text in texts])
            scores[row] = [answer["score"] for answer in answers]
        ranking.add(own, scores)
    return ranking


@torch.inference_mode()
def evaluate(
    task: str, model: str, files: TaskFiles, split: str | None = None, shuffled: bool = False
) -> Evaluation:
    """With `shuffled`, every example is shown another's pictures: the control for a score."""
    with explaining_failures("free the device, or score on one with more"):
        ranks = Ranks(RankSettings().timeout)
        prepare_device(ranks.device)
        with ranks.patiently():
            trained = Trained(runs.find_model(model), str(ranks.device))
            own_task = trained.task(task)
            wanted = trained.model.fitted.most_regions
            store = replace(files, most_regions=wanted or files.most_regions).open(
                task, trained.model.settings
            )
            if store.fitted().most_regions < wanted:
                raise UserError(
                    f"{model} reads {wanted} regions a picture; prepare {files.data} with "
                    f"--most-regions {wanted}"
                )
            trained.model.fitted.refuse_other_extractor(store.fitted().extractor, model)
            split = store.named(split)
            by_unit = defaultdict(list)
            for example in store.examples(split):
                by_unit[example.images].append(example)
        units, asked = list(by_unit), list(by_unit.values())
        examples = [example for own in asked for example in own]
        ranks.check_same(
            {"model": trained.fingerprint, "--data": store.fingerprint, "split": split}
        )
        passes = _encoded(trained.model, store, _deranged(units) if shuffled else units, ranks)
        result = Evaluation({"score": None}, [], store, examples)
        with ranks.patiently():
            share = (
                _ranking(trained, passes, [example.text for example in examples])
                if task == "retrieval"
                else dict(_predictions(trained, task, passes, asked))
            )
        shares: list[Any] = ranks.gather(share)

    if task == "retrieval":
        _score_ranking(result, shares, units, asked)
    else:
        answers = {unit: own for theirs in shares for unit, own in theirs.items()}
        predictions = [answer for unit in range(len(units)) for answer in answers[unit]]
        result.predictions = list(map(own_task.submitted, examples, predictions))
        labelled = [n for n, example in enumerate(examples) if own_task.is_labelled(example)]
        if labelled:
            result.figures = own_task.metrics(
                [examples[n] for n in labelled], [predictions[n] for n in labelled]
            )
    origin = {"task": task, "split": split, "model": model, "step": runs.step_of(trained.folder)}
    control = {"weights": trained.fingerprint, "shuffled_pictures": shuffled}
    control["trained_on_these"] = trained.model.fitted.trained_on == store.fingerprint_of(split)
    result.figures |= origin | control | store.splits[split]
    return result


def _score_ranking(
    result: Evaluation, shares: list[Ranking], units: list[Any], asked: list[list[Example]]
) -> None:
    ranking, *others = shares
    for other in others:
        ranking.absorb(other)
    owners = np.repeat(np.arange(len(units)), [len(own) for own in asked])
    result.figures = recalls(ranking.best_images, ranking.best_texts, owners)
    ids = np.ravel(units)
    result.best_images = ids[ranking.best_images]
    result.best_texts = dict(zip(ids.tolist(), ranking.best_texts, strict=True))
    names = {image: result.store[image].image for image in ids.tolist()}
    result.predictions = [
        {"id": example.id, "images": [names[image] for image in best]}
        for example, best in zip(result.examples, result.best_images.tolist(), strict=True)
    ]
