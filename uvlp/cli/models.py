"""Commands that use a trained model."""

from json import dumps
from pathlib import Path

import uvlp


def export(run: str, /, out: Path) -> None:
    """Copies a model to a folder of its own: model.safetensors, config.json and the tokenizer.

    Args:
        run: A finished run, or RUN@STEP.
        out: The folder to write.
    """
    from uvlp import runs

    print(f"Wrote the model of step {runs.export(run, out):,} to {out}.")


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


def pointing(model: str, expressions: Path, /, images: Path, json: bool = False) -> None:
    """Scores how often a model points inside the right box, beside a control.

    Args:
        model: An export, a finished run, or RUN@STEP.
        expressions: JSON lines of image, text and box, as `uvlp expressions` prints them.
        images: The folder that holds the pictures.
        json: Print the scores as JSON.
    """
    from uvlp import scoring

    questions = scoring.read_questions(expressions, images)
    scores = scoring.pointing(uvlp.load(model), questions)
    print(dumps(scores) if json else scoring.in_words(scores))
