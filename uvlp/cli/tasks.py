"""Commands for the downstream tasks."""

import os
import shlex
from dataclasses import dataclass, field, replace
from json import dumps
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import OmitArgPrefixes

from uvlp import folders, plots, runs
from uvlp.config import Recipe, TaskName, read_changes
from uvlp.display import is_first_rank, say
from uvlp.errors import UserError
from uvlp.tasks.files import TaskFiles
from uvlp.training.stopping import heed_the_launcher

Files = Annotated[TaskFiles, OmitArgPrefixes]


@dataclass(frozen=True, kw_only=True)
class FinetuneOptions(TaskFiles):
    """Fine-tunes, or resumes. TASK is vqa, nlvr2, snli-ve, retrieval or refcoco. MODEL is a run,
    an export, or a recipe for no pre-training."""

    out: Path
    """The run's folder."""
    profile: bool = False
    """Train nothing, but time some updates as `uvlp profile` does, with its files in --out."""
    deepspeed_config: Path | None = None
    """A DeepSpeed JSON file or a shipped one's name. None picks one that suits the device."""


@dataclass(frozen=True, kw_only=True)
class AblateOptions:
    """Pre-trains, fine-tunes and scores each row of a table. The same command again resumes."""

    table: Literal["objectives", "wfh"] = "objectives"
    """E2E-UVLP's Table 3, on VQA and NLVR2, or WFH's Table 1, on retrieval."""
    images: Path
    """A store from `uvlp prepare images`."""
    text: Path
    """A corpus from `uvlp prepare text`."""
    data: Path
    """A folder that holds vqa/ and nlvr2/, or retrieval/: data sets or their stores."""
    regions: tuple[Path, ...] = ()
    """For the table wfh: the features of retrieval's pictures, unless its store has them."""
    out: Path
    """The folder for all the runs."""
    seeds: list[int] = field(default_factory=lambda: [0, 1])
    """Each row is run once with each."""
    finetuning: Path | None = None
    """A YAML file of settings to lay over every fine-tuning's. The flags are pre-training's."""
    deepspeed_config: Path | None = None
    """A DeepSpeed JSON file or a shipped one's name."""


def prepare_task(task: TaskName, /, files: Files, out: Path | None = None, size: int = 384) -> None:
    """Writes a task's examples and pictures to a store.

    Args:
        task: The task.
        out: The store to write, for --data. None is the cache, where fine-tuning looks itself.
        size: The side of the stored squares: the model's own.
    """
    out = out or files.cached(task, size)
    files.prepare(task, size, out)
    facts = folders.read_manifest(out, "task").facts
    for split, counts in facts["splits"].items():
        lost = f"; {counts['left_out']:,} have no usable picture" if counts["left_out"] else ""
        print(f"{split}: {counts['examples']:,} examples{lost}.")
    print(f"Wrote {out}." + (" Its skipped.jsonl lists what is left out." * bool(facts["skipped"])))


def finetune(task: str, model: str, recipe: Recipe, options: FinetuneOptions) -> None:
    heed_the_launcher()
    if options.profile:
        from uvlp.profiling.profile import profile_task

        if report := profile_task(
            recipe, task, model, options, options.out, options.deepspeed_config
        ):
            print(report.text())
        return
    if "RANK" not in os.environ:  # before the task's store is built
        runs.Run(options.out).refuse_foreign()
    from uvlp.training.finetune import finetune

    finetune(recipe, task, model, options, options.out, options.deepspeed_config)
    scored = replace(options, data=Path("OTHER.jsonl")) if options.data.is_file() else options
    say(f"Done. Next: {shlex.join(['uvlp', 'evaluate', task, str(options.out), *scored.flags()])}")


def _in_words(figures: dict[str, Any]) -> str:
    shown = "wrong pictures" if figures["shuffled_pictures"] else f"{figures['split']}"
    head = f"{figures['task']}, {figures['model']} at step {figures['step']:,}, on {shown}"
    lines = [f"{head} ({figures['examples']:,} examples)"]
    for name, value in figures.items():
        if isinstance(value, float):
            lines.append(f"  {name:16}{value:.1%}")
        elif isinstance(value, dict) and value:
            lines.append(f"  {name:16}{'  '.join(f'{k} {v:.1%}' for k, v in value.items())}")
    unscored = ["  This split has no answers; --predictions writes the model's."]
    seen = ["  The model was fine-tuned on these very examples, so this is no test of it."]
    lines += unscored * (figures["score"] is None) + seen * figures["trained_on_these"]
    return "\n".join(lines)


def evaluate(
    task: TaskName,
    model: str,
    /,
    files: Files,
    split: str | None = None,
    shuffle_pictures: bool = False,
    predictions: Path | None = None,
    plot: Path | None = None,
    beside: str | None = None,
    json: bool = False,
) -> None:
    """Scores a model on a split of a task's data.

    Args:
        task: The task.
        model: A fine-tuned run or export. For refcoco, a pre-trained one will do.
        split: As the data set names it. None is the one for validation.
        shuffle_pictures: Show each example another's pictures, as a control.
        predictions: Write them to this new .json file; for VQA, as its test server wants them.
        plot: For retrieval: draw some queries' top five to this .png file.
        beside: With --plot: a second model, whose top five are drawn under the first one's.
        json: Print the scores as JSON.
    """
    if (plot and task != "retrieval") or (beside and not plot):
        raise UserError("--plot is for retrieval, and --beside needs it")
    if predictions and predictions.exists():
        raise UserError(f"{predictions} exists, and would be lost; choose another name")
    if plot:
        plots.refuse_foreign(plot)
    models = [model, *filter(None, [beside])]
    for name in models:
        folder = runs.find_model(name)
        runs.refuse_untrained(folder, *runs.saved_config(folder)[1:], task)
    heed_the_launcher()
    from uvlp.evaluation.evaluate import evaluate

    results = {name: evaluate(task, name, files, split, shuffle_pictures) for name in models}
    if not is_first_rank():
        return
    print(dumps(results[model].figures) if json else _in_words(results[model].figures))
    if predictions:
        figures = results[model].figures
        if task == "vqa" and (figures["split"] != "test" or figures["left_out"]):
            say("VQA's server wants an answer to every question of --split test, for test-dev too.")
        predictions.parent.mkdir(parents=True, exist_ok=True)
        folders.write_whole(predictions, dumps(results[model].predictions))
    if plot:
        from uvlp.evaluation.retrievals import retrieval_sheet

        plots.save(retrieval_sheet(results), plot)


def ablate(recipe: Recipe, options: AblateOptions) -> None:
    changes = read_changes(options.finetuning) if options.finetuning else {}
    Recipe().changed(changes, str(options.finetuning))
    heed_the_launcher()
    from uvlp.evaluation.ablation import Ablation

    ablation = Ablation(options.table, recipe, options.out, options.deepspeed_config)
    files = {task: TaskFiles(options.data / task, None, options.regions) for task in ablation.tasks}
    seeds = list(dict.fromkeys(options.seeds))
    figures = ablation.run([options.images, options.text], files, seeds, changes)
    if is_first_rank():
        folders.write_whole(options.out / "figures.json", dumps(figures, indent=1))
        print(*ablation.lines(figures), sep="\n")
        say("Percent, as mean ± standard deviation over the seeds. The paper's is in brackets.")
