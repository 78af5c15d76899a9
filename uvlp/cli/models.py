"""Commands that use a trained model."""

from json import dumps
from pathlib import Path

from tyro.conf import Positional

import uvlp
from uvlp.errors import UserError


def export(run: str, /, out: Path) -> None:
    """Copies a model to a folder of its own, with a model card, and its encoders for other tools.

    Args:
        run: A finished run, or RUN@STEP.
        out: The folder to write.
    """
    from uvlp import runs

    runs.find_model(run)  # a wrong name fails before the slow imports
    from uvlp.model.exporting import export

    print(f"Wrote the model of step {export(run, out):,} to {out}.")


def ground(
    model: str, image: Path, text: str, /, plot: Path | None = None, json: bool = False
) -> None:
    """Points at what a phrase describes. Answers are in pixels of the upright picture.

    Args:
        model: An export, a finished run, or RUN@STEP.
        image: The picture.
        text: The phrase, such as "larger dog on the left".
        plot: Draw the answer to this .png file.
        json: Print the answer as JSON, with the chance of each patch.
    """
    from uvlp import plots

    if plot:
        plots.refuse_foreign(plot)
    image.stat()  # a wrong name fails before the slow imports
    answer = uvlp.load(model).ground(image, text)
    if plot:
        from uvlp.drawing import Panel, sheet

        plots.save(sheet([Panel.of(answer, image, text)], inches=6.4), plot)
    if json:
        print(
            dumps(
                {
                    "point": answer.point,
                    "box": answer.box,
                    "score": answer.score,
                    "heatmap": answer.patches.tolist(),
                }
            )
        )
    else:
        point, box = (
            " ".join(f"{value:.0f}" for value in values) for values in (answer.point, answer.box)
        )
        print(f"point {point}  box {box}  score {answer.score:.2f}")


def predict(
    model: Positional[str],
    inputs: Positional[tuple[str, ...]] = (),
    batch: Path | None = None,
    images: Path | None = None,
    regions: Path | None = None,
) -> None:
    """Answers with a model's own task, as a line of JSON for each input.

    Args:
        model: An export, a finished run, or RUN@STEP.
        inputs: IMAGE TEXT, or for NLVR2 LEFT RIGHT TEXT.
        batch: Or a .jsonl file of the task's examples, with or without their answers.
        images: The folder of that file's pictures, if they are not beside or below it.
        regions: For U-VisualBERT and WFH: the pictures' file from `uvlp detect --features`.
    """
    if bool(batch) == bool(inputs) or len(inputs) == 1:
        raise UserError("give either IMAGE TEXT or --batch FILE")
    trained = uvlp.load(model, regions=regions)
    if not batch:
        print(dumps(trained.predict(inputs[:-1], inputs[-1])))
        return
    from uvlp.data.readers.image_sources import ImageSources
    from uvlp.data.skips import Faulty
    from uvlp.tasks.examples import read_examples

    examples = read_examples(batch, trained.task().line)
    find = str if regions else ImageSources([images or batch.parent]).find
    try:
        asked = [([*map(find, example.images)], example.text) for example in examples]
    except Faulty as error:
        raise UserError(f"{batch}: {error.reason} ({error.detail})") from None
    for example, answer in zip(examples, trained.predict_many(asked), strict=True):
        print(dumps({"id": example.id, **answer}))
