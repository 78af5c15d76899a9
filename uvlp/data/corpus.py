"""The text side: a sealed folder of sentences, kept as text so that any tokenizer can use it."""

from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from uvlp import folders
from uvlp.data.readers.passages import TextOptions
from uvlp.data.readers.repeats import Repeats
from uvlp.data.readers.sentences import Batch, read_batches, total_bytes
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


def _without_repeats(batch: Batch, repeats: Repeats, skips: Skips) -> list[str]:
    kept = []
    verdicts = repeats.among(batch.sentences)
    for sentence, place, is_repeat in zip(batch.sentences, batch.places, verdicts, strict=True):
        if is_repeat:
            skips.note(place, "a duplicate", sentence)
        else:
            kept.append(sentence)
    return kept


def prepare_text(
    files: Sequence[Path],
    out: Path,
    options: TextOptions = TextOptions(),  # noqa: B008
    drop_duplicates: bool = False,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Corpus:
    """`files` may name folders too. Progress is in megabytes of input."""
    read_as: dict[str, dict[str, Any]] = {}
    with folders.writing(out, "corpus") as folder:
        with (
            table_writer(folder, _SENTENCES) as append,
            (folder / SKIPPED_LIST).open("w") as listing,
            closing(Repeats()) as repeats,
        ):
            skips = Skips(listing)
            files = find_files(files, skips, out.resolve())
            megabytes, last_file = total_bytes(files) // 10**6, None
            for batch in read_batches(files, options, skips):
                kept = (
                    _without_repeats(batch, repeats, skips) if drop_duplicates else batch.sentences
                )
                for sentence in kept:
                    append(sentence.encode())
                name = bytes(batch.file).decode(errors="replace")  # a manifest holds only UTF-8
                tally = read_as.setdefault(
                    batch.read_as, {"first": name, "files": 0, "sentences": 0}
                )
                tally["sentences"] += len(kept)
                tally["files"] += batch.file != last_file
                last_file = batch.file
                on_progress(batch.bytes_done // 10**6, megabytes)
            skips.refuse_if_mostly_faulty()
        folders.seal(folder, "corpus", {"read_as": read_as, "skipped": skips.reasons})
    return Corpus(out)
