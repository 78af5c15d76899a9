"""Where sentences end."""

import re
from collections.abc import Iterator

MAX_WORDS = 30  # about the 40 tokens that the recipes give a sentence
CLOSERS = "\"'\u201d\u2019)"
_ABBREVIATIONS = r"[A-Z] Mr Mrs Ms Dr St Mt Jr Sr Prof Capt Fig Eq No Vol al cf vs e\.g i\.e"
# The space comes first so that the search can leap from one to the next.
_GAP = rf" (?:(?<=[.!?] )|(?<=[.!?][{CLOSERS}] ))(?![.!?])" + "".join(
    rf"(?<!\b{word}\. )" for word in _ABBREVIATIONS.split()
)
_ANY_GAP = re.compile(_GAP)
CASED_GAP = re.compile(rf"{_GAP}(?![a-z])")


def split_sentences(text: str) -> list[str]:
    """Of text with single spaces. Where it has capitals, no sentence starts with a small letter."""
    return (_ANY_GAP if text.islower() else CASED_GAP).split(text)


def split_line(line: str) -> Iterator[str]:
    """A short line as it is; a long one as its sentences, themselves split while too long."""
    words = line.split()
    line = " ".join(words)
    if len(words) <= MAX_WORDS:
        yield line
        return
    for sentence in split_sentences(line):
        words = sentence.split()
        parts = -(-len(words) // MAX_WORDS)
        for part in range(parts):
            yield " ".join(words[len(words) * part // parts : len(words) * (part + 1) // parts])
