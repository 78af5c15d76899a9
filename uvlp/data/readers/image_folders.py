"""Finds the file that a record's image name means."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from uvlp.data.readers.pictures import SUFFIXES
from uvlp.data.skips import Faulty
from uvlp.errors import UserError


def _spelling(name: str) -> str:
    """One form for names typed on Windows (backslashes) and on a Mac (split accents)."""
    return os.path.normpath(unicodedata.normalize("NFC", name).replace("\\", "/"))


def _pictures(folder: Path) -> Iterator[str]:
    visited = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(
            name
            for name in folders
            if name[0] != "." and os.path.realpath(f"{parent}/{name}") not in visited
        )
        for name in sorted(names):
            if name[0] != "." and name[name.rfind(".") :].lower() in SUFFIXES:
                yield f"{parent}/{name}"


class ImageFolders:
    """A name is a path below one of the folders, or else the end of exactly one file's path."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._by_path: dict[str, list[str]] = {}
        self._by_name: dict[str, list[str]] = {}
        self._found: set[str] = set()
        self.files: list[str] = []
        for folder in dict.fromkeys(folder.resolve() for folder in folders):
            if not folder.is_dir():
                raise UserError(f"{folder} is not a folder; give the folder that holds the images")
            for file in _pictures(folder):
                below = _spelling(file[len(str(folder)) + 1 :])
                self._by_path.setdefault(below, []).append(file)
                self._by_name.setdefault(below.rpartition("/")[2], []).append(file)
                self.files.append(file)
        if not self.files:
            raise UserError(
                f"no pictures in {', '.join(map(str, folders))}; "
                f"they must end in one of {' '.join(sorted(SUFFIXES))}"
            )

    def find(self, name: str) -> str:
        name = _spelling(name)
        files = self._by_path.get(name) or [
            file
            for file in self._by_name.get(name.rpartition("/")[2], [])
            if _spelling(file).endswith("/" + name.lstrip("/"))
        ]
        if not files:
            raise Faulty("no such picture", f"{name}; names are paths below the image folder")
        if len(files) > 1:
            raise Faulty("the name fits several pictures", f"{files[0]} and {files[1]}")
        self._found.add(files[0])
        return files[0]

    def never_asked_for(self) -> list[str]:
        return [file for file in self.files if file not in self._found]
