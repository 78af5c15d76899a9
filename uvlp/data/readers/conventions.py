"""What a box's four numbers mean. The verdict is on the file, as one box may fit by luck."""

from collections.abc import Sequence
from typing import NamedTuple, get_args

from uvlp.data.readers.box_options import Layout
from uvlp.data.readers.entries import Entry
from uvlp.data.records import Box
from uvlp.data.skips import Misfit
from uvlp.errors import UserError

OVERHANG = 0.1  # detectors overshoot the edge a little; further out, the box is of another picture
ROUNDING = 0.005
STRAY_SHARE = 0.02  # of a file's boxes may break its convention
MIN_EVIDENCE = 3  # boxes that break the format's own layout, before another is believed
MOSTLY = 0.9


def _seems_in_shares(entry: Entry) -> bool:
    is_tiny = max(entry.width, entry.height) <= 2
    return not is_tiny and all(max(item.numbers) <= 1 + OVERHANG for item in entry.objects)


def _is_sound(box: Box, overhang: float) -> bool:
    x0, y0, x1, y1 = box
    return -overhang <= x0 <= x1 <= 1 + overhang and -overhang <= y0 <= y1 <= 1 + overhang


class Convention(NamedTuple):
    layout: Layout
    in_shares: bool

    def boxes(self, entry: Entry) -> list[Box]:
        """Corners as shares of the picture's sides, whether or not they make sense."""
        width, height = (1.0, 1.0) if self.in_shares else (entry.width, entry.height)
        boxes = [item.numbers for item in entry.objects]
        if self.layout == "xywh":
            boxes = [(x, y, x + w, y + h) for x, y, w, h in boxes]
        elif self.layout == "cxcywh":
            boxes = [(x - w / 2, y - h / 2, x + w / 2, y + h / 2) for x, y, w, h in boxes]
        return [(x0 / width, y0 / height, x1 / width, y1 / height) for x0, y0, x1, y1 in boxes]

    def sound_boxes(self, entry: Entry) -> list[Box]:
        boxes = self.boxes(entry)
        for item, box in zip(entry.objects, boxes, strict=True):
            if not _is_sound(box, OVERHANG):
                shown = f"{item.tag} {list(item.numbers)}, read as {self.layout}"
                if box[2] < box[0] or box[3] < box[1]:
                    raise Misfit("a box ends before it starts", shown)
                size = "0..1" if self.in_shares else f"{entry.width:g} x {entry.height:g}"
                raise Misfit("a box lies outside its picture", f"{shown} in {size}; check the size")
        if boxes and not self.in_shares and _seems_in_shares(entry):
            raise Misfit("boxes are in 0..1", "other records are in pixels; use one or the other")
        return boxes


def convention_of(entries: Sequence[Entry], usual: Layout, given: Layout | None) -> Convention:
    """The format's usual layout, unless these entries break it and fit exactly one other."""
    entries = [entry for entry in entries if entry.objects]
    in_shares = sum(map(_seems_in_shares, entries)) > MOSTLY * len(entries)
    strays = STRAY_SHARE * sum(len(entry.objects) for entry in entries)

    def breaches(layout: Layout, overhang: float) -> list[str]:
        return [
            entry.place
            for entry in entries
            for box in Convention(layout, in_shares).boxes(entry)
            if not _is_sound(box, overhang)
        ]

    if given or len(broken := breaches(usual, OVERHANG)) <= strays:
        return Convention(given or usual, in_shares)
    fitting = [layout for layout in get_args(Layout) if len(breaches(layout, OVERHANG)) <= strays]
    if len(fitting) > 1:
        fitting = [item for item in fitting if len(breaches(item, ROUNDING)) <= strays] or fitting
    if len(fitting) > 1 or (fitting and len(broken) < MIN_EVIDENCE):
        raise UserError(
            f"{broken[0]}: a box cannot be {usual}, and the file fits {' and '.join(fitting)}, "
            "but has too few boxes to be sure; say which it is with --layout"
        )
    return Convention(fitting[0] if fitting else usual, in_shares)
