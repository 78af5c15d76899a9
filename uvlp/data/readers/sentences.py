"""Plain text, a sentence or a paragraph a line."""

import re
from collections.abc import Iterator
from pathlib import Path

from uvlp.data.readers.lines import format_suffix, read_lines
from uvlp.data.skips import Skips
from uvlp.errors import UserError

MAX_WORDS = 30  # about the 40 tokens that the recipes give a sentence
_TABLES = {".csv", ".json", ".jsonl", ".parquet", ".tsv"}
_SENTENCE_END = re.compile(
    r"(?:(?<=[.!?])|(?<=[.!?][\"'\u201d)]))(?<!\b[A-Z]\.)(?<!\b[MDS][rst]\.) "
)


def split_line(line: str) -> Iterator[str]:
    """A short line as it is; a long one as its sentences, themselves split while too long."""
    words = line.split()
    line = " ".join(words)
    if len(words) <= MAX_WORDS:
        yield line
        return
    for sentence in _SENTENCE_END.split(line):
        words = sentence.split()
        parts = -(-len(words) // MAX_WORDS)
        for part in range(parts):
            yield " ".join(words[len(words) * part // parts : len(words) * (part + 1) // parts])


def read_sentences(path: Path, skips: Skips) -> Iterator[str]:
    if format_suffix(path) in _TABLES:
        raise UserError(
            f"{path} is a table, and its other columns would be read as words; "
            "save the text alone as .txt, one sentence or paragraph a line"
        )
    for place, line in read_lines(path, skips):
        if any(map(str.isalnum, line)):
            skips.kept += 1
            yield from split_line(line)
        else:
            skips.note(place, "no words")
