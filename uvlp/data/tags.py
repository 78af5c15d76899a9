"""An image's objects as tag tokens."""

from collections.abc import Sequence
from typing import NamedTuple

from uvlp.data.records import WHOLE_PICTURE, Object, Role
from uvlp.data.sequences import Text
from uvlp.data.tokens import Vocabulary, Word


def usable(objects: Sequence[Object], doubtful_too: bool) -> list[int]:
    """Which objects may be tags."""
    left_out = (Role.CUT,) if doubtful_too else (Role.CUT, Role.DOUBTFUL)
    return [n for n, item in enumerate(objects) if item.tag and item.role not in left_out]


class Tags(NamedTuple):
    objects: Sequence[Object]
    words: list[Word]
    owners: list[int]  # for each word, its object
    added: list[int]  # for each word, an attribute's first piece, or 0

    @classmethod
    def of(
        cls,
        objects: Sequence[Object],
        chosen: Sequence[int],
        vocabulary: Vocabulary,
        attributes: str = "off",
    ) -> "Tags":
        """`attributes` is the model's setting. An object's first attribute is the one used."""
        tags = cls(objects, [vocabulary.phrase(objects[n].tag) for n in chosen], [*chosen], [])
        if attributes == "off":
            return tags
        described = {
            n: vocabulary.phrase(objects[n].attributes[0]) for n in chosen if objects[n].attributes
        }
        if attributes == "add":
            return tags._replace(added=[described.get(n, (0,))[0] for n in chosen])
        return cls(objects, [*tags.words, *described.values()], [*chosen, *described], [])

    @property
    def pieces(self) -> list[int]:
        return [piece for word in self.words for piece in word]

    def for_each_piece(self, values: Sequence[int]) -> list[int]:
        return [value for value, word in zip(values, self.words, strict=True) for _ in word]

    def alone(self, vocabulary: Vocabulary) -> Text:
        """Unmasked, with no text before them, reading every piece."""
        ids = [vocabulary.start, *self.pieces, vocabulary.end]
        return self.ending(ids, range(1, len(ids) - 1))

    def ending(self, ids: Sequence[int], read: Sequence[int] | None) -> Text:
        """The text whose `ids` end in one marker, these tags' pieces (perhaps masked) and [SEP]."""
        owners = self.for_each_piece(self.owners)
        return Text(
            ids,
            read,
            [WHOLE_PICTURE, *[self.objects[n].box for n in owners], WHOLE_PICTURE],
            [0, *[n for word in self.words for n in range(len(word))], 0],
            [0, *self.for_each_piece(self.added), 0] if self.added else (),
        )
