"""Vision-and-language pre-training from images and text that were never paired."""

import re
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


def from_pretrained(
    name: str | Path,
    revision: str | None = None,
    device: str | None = None,
    regions: str | Path | None = None,
) -> "Trained":
    """As `load`, or for a name that is no folder, that export from the Hugging Face hub."""
    if not Path(re.sub(r"@\d+$", "", str(name))).expanduser().exists():
        from huggingface_hub import snapshot_download

        from uvlp.errors import UserError
        from uvlp.folders import MANIFEST
        from uvlp.runs import MODEL_FILES

        try:
            wanted = [MANIFEST, *MODEL_FILES]
            name = snapshot_download(str(name), revision=revision, allow_patterns=wanted)
        except (OSError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise UserError(f"{name} is no folder, and the hub did not give it: {cause}") from None
    return load(name, device, regions)
