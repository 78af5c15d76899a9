"""What every reader of text gives: passages, in pieces that any process can work on."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, Literal, NamedTuple

from uvlp.data.readers.lines import BLOCK_CHARACTERS, position

Layout = Literal["auto", "lines", "prose"]
MAX_PIECE_PASSAGES = 8192


@dataclass(frozen=True)
class TextOptions:
    columns: tuple[str, ...] = ()
    layout: Layout = "auto"


class Dropped(NamedTuple):
    """Something left out that is no sign of a wrong input."""

    reason: str
    detail: str = ""


Passage = tuple[str, object]  # a place, and what stood there: text, a Faulty, a Dropped, any value


class Piece(NamedTuple):
    read_as: str  # for the summary
    passages: Callable[[], Iterable[Passage]]
    bytes_read: int  # of its file, for the progress bar


def gathered(read_as: str, passages: Iterable[Passage], file: IO[Any]) -> Iterator[Piece]:
    """Pieces of a file that can only be parsed from its start."""
    held: list[Passage] = []
    characters = 0
    for passage in passages:
        held.append(passage)
        characters += len(str(passage[1]))
        if characters >= BLOCK_CHARACTERS or len(held) == MAX_PIECE_PASSAGES:
            yield Piece(read_as, partial(iter, held), position(file))
            held, characters = [], 0
    yield Piece(read_as, partial(iter, held), position(file))
