"""The text side: a sealed folder of sentences, kept as text so that any tokenizer can use it."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from uvlp import folders
from uvlp.data.readers.passages import TextOptions
from uvlp.data.readers.repeats import without_repeats
from uvlp.data.readers.sentences import Batch, read_batches
from uvlp.data.readers.text_files import find_files
from uvlp.data.skips import SKIPPED_LIST, Skips
from uvlp.data.table import Table, table_files, table_writer

_SENTENCES = "sentences"


class Corpus:
    def __init__(self, folder: Path) -> None:
        manifest = folders.open_sealed(folder, "corpus")
        self.facts = manifest.facts
        self.fingerprint = manifest.fingerprint(*table_files(_SENTENCES))
        self._sentences = Table(folder, _SENTENCES)

    def __len__(self) -> int:
        return len(self._sentences)

    def __getitem__(self, sample: int) -> str:
        return self._sentences[sample].decode()


def _write(batches: Iterable[Batch], folder: Path) -> dict[str, dict[str, Any]]:
    """Tallies the files and sentences of each way of reading."""
    tallies: dict[str, dict[str, Any]] = {}
    last_file = None
    with table_writer(folder, _SENTENCES) as append:
        for batch in batches:
            for sentence in batch.sentences:
                append(sentence.encode())
            # The names of files and columns need not be UTF-8, but the manifest must.
            name = bytes(batch.file).decode(errors="replace")
            read_as = batch.read_as.encode(errors="replace").decode()
            tally = tallies.setdefault(read_as, {"first": name, "files": 0, "sentences": 0})
            tally["sentences"] += len(batch.sentences)
            tally["files"] += batch.file != last_file
            last_file = batch.file
    return tallies


def prepare_text(
    files: Sequence[Path],
    out: Path,
    options: TextOptions = TextOptions(),  # noqa: B008
    drop_duplicates: bool = False,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Corpus:
    """`files` may name folders too. Progress is in megabytes of input."""
    with folders.writing(out, "corpus") as folder:
        with (folder / SKIPPED_LIST).open("w") as listing:
            skips = Skips(listing)
            batches = read_batches(
                find_files(files, skips, out.resolve()), options, skips, on_progress
            )
            if drop_duplicates:
                batches = without_repeats(batches, folder, skips)
            read_as = _write(batches, folder)
            skips.refuse_if_mostly_faulty()
        folders.seal(folder, "corpus", {"read_as": read_as, "skipped": skips.reasons})
    return Corpus(out)
