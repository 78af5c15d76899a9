"""An object's colour, read from the pixels in the middle of its box."""

import colorsys
from functools import cache

import numpy as np

from uvlp.data.records import Object, Role

COLOURS = "black white grey brown red orange yellow green blue purple pink".split()  # noqa: SIM905
# Colours that people confuse, so that neither tells an object from a rival of the other.
_NEIGHBOURS = (
    "black-grey grey-white black-brown grey-brown brown-red brown-orange brown-yellow red-orange "
    "orange-yellow red-pink pink-purple purple-blue"
)
ALIKE = {frozenset(pair.split("-")) for pair in _NEIGHBOURS.split()}
CLEAR_SHARE = 0.6  # of the sampled pixels
SAMPLES = 8  # along each side of the middle half of the box, which is seldom background
_STEPS = 0.25 + 0.5 * (np.arange(SAMPLES) + 0.5) / SAMPLES
_HUES = {15: "red", 42: "orange", 70: "yellow", 170: "green", 260: "blue", 305: "purple"}
_LEVELS = 16  # of each channel


def _name(red: float, green: float, blue: float) -> str:
    hue, saturation, value = colorsys.rgb_to_hsv(red, green, blue)
    degrees = 360 * hue
    if value < 0.2:
        return "black"
    if saturation < 0.2 or saturation * value < 0.12:
        return "white" if value > 0.75 else "grey" if value > 0.28 else "black"
    if 10 <= degrees < 50 and (value < 0.7 or saturation < 0.5):
        return "brown"
    name = next((name for end, name in _HUES.items() if degrees < end), "red")
    is_pale_red = name == "red" and (305 <= degrees < 335 or saturation < 0.45)
    return ("pink" if value > 0.6 else "brown") if is_pale_red else name


@cache
def _palette() -> np.ndarray:
    """[red, green, blue] levels to a place in COLOURS."""
    centres = (np.indices((_LEVELS,) * 3).reshape(3, -1).T + 0.5) / _LEVELS
    names = [COLOURS.index(_name(*centre)) for centre in centres.tolist()]
    return np.reshape(names, (_LEVELS,) * 3)


def coloured(objects: list[Object], pixels: np.ndarray) -> list[Object]:
    """The objects, with a colour for each that plainly has one. `pixels` is [H, W, 3 or 4]."""
    if not objects:
        return objects
    sides = np.array(pixels.shape[1::-1])[:, None]
    corners = np.array([item.box for item in objects]).reshape(-1, 2, 2, 1) * sides
    places = corners[:, 0] + (corners[:, 1] - corners[:, 0]) * _STEPS  # [objects, x or y, SAMPLES]
    places = np.minimum(places.astype(int), sides - 1)
    levels = pixels[places[:, 1, :, None], places[:, 0, None]] // (256 // _LEVELS)
    names = _palette()[levels[..., 0], levels[..., 1], levels[..., 2]]
    votes = names + len(COLOURS) * np.arange(len(objects))[:, None, None]
    counts = np.bincount(votes.ravel(), minlength=len(objects) * len(COLOURS))
    return [
        item._replace(colour=COLOURS[own.index(max(own))])
        if max(own) >= CLEAR_SHARE * SAMPLES**2 and item.role != Role.CROWD
        else item
        for item, own in zip(objects, counts.reshape(len(objects), -1).tolist(), strict=True)
    ]
