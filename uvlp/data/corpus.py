"""The text side: a sealed folder of sentences, kept as text so that any tokenizer can use it."""

from collections.abc import Sequence
from pathlib import Path

from uvlp import folders
from uvlp.data.readers.sentences import read_sentences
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


def prepare_text(files: Sequence[Path], out: Path) -> Corpus:
    with folders.writing(out, "corpus") as folder:
        with (
            table_writer(folder, _SENTENCES) as append,
            (folder / SKIPPED_LIST).open("w") as listing,
        ):
            skips = Skips(listing)
            for file in files:
                for sentence in read_sentences(file, skips):
                    append(sentence.encode())
            skips.refuse_if_mostly_faulty()
        folders.seal(folder, "corpus", {"skipped": skips.reasons})
    return Corpus(out)
