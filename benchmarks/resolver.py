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
_GRAMMAR = re.compile(
    r"(?:(?P<size>larger|largest|smaller|smallest) )?(?P<noun>.+?)"
    r"(?: on the (?P<side>left|right)| at the (?P<level>top|bottom)(?: (?P<corner>left|right))?)?"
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


def described(text: str, picture: Json, strict: bool) -> list[Json]:
    """Every object of a boxes.jsonl line that the text could mean."""
    words = _GRAMMAR.fullmatch(text)
    if not words:
        return []
    size, beats = words["size"] or "", _beats(strict)
    cues = [cue for cue in (size[:5], words["side"], words["level"], words["corner"]) if cue]
    things = [thing | _measures(thing, picture) for thing in picture["objects"]]
    things = [thing for thing in things if thing["area"]]
    meant = []
    for thing in things:
        names = [thing["tag"], *(f"{word} {thing['tag']}" for word in thing.get("attributes", []))]
        others = [other for other in things if other is not thing and other["tag"] == thing["tag"]]
        grammatical = not size or (bool(others) and size.endswith("er") == (len(others) == 1))
        in_a_crowd = any(other.get("crowd") for other in [thing, *others])
        if (
            words["noun"] in names
            and all(beats[cue](thing, other) for cue in cues for other in others)
            and not (strict and (in_a_crowd or not grammatical))
        ):
            meant.append(thing)
    return meant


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
