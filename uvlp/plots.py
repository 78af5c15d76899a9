"""Saving a picture that uvlp drew. It is marked, so that no other picture is ever overwritten."""

from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from uvlp.errors import UserError

_MARK = ("Software", "uvlp")


def is_ours(path: Path) -> bool:
    try:
        with Image.open(path, formats=["PNG"]) as picture:
            return _MARK in picture.info.items()
    except (OSError, Image.DecompressionBombError):
        return False


def refuse_foreign(path: Path) -> None:
    if path.suffix.lower() != ".png":
        raise UserError(f"{path}: plots are PNG files; give a name that ends in .png")
    if path.exists() and path.stat().st_size and not is_ours(path):
        raise UserError(f"{path} was not drawn by uvlp, and would be lost; choose another name")


def save(picture: Image.Image, path: Path) -> None:
    refuse_foreign(path)
    mark = PngInfo()
    mark.add_text(*_MARK)
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, pnginfo=mark)
