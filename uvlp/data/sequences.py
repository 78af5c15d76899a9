"""A micro-batch's sequences, packed end to end for the fusion encoder.

All index arithmetic happens here, on the host, so the device never has to be asked for a length.
"""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from uvlp.data.records import WHOLE_PICTURE, Box

Array = TypeVar("Array")  # numpy's in the loader, torch's on the device
ALIGNMENT = 8  # fused attention copies a mask whose rows are not a multiple of this


class Text(NamedTuple):
    """The text of one sequence, and which of its outputs are wanted."""

    ids: Sequence[int]
    read: Sequence[int] | None  # places in `ids`, or None for all of the image's patches
    boxes: Sequence[Box] | None = None  # for tags: one for each piece, in place of its position
    pieces: Sequence[int] | None = None  # for tags: each piece's number within its tag


class Padding(NamedTuple, Generic[Array]):
    """Where packed rows stand in the padded [sequences, length] layout that attention needs."""

    slots: Array  # [rows]: each row's flat place in the layout
    sources: Array  # [sequences, length]: the row at each place; any row where there is none
    filled: Array  # [sequences, length], bool


class Sequences(NamedTuple, Generic[Array]):
    """The rows are every sequence's text tokens, followed by every sequence's patches."""

    ids: Array  # [tokens]
    positions: Array  # [tokens]: within the sentence, or for a tag within the tag
    boxes: Array  # [tokens, 4]
    is_tag: Array  # [tokens, 1], bool
    images: Array  # [sequences]: which image of the micro-batch each is joined to
    rows: Padding[Array]
    read: Array  # [read rows], sequence by sequence
    read_rows: Padding[Array]


def _padding(sequences: np.ndarray, places: np.ndarray, count: int) -> Padding[np.ndarray]:
    length = -(-(places.max() + 1) // ALIGNMENT) * ALIGNMENT
    sources, filled = np.zeros((count, length), np.int64), np.zeros((count, length), bool)
    sources[sequences, places], filled[sequences, places] = np.arange(len(places)), True
    return Padding(sequences * length + places, sources, filled)


def _runs(lengths: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """[2, 3] gives the sequences [0, 0, 1, 1, 1] and the places [0, 1, 0, 1, 2]."""
    sequences = np.repeat(np.arange(len(lengths)), lengths)
    return sequences, np.arange(len(sequences)) - (np.cumsum(lengths) - lengths)[sequences]


def pack(texts: Sequence[Text], images: Sequence[int], patches: int) -> Sequences[np.ndarray]:
    """`patches` is the number that each sequence is joined to: 0 for text alone."""
    count, lengths = len(texts), [len(text.ids) for text in texts]
    token_sequences, token_places = _runs(lengths)
    patch_sequences, patch_places = _runs([patches] * count)
    tokens = len(token_places)
    positions, is_tag = token_places.copy(), np.zeros((tokens, 1), bool)
    boxes = np.full((tokens, 4), WHOLE_PICTURE, np.float32)
    read, start = [], 0
    for number, text in enumerate(texts):
        own = slice(start, start + len(text.ids))
        if text.boxes is not None:
            boxes[own], positions[own], is_tag[own] = text.boxes, text.pieces, True
        if text.read is None:
            read.append(tokens + number * patches + np.arange(patches))
        else:
            read.append(start + np.array(text.read, np.int64))
        start = own.stop
    return Sequences(
        ids=np.array([piece for text in texts for piece in text.ids]),
        positions=positions,
        boxes=boxes,
        is_tag=is_tag,
        images=np.array(images),
        rows=_padding(
            np.concatenate([token_sequences, patch_sequences]),
            np.concatenate([token_places + patches, patch_places]),
            count,
        ),
        read=np.concatenate(read),
        read_rows=_padding(*_runs([len(rows) for rows in read]), count),
    )
