"""Referring expressions: the paper's size + attribute + tag + position (section 2.2), and more.

A cue is used only if it holds against every rival, that is every other visible object with the
same tag. Any one cue therefore singles the target out.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from random import Random
from typing import NamedTuple

from uvlp.config import Wording
from uvlp.data import cues
from uvlp.data.colours import COLOURS
from uvlp.data.records import Box, Object, Role, area

MIN_TARGET_AREA = 0.005  # of the picture: about one of the paper's 144 patches
RICH_SHARE = 0.5  # of the draws, for an object that has both plain and rich wordings
_GEOMETRY = (
    "larger largest smaller smallest on at the left right top bottom bigger biggest leftmost "
    "rightmost topmost lowest second third fourth from of above below"
)
CUE_WORDS = [*_GEOMETRY.split(), *COLOURS]
# A detector's attributes that would contradict a cue, or be mistaken for one.
_CLASHING = {*_GEOMETRY.split(), *"large small big little huge tiny upper lower".split()}  # noqa: SIM905
# "White man" would be about skin, where the pixels are mostly clothes.
_PEOPLE = set("person people man men woman women boy girl child kid baby lady guy player".split())  # noqa: SIM905
_OTHER_SIZES = {"larger": "bigger", "largest": "biggest"}
_EXTREMES = {"left": "leftmost", "right": "rightmost", "top": "topmost", "bottom": "lowest"}

Classes = dict[str, list[Object]]


class Expression(NamedTuple):
    text: str
    box: Box


def _joined(*words: str) -> str:
    return " ".join(filter(None, words))


def _can_be_meant(item: Object) -> bool:
    return item.role == Role.CLEAR and area(item.box) >= MIN_TARGET_AREA


def _is_two_things(tag: str, classes: Classes) -> bool:
    """As "hot dog" is, where there is also a dog that is hot."""
    return " " in tag and any(
        f"{word} {item.tag}" == tag
        for other, items in classes.items()
        if tag.endswith(f" {other}")
        for item in items
        for word in (*item.attributes, item.colour)
    )


class _Target:
    def __init__(self, item: Object, classes: Classes) -> None:
        self.item, self.classes = item, classes
        self.rivals = [other for other in classes[item.tag] if other is not item]
        self.boxes = boxes = [rival.box for rival in self.rivals]
        self.size = self._unclaimed(cues.size(item.box, boxes)) if boxes else ""
        self.across, self.down = (cues.end(item.box, boxes, n) if boxes else "" for n in (0, 1))

    def _unclaimed(self, cue: str) -> str:
        """Empty where a detector has given a rival that very word as an attribute."""
        return "" if any(cue in rival.attributes for rival in self.rivals) else cue

    def _noun(self, attribute: str) -> str:
        """Empty where the two words would be another object's tag."""
        noun = f"{attribute} {self.item.tag}"
        return "" if noun in self.classes else noun

    def _with_cues(self, nouns: dict[str, bool]) -> list[str]:
        """`nouns` says of each whether it singles the target out by itself."""
        across, down = self.across, self.down
        positions = ["", *[f"on the {across}"] * bool(across), *[f"at the {down}"] * bool(down)]
        if across and down:
            positions.append(f"at the {down} {across}")
        return [
            _joined(size, noun, position)
            for size, noun, position in product(dict.fromkeys(["", self.size]), nouns, positions)
            if noun and (size or position or nouns[noun])
        ]

    def plain(self) -> list[str]:
        described = {
            self._noun(attribute): cues.attribute_tells(attribute, self.rivals)
            for attribute in self.item.attributes
            if _CLASHING.isdisjoint(attribute.split())
        }
        return self._with_cues({self.item.tag: not self.rivals} | described)

    def _relations(self) -> list[str]:
        return [
            f"{self.item.tag} {relation} the {tag}"
            for tag, items in (self.classes.items() if self.rivals else ())
            if len(items) == 1 and _can_be_meant(items[0])
            for relation in cues.relations(self.item.box, self.boxes, items[0].box)
            if not _is_two_things(tag, self.classes)
        ]

    def _varied(self) -> list[str]:
        words = [_OTHER_SIZES.get(self.size, "")]
        words += [word for end in (self.across, self.down) if end for word in (end, _EXTREMES[end])]
        before = [noun for word in words if self._unclaimed(word) and (noun := self._noun(word))]
        return [*before, *(f"the {text}" for text in self.plain())]

    def rich(self, wording: Wording) -> list[str]:
        item, texts = self.item, []
        if wording.ordinals:
            places = cues.ordinals(item.box, self.boxes)
            texts += [f"{place} {item.tag} from the {end}" for place, end in places]
        if wording.relations:
            texts += self._relations()
        if wording.colours and item.colour and not item.attributes and item.tag not in _PEOPLE:
            tells = cues.colour_tells(item.colour, self.rivals)
            texts += self._with_cues({self._noun(item.colour): tells})
        return texts + self._varied() if wording.varied else texts


def _targets(objects: list[Object], rng: Random) -> Iterator[_Target]:
    """In random order, shuffled only as far as they are taken."""
    classes: Classes = defaultdict(list)
    doubtful = Role.DOUBTFUL  # looking a member up costs more than the rest of this loop
    for item in objects:
        if item.role != doubtful:
            classes[item.tag].append(item)
    left = list(objects)
    while left:
        item = left.pop(rng.randrange(len(left)))
        if (
            _can_be_meant(item)
            and all(rival.role != Role.CROWD for rival in classes[item.tag])
            and not _is_two_things(item.tag, classes)
        ):
            yield _Target(item, classes)


def nameable(
    objects: list[Object],
    rng: Random,
    wording: Wording = Wording(),  # noqa: B008
) -> Iterator[tuple[Object, list[str]]]:
    """The objects that can be singled out, in random order, each with all its wordings."""
    for target in _targets(objects, rng):
        if texts := target.plain() + target.rich(wording):
            yield target.item, texts


def expressions(objects: list[Object], rng: Random, wording: Wording) -> Iterator[Expression]:
    """One random wording for each nameable object. Lazy: take only as many as are wanted."""
    for target in _targets(objects, rng):
        if rng.random() < RICH_SHARE:
            texts = target.rich(wording) or target.plain()
        else:
            texts = target.plain() or target.rich(wording)
        if texts:
            yield Expression(rng.choice(texts), target.item.box)
