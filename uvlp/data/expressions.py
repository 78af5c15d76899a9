"""Referring expressions (section 2.2 of the paper): size + attribute + tag + position.

A size or position cue is used only if it holds against every rival, that is every other visible
object with the same tag, by a clear margin. Any one such cue therefore singles the target out.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from random import Random
from typing import NamedTuple

from uvlp.data.records import Box, Object, Role, area

# The last digit keeps rounding from passing a pair that lies just on the wrong side of a margin.
AREA_MARGIN = 1.5001
CENTRE_MARGIN = 0.10001
MIN_TARGET_AREA = 0.005  # of the picture: about one of the paper's 144 patches
CUE_WORDS = "larger largest smaller smallest on at the left right top bottom".split()  # noqa: SIM905
# A detector's attributes that would contradict a cue, or be mistaken for one.
_CLASHING = {*CUE_WORDS, "large", "small", "big", "little", "huge", "tiny", "upper", "lower"}


class Expression(NamedTuple):
    text: str
    box: Box


def _size_cue(target: Box, rivals: list[Box]) -> str:
    own, others = area(target), [area(rival) for rival in rivals]
    if own >= AREA_MARGIN * max(others):
        return "larger" if len(rivals) == 1 else "largest"
    if own * AREA_MARGIN <= min(others):
        return "smaller" if len(rivals) == 1 else "smallest"
    return ""


def _side(target: Box, rivals: list[Box], axis: int, low: str, high: str) -> str:
    own, *others = ((box[axis] + box[axis + 2]) / 2 for box in (target, *rivals))
    if own + CENTRE_MARGIN <= min(others):
        return low
    return high if own - CENTRE_MARGIN >= max(others) else ""


def _position_cues(target: Box, rivals: list[Box]) -> list[str]:
    across = _side(target, rivals, 0, "left", "right")
    down = _side(target, rivals, 1, "top", "bottom")
    cues = [f"on the {across}"] if across else []
    if down:
        cues.append(f"at the {down}")
    if across and down:
        cues.append(f"at the {down} {across}")
    return cues


def wordings(target: Object, classes: dict[str, list[Object]]) -> list[str]:
    """Every expression that fits the target and nothing else; `classes` is from `by_tag`."""
    rivals = [item for item in classes[target.tag] if item is not target]
    if any(rival.role == Role.CROWD for rival in rivals):
        return []
    # "hot dog" is not said where it could mean both a hot dog and a dog that is hot.
    if " " in target.tag and any(
        f"{attribute} {item.tag}" == target.tag
        for tag, items in classes.items()
        if target.tag.endswith(f" {tag}")
        for item in items
        for attribute in item.attributes
    ):
        return []
    attributes = [
        attribute
        for attribute in target.attributes
        if _CLASHING.isdisjoint(attribute.split()) and f"{attribute} {target.tag}" not in classes
    ]
    # A rival with no attributes at all may well share the target's: nobody looked.
    telling = {
        attribute
        for attribute in attributes
        if all(rival.attributes and attribute not in rival.attributes for rival in rivals)
    }
    boxes = [rival.box for rival in rivals]
    size_cue = _size_cue(target.box, boxes) if rivals else ""
    sizes = ["", size_cue] if size_cue else [""]
    positions = ["", *_position_cues(target.box, boxes)] if rivals else [""]
    return [
        " ".join(filter(None, (size, attribute, target.tag, position)))
        for size, attribute, position in product(sizes, ["", *attributes], positions)
        if not rivals or size or position or attribute in telling
    ]


def by_tag(objects: list[Object]) -> dict[str, list[Object]]:
    classes = defaultdict(list)
    for item in objects:
        if item.role != Role.DOUBTFUL:
            classes[item.tag].append(item)
    return classes


def nameable(objects: list[Object], rng: Random) -> Iterator[tuple[Object, list[str]]]:
    """The objects that can be singled out, in random order, each with all its wordings."""
    classes = by_tag(objects)
    for target in rng.sample(objects, len(objects)):
        if target.role == Role.CLEAR and area(target.box) >= MIN_TARGET_AREA:  # noqa: SIM102
            if texts := wordings(target, classes):
                yield target, texts


def expressions(objects: list[Object], rng: Random) -> Iterator[Expression]:
    """One random wording for each nameable object. Lazy: take only as many as are wanted."""
    for target, texts in nameable(objects, rng):
        yield Expression(rng.choice(texts), target.box)
