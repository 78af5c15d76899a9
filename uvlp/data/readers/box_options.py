"""How a file of boxes is to be read. Light, as its fields are flags."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from uvlp.errors import UserError

Layout = Literal["xyxy", "xywh", "cxcywh"]


@dataclass(frozen=True)
class BoxReading:
    """What a file of boxes may not say about itself."""

    layout: Layout | None = None
    """What a box's four numbers are. By default its format's own, unless only another fits."""
    max_misfits: float = 0.1
    """Refuse a file if more than this share of its records do not fit their pictures."""
    objects_vocab: Path | None = None
    """The tags of an LXMERT TSV's ids. By default objects_vocab.txt beside it."""
    attributes_vocab: Path | None = None
    """The attributes of its ids. By default attributes_vocab.txt beside it."""
    first_id: Literal[0, 1] | None = None
    """The id of the vocabularies' first word: 0 in LXMERT's files, 1 if 0 is the background."""

    def files(self, boxes: Path) -> list[Path]:
        """With the vocabularies and sizes that give its ids and numbers a meaning."""
        beside = sorted([*boxes.parent.glob("*_vocab.txt"), *boxes.parent.glob("*hw.tsv*")])
        return [boxes, *beside, *filter(None, (self.objects_vocab, self.attributes_vocab))]


@dataclass(frozen=True)
class Reading(BoxReading):
    """What a file of boxes and features may not say about itself."""

    features: bool = True
    """Keep the regions' features, if the boxes have them."""
    extractor: str | None = None
    """Names what made the features, in place of "butd" or "vinvl", or where a line names none."""


@dataclass(frozen=True)
class DetectionFilter:
    """Which of a detector's boxes are believed. Boxes with no score are all believed."""

    min_score: float | None = None
    """Boxes with a lower score are doubtful. By default the line's own `min_score`, or else 0.4."""
    nms_iou: float = 0.5
    """A box that overlaps a better one of its class by more than this is doubtful."""

    def __post_init__(self) -> None:
        if not (0 <= (self.min_score or 0) <= 1 and 0 <= self.nms_iou <= 1):
            raise UserError("--min-score and --nms-iou must be from 0 to 1")
