"""`uvlp ablate`: pre-trains, fine-tunes and scores every row of a table, and resumes."""

import json
import os
import statistics
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

from uvlp import folders, runs
from uvlp.config import Recipe, finetuning_recipe
from uvlp.display import is_first_rank, say
from uvlp.errors import UserError
from uvlp.evaluation.evaluate import evaluate
from uvlp.objectives.sources import PretrainingData
from uvlp.tasks.files import TaskFiles
from uvlp.training.finetune import finetune
from uvlp.training.train import pretrain

MARK = ".uvlp-ablation"


class Row(NamedTuple):
    name: str
    changes: dict[str, Any] | None  # to the recipe; None for no pre-training
    paper: Sequence[float]


class Table(NamedTuple):
    columns: dict[str, tuple[str, ...]]  # a task, and the way to a figure among its scores
    rows: list[Row]


def _objectives(name: str, *paper: float) -> Row:
    switches = {key: key.upper() in name for key in ("mlm", "mtp", "rem")}
    return Row(name, {"objectives": switches} if any(switches.values()) else None, paper)


def _uvb(name: str, attributes: str, *paper: float) -> Row:
    model = {"attributes": attributes, "hallucinator_layers": 0}
    return Row(name, {"model": model, "objectives": {"mapping": False}}, paper)


def _table(name: str, recipe: Recipe) -> Table:
    if name == "objectives":
        rows = [
            _objectives("None", 70.1, 51.2),
            _objectives("MLM", 69.9, 50.3),
            _objectives("MTP", 71.7, 67.4),
            _objectives("REM", 70.7, 70.4),
            _objectives("MTP+REM", 72.8, 72.8),
            _objectives("MLM+MTP", 72.6, 74.1),
            _objectives("MLM+REM", 73.2, 74.5),
            _objectives("MTP+MLM+REM", 73.6, 74.6),
        ]
        return Table({"VQA": ("vqa", "score"), "NLVR2": ("nlvr2", "score")}, rows)
    if not recipe.model.hallucinator_layers or recipe.model.dictionary:
        raise UserError("the table `wfh` needs a recipe such as wfh, and no --model.dictionary")

    def wfh(scale: float, layers: int, *paper: float) -> Row:
        words = round(scale * recipe.model.dictionary_words)
        model = {"dictionary_words": words, "hallucinator_layers": layers}
        return Row(f"C={words},J={layers}", {"model": model}, paper)

    ways = {"IR": "text_to_image", "TR": "image_to_text"}
    columns: dict[str, tuple[str, ...]] = {
        f"{short}@{k}": ("retrieval", way, f"R@{k}")
        for short, way in ways.items()
        for k in (1, 5, 10)
    }
    rows = [
        _uvb("U-VisualBERT", "off"),
        _uvb("add", "add", 52.5, 81.3, 88.3, 65.5, 89.7, 94.8),
        _uvb("append", "append", 52.9, 80.6, 88.1, 67.0, 89.5, 95.1),
        wfh(1, 1, 55.0, 82.7, 89.8, 71.7, 91.4, 94.8),
        wfh(1.5, 1, 55.5, 82.3, 89.9, 71.4, 90.9, 95.6),
        wfh(3, 1, 54.2, 81.9, 89.1, 69.8, 90.3, 94.1),
        wfh(1, 2, 56.7, 82.8, 89.5, 72.5, 91.5, 95.6),
        wfh(1, 3, 56.4, 83.0, 89.7, 70.4, 90.7, 95.4),
    ]
    return Table(columns, rows)


class Ablation:
    def __init__(self, name: str, recipe: Recipe, out: Path, ds_file: Path | None) -> None:
        self.table, self.recipe, self.out, self.ds_file = _table(name, recipe), recipe, out, ds_file
        self.tasks = list(dict.fromkeys(task for task, *_ in self.table.columns.values()))
        folders.claim_open_folder(out, MARK, "uvlp ablate")

    def _pretrained(self, row: Row, seed: int, folder: Path, sources: Sequence[Any]) -> str:
        recipe = self.recipe.changed(row.changes or {}).changed({"train": {"seed": seed}})
        if row.changes is None:
            folder.mkdir(parents=True, exist_ok=True)
            folders.write_whole(
                own := folder / f"recipe-{os.environ.get('RANK', 0)}.yaml", recipe.as_yaml()
            )
            return str(own)
        images, text = sources
        pretrain(recipe, images, text, folder / "pretrained", ds_file=self.ds_file)
        return str(folder / "pretrained")

    def run(
        self,
        sources: Sequence[Path | None],
        files: Mapping[str, TaskFiles],
        seeds: Sequence[int],
        finetuning: dict[str, Any],
    ) -> dict[str, dict[str, list[float]]]:
        """Each row's figures by column, one a seed. `finetuning` changes every task's recipe."""
        for row in self.table.rows:  # hours must not pass before a wrong folder shows
            if row.changes:
                PretrainingData(self.recipe.changed(row.changes), sources[0], sources[1])
        for task in self.tasks:
            files[task].open(task, self.recipe.model)
        figures: dict[str, dict[str, list[float]]] = {
            row.name: {column: [] for column in self.table.columns} for row in self.table.rows
        }
        for seed in seeds:
            for row in self.table.rows:
                say(f"== {row.name}, seed {seed}")
                folder = self.out / row.name / f"seed-{seed}"
                model = self._pretrained(row, seed, folder, sources)
                scores = {}
                for task in self.tasks:
                    recipe = finetuning_recipe(runs.settings_of(model), task).changed(finetuning)
                    limits = {
                        "ranks": dict(self.recipe.ranks),
                        "checkpoint": {"minutes": self.recipe.checkpoint.minutes},
                    }
                    recipe = recipe.changed({"train": {"seed": seed}} | limits)
                    finetune(recipe, task, model, files[task], folder / task, self.ds_file)
                    scores[task] = self._scored(task, folder / task, files[task])
                for column, (task, *keys) in self.table.columns.items():
                    figures[row.name][column].append(reduce(getitem, keys, scores[task]))
        return figures

    def _scored(self, task: str, run: Path, files: TaskFiles) -> Any:
        """Kept, since a finished run never changes, and is refused for other data."""
        kept = run / "scores.json"
        if kept.exists():
            return json.loads(kept.read_bytes())
        figures = evaluate(task, str(run), files).figures
        if is_first_rank():
            folders.write_whole(kept, json.dumps(figures))
        return figures

    def lines(self, figures: Mapping[str, Mapping[str, list[float]]]) -> Iterator[str]:
        """Markdown: the mean in percent, the deviation over seeds, and the paper's figure."""
        yield f"| | {' | '.join(self.table.columns)} |"
        yield "|---" * (1 + len(self.table.columns)) + "|"
        for row in self.table.rows:
            cells = []
            for number, values in enumerate(figures[row.name].values()):
                cell = f"{100 * statistics.mean(values):.1f}"
                cell += f" ± {100 * statistics.stdev(values):.1f}" if len(values) > 1 else ""
                cells.append(f"{cell} ({row.paper[number]})" if row.paper else cell)
            yield f"| {row.name} | {' | '.join(cells)} |"
