"""Hard-wrapped prose, as in books and pdftotext's output: recognised, and rejoined."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import NamedTuple

from uvlp.data.readers.lines import BLOCK_CHARACTERS, NOT_TEXT, NOT_UTF8, Block
from uvlp.data.readers.passages import Dropped, Passage
from uvlp.data.readers.splitting import CASED_GAP, CLOSERS, split_sentences

MIN_HEADER_PAGES = 3
MAX_CHARACTERS_A_STOP = 600
_PAGE_NUMBER = re.compile(
    r"\W{0,2}(?:[Pp]age )?(?:\d{1,4}|[ivx]{1,6})(?: of \d+)?(?: ?[-\u2013\]])?"
)
_WORD = re.compile(r"\w+(?:-\w+)*")
_BROKEN_WORD = re.compile(r"\b(\w+)-\n(\w+)")
_LIGATURE = re.compile("[\ufb00-\ufb06]")
_SAFE_CUT = re.compile(rf"(?s:.*)[a-z]{{4}}[.!?][{CLOSERS}]? *\n(?=\s*[A-Z])")


class _Line(NamedTuple):
    number: int
    text: str
    page: int
    after_blank: bool


def _lines(block: Block) -> list[_Line]:
    lines, page, after_blank = [], 0, True
    for number, raw in enumerate(block[1].split("\n"), block[0]):
        for turned, part in enumerate(raw.split("\f")):
            page += bool(turned)
            if text := " ".join(part.split()):
                lines.append(_Line(number, text, page, after_blank))
            after_blank = not text
    return lines


def _is_open(line: _Line) -> bool:
    return not line.text.rstrip(CLOSERS).endswith((".", "!", "?"))


def _run_ons(lines: list[_Line]) -> list[tuple[_Line, _Line]]:
    """Pairs of lines that look like one sentence."""
    return [(a, b) for a, b in pairwise(lines) if b.text[0].islower() and _is_open(a)]


def _reach(line: _Line, following: _Line) -> int:
    """How long the line would be with one more word."""
    return len(line.text) + 1 + len(following.text.partition(" ")[0])


def is_wrapped(text: str) -> bool:
    """Whether lines run on, break at one margin, and hold the ends of sentences in their middle.

    Lower-case captions of a like length pass the first two tests, so the third needs capitals.
    """
    lines = _lines((1, text))
    run_ons = _run_ons(lines)
    if len(run_ons) < 2:
        return False
    width = median(len(a.text) for a, _ in run_ons)
    at_margin = sum(
        len(a.text)
        for a, b in run_ons
        if _reach(a, b) >= 0.9 * width and len(a.text) <= 1.15 * width + 5
    )
    stops = sum(
        line.text[gap.end()].isupper() for line in lines for gap in CASED_GAP.finditer(line.text)
    )
    return (
        at_margin >= 0.25 * sum(len(line.text) for line in lines)
        and at_margin >= 0.6 * sum(len(a.text) for a, _ in run_ons)
        and at_margin <= stops * MAX_CHARACTERS_A_STOP
        and (stops >= 3 or not lines[0].text[0].islower())
    )


def _page_furniture(lines: list[_Line]) -> set[_Line]:
    """Page numbers, and the lines that stand again and again at the top or foot of a page."""
    numbers = set()
    for n, line in enumerate(lines):
        before, after = lines[max(n - 1, 0)], lines[min(n + 1, len(lines) - 1)]
        alone = line.after_blank and (after.after_blank or after is line)
        at_edge = before.page != after.page or (line.page and after is line)
        if (alone or at_edge) and _PAGE_NUMBER.fullmatch(line.text):
            numbers.add(line)
    rest = [line for line in lines if line not in numbers]
    edges = {line for a, b in pairwise(rest) if a.page != b.page for line in (a, b)}
    wordings = {line: re.sub(r"\d+", "", line.text) for line in {*edges, *rest[:1], *rest[-1:]}}
    counts = Counter(wordings.values())
    return numbers | {
        line
        for line, wording in wordings.items()
        if counts[wording] >= MIN_HEADER_PAGES and _is_open(line) and not wording.islower()
    }


def _paragraphs(lines: list[_Line], furniture: set[_Line]) -> Iterator[list[_Line]]:
    lines = [line for line in lines if line not in furniture]
    run_ons = _run_ons(lines)
    width = median(len(a.text) for a, _ in run_ons) if run_ons else 0
    double_spaced = 2 * sum(b.after_blank for _, b in run_ons) > len(run_ons)
    interrupted = {line.number for line in furniture}
    paragraph = lines[:1]
    for a, b in pairwise(lines):
        turned = a.page != b.page or not interrupted.isdisjoint(range(a.number, b.number))
        parted = b.after_blank and not (turned or double_spaced)
        runs_on = b.text[0].islower() and _is_open(a)
        if not runs_on and (parted or _reach(a, b) < 0.7 * width):
            yield paragraph
            paragraph = []
        paragraph.append(b)
    if paragraph:
        yield paragraph


def _mended(broken: re.Match[str], words: Counter[str]) -> str:
    """The text's own spelling elsewhere tells "well-known" from "exam-ple"."""
    head, tail = (half.lower() for half in broken.groups())
    joined = words[head + tail]
    is_compound = (
        not (broken[2][0].islower() and head.isalpha())
        or words[f"{head}-{tail}"] > joined
        or (not joined and words[head] and words[tail])
    )
    return ("-" if is_compound else "").join(broken.groups())


def prose_passages(path: Path, block: Block) -> Iterator[Passage]:
    """Sentences, each with the place of its paragraph."""
    text = _LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), block[1])
    lines = _lines((block[0], text))
    left_out: dict[_Line, object] = dict.fromkeys(
        (line for line in lines if NOT_TEXT.search(line.text)), NOT_UTF8
    )
    for line in sorted(_page_furniture(lines)):
        left_out[line] = Dropped("a page number or running header", line.text)
    yield from ((f"{path}:{line.number}", why) for line, why in left_out.items())
    paragraphs = {
        paragraph[0]: "\n".join(line.text for line in paragraph)
        for paragraph in _paragraphs(lines, set(left_out))
    }
    text = "\n\n".join(paragraphs.values()).lower()
    words = Counter(_WORD.findall(_BROKEN_WORD.sub(" ", text)) if "-\n" in text else ())
    for first, text in paragraphs.items():
        if "-\n" in text:
            text = _BROKEN_WORD.sub(lambda broken: _mended(broken, words), text)
        text = text.replace("\xad\n", "").replace("\xad", "").replace("\n", " ")
        place = f"{path}:{first.number}"
        yield from ((place, sentence) for sentence in split_sentences(text))


def between_sentences(blocks: Iterator[Block]) -> Iterator[Block]:
    """The same text in blocks that part no sentence, and of which none is short of context."""
    first, text = next(blocks)
    for _, following in blocks:
        if len(following) >= BLOCK_CHARACTERS // 2:
            safe = _SAFE_CUT.match(text, len(text) // 2)
            cut = safe.end() if safe else len(text)
            yield first, text[:cut]
            first, text = first + text.count("\n", 0, cut), text[cut:]
        text += following
    yield first, text
