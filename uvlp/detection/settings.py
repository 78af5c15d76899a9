"""What `uvlp detect` is asked to do. Each docstring here is its flag's help."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from tyro.conf import OmitArgPrefixes

from uvlp.data.readers.box_options import BoxReading
from uvlp.errors import UserError


@dataclass(frozen=True)
class Detection:
    detector: str = "facebook/detr-resnet-50"
    """A transformers detector's hub name or folder. OWL-ViT and OWLv2 need words."""
    words: Path | None = None
    """For an open-vocabulary detector: a file of the things to look for, one a line."""
    nouns_from: tuple[Path, ...] = ()
    """Or take the commonest nouns of these English text files."""
    nouns: int = 500
    """How many nouns to take."""
    size: int | None = None
    """The shorter side that the detector sees. None is its own; half is 4 times as fast."""
    min_score: float | None = None
    """Leave out boxes under this score. None is 0.8, or 0.1 for an open-vocabulary detector."""
    features: bool = False
    """Add each box's region feature, for U-VisualBERT and WFH."""
    boxes: Path | None = None
    """With --features: take these boxes, and run no detector."""
    reading: Annotated[BoxReading, OmitArgPrefixes] = field(default_factory=BoxReading)
    backbone: str = "resnet50.a1_in1k"
    """With --features: the timm network that they come from."""
    backbone_size: int = 448
    """With --features: the side of the square that it sees."""

    def __post_init__(self) -> None:
        if self.boxes and not self.features:
            raise UserError("--boxes only serves --features; add that, or leave it out")
        if min(self.size or 32, self.backbone_size) < 32 or self.nouns < 1:
            raise UserError("--size and --backbone-size must be at least 32, and --nouns 1")
        if not 0 <= (self.min_score or 0) < 1:
            raise UserError(f"--min-score {self.min_score} must be from 0 to below 1")
