"""The stores that tasks make for themselves: one for each source, as its files now are."""

import fcntl
import hashlib
import os
import re
import shutil
import weakref
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from uvlp import folders
from uvlp.display import say
from uvlp.errors import UserError

_NAME = re.compile(r"(?P<source>.+-[0-9a-f]{16})-[0-9a-f]{16}")


def _home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "uvlp"


def _source_of(store: Path) -> str | None:
    return name["source"] if (name := _NAME.fullmatch(store.name)) else None


def place(task: str, source: object, files: Iterable[str]) -> Path:
    """Named by a digest of `source`, and by another that changes whenever the files do."""
    origin, state = hashlib.sha256(repr(source).encode()), hashlib.sha256()
    for file in files:
        with suppress(FileNotFoundError):  # a link to nothing
            status = os.stat(file)  # noqa: PTH116
            state.update(repr((file, status.st_size, status.st_mtime_ns)).encode())
    return _home() / f"{task}-{origin.hexdigest()[:16]}-{state.hexdigest()[:16]}"


def hold(store: Path, reader: object) -> None:
    """Keeps a store from removal while `reader` lives, as FFCV opens its file late, by name."""
    if _source_of(store.resolve()):
        with suppress(OSError):  # on a disk with no locks, nothing is removed either
            descriptor = os.open(store / folders.MANIFEST, os.O_RDONLY)
            weakref.finalize(reader, os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)


def _remove(store: Path) -> None:
    ours = {folders.MANIFEST, *folders.read_manifest(store, "task").files}
    if store.is_symlink() or not ours.issuperset(folders.file_names(store)):
        return
    with (store / folders.MANIFEST).open("r+b") as manifest:  # NFS locks only what is writable
        fcntl.flock(manifest, fcntl.LOCK_EX | fcntl.LOCK_NB)
        aside = store.rename(store.with_name(f".{store.name}.outdated"))
    shutil.rmtree(aside)
    say(f"Removed {store}, which was made before its files changed.")


def remove_outdated(current: Path) -> None:
    """The other stores of its source, except those that are held or have a user's files in them."""
    if current.parent == _home() and (source := _source_of(current)):
        for store in list(current.parent.iterdir()):
            if store != current and _source_of(store) == source:
                with suppress(OSError, UserError):
                    _remove(store)
