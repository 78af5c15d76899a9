"""The command that makes a corpus."""

from pathlib import Path
from typing import Annotated

from tyro.conf import UseAppendAction

from uvlp.data.readers.passages import Layout, TextOptions
from uvlp.data.skips import SKIPPED_LIST


def prepare_text(
    sources: list[Path],
    /,
    out: Path,
    column: Annotated[tuple[str, ...], UseAppendAction] = (),
    layout: Layout = "auto",
    drop_duplicates: bool = False,
) -> None:
    """Writes text to a corpus.

    Args:
        sources: Plain text, TSV, CSV, JSON lines, COCO captions, Parquet or tars of captions,
            gzipped or not, and folders of such files.
        out: The corpus to write.
        column: The name or number of a table's column of text. Repeat it for tables that differ.
        layout: Of plain text: `lines` are never joined; `prose` is rejoined and split into
            sentences; `auto` judges each file.
        drop_duplicates: Keep only the first of sentences that differ in case and spacing alone.
    """
    from uvlp.data import corpus
    from uvlp.display import progress

    options = TextOptions(column, layout)
    with progress("MB") as bar:
        written = corpus.prepare_text(sources, out, options, drop_duplicates, bar.update)
    print(f"Wrote {len(written):,} sentences to {out}.")
    for read_as, tally in written.facts["read_as"].items():
        others = f" and {tally['files'] - 1:,} more" if tally["files"] > 1 else ""
        print(f"Kept {tally['sentences']:,} from {tally['first']}{others}, read as {read_as}.")
    for reason, count in written.facts["skipped"].items():
        print(f"Skipped {count:,}: {reason}.")
    if written.facts["skipped"]:
        print(f"Each is listed in {out / SKIPPED_LIST}.")
