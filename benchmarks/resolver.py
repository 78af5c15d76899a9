"""Judges referring expressions by reading them, and shares no code with their generator.

    uvlp expressions BOXES --all | python -m benchmarks.resolver BOXES

An expression passes if it describes exactly its own box twice over: to a strict reader, who wants
each cue to hold by the full margin, and to a lax one, who accepts the slightest difference.
"""

import gzip
import json
import re
import sys
from collections import Counter
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any

Json = dict[str, Any]
_SIZES = {"larg": "large", "bigg": "large", "smal": "small"}
_EXTREMES = {"leftmost": "left", "rightmost": "right", "topmost": "top", "lowest": "bottom"}
_OPPOSITES = {"left": "right", "right": "left", "top": "bottom", "bottom": "top"}
_RELATIONS = {"left of": "left", "right of": "right", "above": "top", "below": "bottom"}
_COUNTS = {"second": 1, "third": 2, "fourth": 3}  # how many come before
_BEFORE = (
    r"(?:the )?(?:(?P<size>(?:larg|bigg|small)e(?:r|st)) |(?P<count>second|third|fourth) "
    r"|(?P<extreme>left|right|top|bottom|leftmost|rightmost|topmost|lowest) )?"
)
_AFTER = (
    r"(?: on the (?P<side>left|right)| at the (?P<level>top|bottom)(?: (?P<corner>left|right))?"
    r"| from the (?P<start>left|right|top|bottom)"
    r"| (?P<relation>left of|right of|above|below) the (?P<landmark>.+))?"
)


def _measures(thing: Json, picture: Json) -> dict[str, Fraction]:
    """Exact arithmetic, on the part of the box that lies in the picture."""
    sides = [Fraction(picture["width"]), Fraction(picture["height"])] * 2
    left, top, right, bottom = (
        min(max(Fraction(edge) / side, Fraction(0)), Fraction(1))
        for edge, side in zip(thing["box"], sides, strict=True)
    )
    return {
        "area": (right - left) * (bottom - top),
        "x": (left + right) / 2,
        "y": (top + bottom) / 2,
    }


def _beats(strict: bool) -> dict[str, Callable[[Json, Json], bool]]:
    ratio, gap = (Fraction(3, 2), Fraction(1, 10)) if strict else (Fraction(1), Fraction(0))
    return {
        "large": lambda a, b: a["area"] >= ratio * b["area"],
        "small": lambda a, b: b["area"] >= ratio * a["area"],
        "left": lambda a, b: b["x"] - a["x"] >= gap,
        "right": lambda a, b: a["x"] - b["x"] >= gap,
        "top": lambda a, b: b["y"] - a["y"] >= gap,
        "bottom": lambda a, b: a["y"] - b["y"] >= gap,
    }


def _names(thing: Json) -> list[str]:
    return [thing["tag"], *(f"{word} {thing['tag']}" for word in thing.get("attributes", []))]


def _fits(words: re.Match[str], thing: Json, things: list[Json], strict: bool) -> bool:
    others = [other for other in things if other is not thing and other["tag"] == thing["tag"]]
    size, beats = words["size"] or "", _beats(strict)
    extreme = _EXTREMES.get(words["extreme"], words["extreme"])
    cues = [_SIZES.get(size[:4]), extreme, words["side"], words["level"], words["corner"]]
    if not all(beats[cue](thing, other) for cue in cues if cue for other in others):
        return False
    if bool(words["count"]) != bool(words["start"]):
        return False
    if start := words["start"]:
        before = sum(beats[start](other, thing) for other in others)
        not_after = sum(not beats[start](thing, other) for other in others)
        fewest, most = sorted([before, not_after])  # they differ where another is about level
        if not fewest <= _COUNTS[words["count"]] <= most or (strict and fewest < most):
            return False
    if way := _RELATIONS.get(words["relation"]):
        marks = [other for other in things if words["landmark"] in _names(other)]
        if not any(beats[way](thing, mark) for mark in marks):
            return False
        if strict and (
            len(marks) > 1 or not all(beats[_OPPOSITES[way]](other, marks[0]) for other in others)
        ):
            return False
    grammatical = not size or (bool(others) and size.endswith("er") == (len(others) == 1))
    in_a_crowd = any(other.get("crowd") for other in [thing, *others])
    return not strict or (grammatical and not in_a_crowd)


def described(text: str, picture: Json, strict: bool) -> list[Json]:
    """Every object of a boxes.jsonl line that the text could mean, however it is parsed."""
    things = [thing | _measures(thing, picture) for thing in picture["objects"]]
    things = [thing for thing in things if thing["area"]]
    return [
        thing
        for thing in things
        if any(
            (words := re.fullmatch(_BEFORE + re.escape(name) + _AFTER, text))
            and _fits(words, thing, things, strict)
            for name in _names(thing)
            if name in text
        )
    ]


def verdict(line: Json, picture: Json) -> str:
    """`right`, `false` or `ambiguous`, for a line of `uvlp expressions`."""
    strictly, laxly = (described(line["text"], picture, strict) for strict in (True, False))
    if len(laxly) > 1:
        return "ambiguous"
    own = _measures(line, picture)
    is_own = strictly and all(abs(strictly[0][key] - value) < 1e-4 for key, value in own.items())
    return "right" if is_own else "false"


def main() -> None:
    boxes = Path(sys.argv[1])
    with (gzip.open if boxes.suffix == ".gz" else open)(boxes, "rt") as file:
        pictures = {picture["image"]: picture for picture in map(json.loads, file)}
    verdicts = Counter({"right": 0, "false": 0, "ambiguous": 0})
    verdicts.update(verdict(line, pictures[line["image"]]) for line in map(json.loads, sys.stdin))
    print(json.dumps(verdicts))
    sys.exit(verdicts["right"] != verdicts.total())


if __name__ == "__main__":
    main()
