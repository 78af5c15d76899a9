"""The sentences of files of any format, cleaned and split, in the order of the input."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from uvlp.data.parallel import map_in_processes
from uvlp.data.readers.columns import URL
from uvlp.data.readers.lines import NOT_TEXT, NOT_UTF8
from uvlp.data.readers.passages import Dropped, Piece, TextOptions
from uvlp.data.readers.splitting import split_line
from uvlp.data.readers.text_files import file_pieces, find_files
from uvlp.data.skips import EARLY_VERDICT_AFTER, Faulty, Skips

PARALLEL_FROM_BYTES = 1 << 22
_LETTER = re.compile(r"[^\W_]")


@dataclass
class Batch:
    """What came of one piece of a file."""

    file: Path
    read_as: str
    bytes_done: int = 0  # of all the files
    sentences: list[str] = field(default_factory=list)
    places: list[str] = field(default_factory=list)
    kept: int = 0  # passages, of which each may be several sentences
    left_out: list[tuple[str, Faulty | Dropped]] = field(default_factory=list)

    def add(self, place: str, value: object) -> None:
        if isinstance(value, str):
            self._add_text(place, value)
        elif isinstance(value, Faulty | Dropped):
            self.left_out.append((place, value))
        elif not value:
            self.left_out.append((place, Dropped("no words")))
        elif isinstance(value, list):
            for item in value:
                self.add(place, item)
        else:
            self.left_out.append((place, Faulty("not text", f"{value!r:.60}; check --column")))

    def _add_text(self, place: str, text: str) -> None:
        if ("\x00" in text or not text.isascii()) and NOT_TEXT.search(text):
            self.left_out.append((place, NOT_UTF8))
            return
        if ("://" in text or "www." in text.lower()) and (urls := URL.findall(text)):
            self.left_out += [(place, Dropped("a URL", url)) for url in urls]
            text = URL.sub(" ", text)
            if not _LETTER.search(text):
                return
        if not _LETTER.search(text):
            self.left_out.append((place, Dropped("no words")))
            return
        self.kept += 1
        for sentence in split_line(text):
            self.sentences.append(sentence)
            self.places.append(place)


def _batch(job: tuple[Path, int, Piece]) -> Batch:
    file, bytes_before, piece = job
    batch = Batch(file, piece.read_as, bytes_before + piece.bytes_read)
    for place, value in piece.passages():
        batch.add(place, value)
    return batch


def read_batches(
    files: Sequence[Path],
    options: TextOptions,
    skips: Skips,
    on_progress: Callable[[int, int], None] = lambda megabytes, total: None,
) -> Iterator[Batch]:
    def jobs() -> Iterator[tuple[Path, int, Piece]]:
        bytes_before = 0
        for file in files:
            for piece in file_pieces(file, options, one_of_many=len(files) > 1):
                yield file, bytes_before, piece
            bytes_before += file.stat().st_size

    total_bytes = sum(file.stat().st_size for file in files)
    is_long = total_bytes >= PARALLEL_FROM_BYTES
    for batch in map_in_processes(_batch, jobs()) if is_long else map(_batch, jobs()):
        skips.kept += batch.kept
        faults = 0
        for place, why in batch.left_out:
            if isinstance(why, Faulty):
                skips.fault(place, why)
                faults += 1
            else:
                skips.note(place, *why)
        if faults >= EARLY_VERDICT_AFTER:
            skips.refuse_if_mostly_faulty()
        on_progress(batch.bytes_done // 10**6, total_bytes // 10**6)
        yield batch


def read_sentences(path: Path, skips: Skips) -> Iterator[str]:
    for batch in read_batches(find_files([path], skips), TextOptions(), skips):
        yield from batch.sentences
