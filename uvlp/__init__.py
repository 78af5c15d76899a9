"""Vision-and-language pre-training from images and text that were never paired."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from uvlp.model.grounding import Grounder


def load(model: str | Path, device: str | None = None) -> "Grounder":
    """Opens an export, a finished run or RUN@STEP, on the GPU if there is one."""
    from uvlp.runs import find_model

    folder = find_model(model)  # a wrong name fails before the seconds that torch takes to import

    from uvlp.model.grounding import Grounder

    return Grounder(folder, device)
