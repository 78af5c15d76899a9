"""What can be said of an object that holds against all its rivals, by a clear margin."""

from collections.abc import Iterator

from uvlp.data.colours import ALIKE
from uvlp.data.records import Box, Object, area

# The last digit keeps rounding from passing a pair that lies just on the wrong side of a margin.
AREA_MARGIN = 1.5001
CENTRE_MARGIN = 0.10001
ORDINALS = {2: "second", 3: "third", 4: "fourth"}  # people lose count beyond these
_ENDS = (("left", "right"), ("top", "bottom"))
_RELATIONS = (("left of", "right of"), ("above", "below"))


def _centre(box: Box, axis: int) -> float:
    return (box[axis] + box[axis + 2]) / 2


def size(target: Box, rivals: list[Box]) -> str:
    own, others = area(target), [area(rival) for rival in rivals]
    if own >= AREA_MARGIN * max(others):
        return "larger" if len(rivals) == 1 else "largest"
    if own * AREA_MARGIN <= min(others):
        return "smaller" if len(rivals) == 1 else "smallest"
    return ""


def _places(target: Box, rivals: list[Box], axis: int) -> dict[str, int]:
    """The target's place from each end, counted from 1, unless a rival is level with it."""
    own, before = _centre(target, axis), 0
    for rival in rivals:
        gap = own - _centre(rival, axis)
        if abs(gap) < CENTRE_MARGIN:
            return {}
        before += gap > 0
    return dict(zip(_ENDS[axis], (before + 1, len(rivals) - before + 1), strict=True))


def end(target: Box, rivals: list[Box], axis: int) -> str:
    """`left` or `right` for axis 0, and `top` or `bottom` for axis 1."""
    return next((name for name, n in _places(target, rivals, axis).items() if n == 1), "")


def ordinals(target: Box, rivals: list[Box]) -> Iterator[tuple[str, str]]:
    """Such as ("second", "left"), counted from the nearer end."""
    for axis in (0, 1):
        places = _places(target, rivals, axis)
        for name, place in places.items():
            if place in ORDINALS and place == min(places.values()):
                yield ORDINALS[place], name


def relations(target: Box, rivals: list[Box], landmark: Box) -> Iterator[str]:
    """Where the target's centre lies beyond the landmark, and all rivals on its other side."""
    for axis in (0, 1):
        own, middle = _centre(target, axis), _centre(landmark, axis)
        if abs(own - middle) >= CENTRE_MARGIN and not landmark[axis] <= own <= landmark[axis + 2]:
            away = 1 if own < middle else -1
            if all(away * (_centre(rival, axis) - middle) >= CENTRE_MARGIN for rival in rivals):
                yield _RELATIONS[axis][own > middle]


def attribute_tells(attribute: str, rivals: list[Object]) -> bool:
    """A rival with no attributes at all may well share the target's: nobody looked."""
    return all(rival.attributes and attribute not in rival.attributes for rival in rivals)


def colour_tells(colour: str, rivals: list[Object]) -> bool:
    return all(
        rival.colour not in ("", colour)
        and frozenset((colour, rival.colour)) not in ALIKE
        and colour not in rival.attributes
        for rival in rivals
    )
