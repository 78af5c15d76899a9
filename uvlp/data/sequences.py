"""A micro-batch's sequences, packed end to end for the fusion encoder.

All index arithmetic happens here, on the host, so the device never has to be asked for a length.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from uvlp.data.records import WHOLE_PICTURE, Box, Object

Array = TypeVar("Array")  # numpy's in the loader, torch's on the device
ALIGNMENT = 8  # fused attention copies a mask whose rows are not a multiple of this


class Text(NamedTuple):
    """The text of one sequence, and which of its outputs are wanted.

    A place counts the tokens first, and then the patches or regions that the text is joined to.
    """

    ids: Sequence[int]
    read: Sequence[int] | None  # places, or None for all of the patches
    boxes: Sequence[Box] = ()  # the last tokens are tags, with these in place of their positions
    pieces: Sequence[int] = ()  # each of those tokens' number within its tag
    added: Sequence[int] = ()  # for each of them, an attribute's piece to add to it, or 0


class Sight(NamedTuple, Generic[Array]):
    """What a model needs to know of a micro-batch's images, beside their pixels or features."""

    ids: Array  # [images], in their store
    flips: Array  # [images], bool
    boxes: Array  # [images, regions, 4]; no regions for a model that sees patches
    shown: Array  # [images, regions, 1], bool: false where a region is masked


class Padding(NamedTuple, Generic[Array]):
    """Where packed rows stand in the padded [sequences, length] layout that attention needs."""

    slots: Array  # [rows]: each row's flat place in the layout
    sources: Array  # [sequences, length]: the row at each place; any row where there is none
    filled: Array  # [sequences, length], bool


class Sequences(NamedTuple, Generic[Array]):
    """The rows are every sequence's text tokens, followed by every sequence's visual rows."""

    ids: Array  # [tokens]
    positions: Array  # [tokens]: within the sentence, or for a tag within the tag
    boxes: Array  # [tokens, 4]
    is_tag: Array  # [tokens, 1], bool
    added: Array  # [tokens]
    visual: Array  # [visual rows]: which of the micro-batch's patches or regions each is
    rows: Padding[Array]
    read: Array  # [read rows], sequence by sequence
    read_rows: Padding[Array]


def _padding(sequences: np.ndarray, places: np.ndarray, count: int) -> Padding[np.ndarray]:
    length = -(-(places.max(initial=0) + 1) // ALIGNMENT) * ALIGNMENT
    sources, filled = np.zeros((count, length), np.int64), np.zeros((count, length), bool)
    sources[sequences, places], filled[sequences, places] = np.arange(len(places)), True
    return Padding(sequences * length + places, sources, filled)


def _runs(lengths: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """[2, 3] gives the sequences [0, 0, 1, 1, 1] and the places [0, 1, 0, 1, 2]."""
    sequences = np.repeat(np.arange(len(lengths)), lengths)
    return sequences, np.arange(len(sequences)) - (np.cumsum(lengths) - lengths)[sequences]


def pack(texts: Sequence[Text], visual: Sequence[range] = ()) -> Sequences[np.ndarray]:
    """`visual` gives the patches or regions that each text is joined to, if any."""
    count, visual = len(texts), visual or [range(0)] * len(texts)
    token_sequences, token_places = _runs([len(text.ids) for text in texts])
    visual_counts = np.array([len(rows) for rows in visual])
    visual_sequences, visual_places = _runs(visual_counts.tolist())
    tokens = len(token_places)
    positions, is_tag = token_places.copy(), np.zeros((tokens, 1), bool)
    boxes, added = np.full((tokens, 4), WHOLE_PICTURE, np.float32), np.zeros(tokens, np.int64)
    read, start, first_visual = [], 0, tokens
    for text, rows in zip(texts, visual, strict=True):
        length = len(text.ids)
        if text.boxes:
            tags = slice(start + length - len(text.boxes), start + length)
            boxes[tags] = np.fromiter(chain.from_iterable(text.boxes), np.float32).reshape(-1, 4)
            positions[tags], is_tag[tags] = text.pieces, True
            added[tags] = text.added or 0
        if text.read is None:
            read.append(np.arange(first_visual, first_visual + len(rows)))
        else:
            own = [start + n if n < length else first_visual + n - length for n in text.read]
            read.append(np.array(own, np.int64))
        start, first_visual = start + length, first_visual + len(rows)
    return Sequences(
        ids=np.array([piece for text in texts for piece in text.ids]),
        positions=positions,
        boxes=boxes,
        is_tag=is_tag,
        added=added,
        visual=np.array([rows.start for rows in visual])[visual_sequences] + visual_places,
        rows=_padding(
            np.concatenate([token_sequences, visual_sequences]),
            np.concatenate([token_places + visual_counts[token_sequences], visual_places]),
            count,
        ),
        read=np.concatenate(read),
        read_rows=_padding(*_runs([len(rows) for rows in read]), count),
    )


def sight_of(
    ids: np.ndarray, regions: Sequence[Sequence[Object]], patches: int
) -> tuple[Sight[np.ndarray], list[range]]:
    """Unflipped and unmasked, with each image's visual rows. `patches` is 0 for regions."""
    counts = [patches or len(own) for own in regions]
    stride = max(*counts, 1)
    boxes = np.zeros((len(ids), 0 if patches else stride, 4), np.float32)
    for image, own in enumerate(() if patches else regions):
        boxes[image, : len(own)] = np.reshape([item.box for item in own], (-1, 4))
    sight = Sight(ids, np.zeros(len(ids), bool), boxes, np.ones((*boxes.shape[:2], 1), bool))
    return sight, [range(n * stride, n * stride + count) for n, count in enumerate(counts)]
