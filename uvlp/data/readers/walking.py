"""The files below a folder."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path


def walk(
    folder: Path, on_error: Callable[[OSError], None] | None = None, avoided: Path | None = None
) -> Iterator[tuple[str, list[str]]]:
    """Each folder with its files' names, sorted. Links are followed, but none is entered twice."""
    visited = {os.path.realpath(avoided)} if avoided else set()
    for parent, folders, names in os.walk(folder, onerror=on_error, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        # Real folders first, so that a picture goes by its own path and not by a link's.
        folders[:] = sorted(
            (name for name in folders if name[0] != "."),
            key=lambda name: (Path(parent, name).is_symlink(), name),
        )
        yield parent, sorted(name for name in names if name[0] != ".")
