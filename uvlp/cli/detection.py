"""The command that labels pictures."""

from pathlib import Path
from typing import Annotated

from tyro.conf import OmitArgPrefixes

from uvlp import plots
from uvlp.detection.settings import Detection
from uvlp.errors import UserError
from uvlp.training.stopping import heed_the_launcher

MOST_SAMPLES = 64


def detect(
    images: list[Path],
    /,
    out: Path = Path("boxes.jsonl"),
    sample: int | None = None,
    batch: int | None = None,
    settings: Annotated[Detection, OmitArgPrefixes] = Detection(),  # noqa: B008
) -> None:
    """Writes each picture's boxes as a line of JSON. The same command again resumes.

    Args:
        images: Folders, tars or single pictures.
        out: The file to write.
        sample: Only draw this many pictures' boxes, to --out with .png as its suffix.
        batch: Pictures at once. None is 16 on a GPU and 1 on a CPU.
    """
    if batch is not None and batch < 1:
        raise UserError("--batch must be at least 1")
    if sample is not None:
        if settings.boxes or not 1 <= sample <= MOST_SAMPLES:
            raise UserError(f"--sample takes 1 to {MOST_SAMPLES}, and no --boxes")
        plots.refuse_foreign(sheet := out.with_suffix(".png"))
        from uvlp.detection.sample import sample_sheet

        plots.save(sample_sheet(images, settings, sample), sheet)
        print(f"Drew {sheet}. Leave out --sample to label every picture.")
        return
    if out.suffix.lower() != ".jsonl":
        raise UserError(f"--out {out} must end in .jsonl, by which `uvlp prepare` knows the format")
    if settings.boxes and settings.boxes.resolve() == out.resolve():
        raise UserError(f"--out would replace --boxes {out}; choose another")
    heed_the_launcher()
    from uvlp.detection.detect import detect

    if summary := detect(images, out, settings, batch):
        print(f"Wrote {summary.boxes:,} boxes of {summary.pictures:,} pictures to {out}.")
        if summary.empty:
            print(f"{summary.empty:,} of the pictures have no box; see --min-score.")
        for reason, count in summary.skipped.items():
            print(f"Skipped {count:,}: {reason}. They are listed in {summary.listing}.")
