"""Vision-and-language pre-training from images and text that were never paired."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from uvlp.trained import Trained


def load(
    model: str | Path, device: str | None = None, regions: str | Path | None = None
) -> "Trained":
    """Opens an export, a finished run or RUN@STEP, on the GPU if there is one.

    A model of region features finds its pictures by name in the file `regions`.
    """
    from uvlp.runs import find_model

    folder = find_model(model)  # a wrong name fails before the seconds that torch takes to import

    from uvlp.trained import Trained

    return Trained(folder, device, Path(regions) if regions else None)
