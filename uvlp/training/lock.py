"""Keeps two live runs out of one folder, without letting a dead one block it.

A file lock alone does neither across nodes: some file systems keep locks local to a node, and
others hold a dead node's for ever. So the holder also counts upwards in the file.
"""

import fcntl
import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

from uvlp.errors import UserError

BEAT_SECONDS = 1.0
SILENCE_SECONDS = 15.0


def _read(path: Path) -> str:
    try:
        return path.read_text()  # opening anew makes NFS fetch the current text
    except FileNotFoundError:
        return ""


class RunLock:
    def __init__(self, path: Path) -> None:
        self._path, self._host = path, socket.gethostname()
        self._refuse_if_live()
        self.name = f"{self._host} {os.getpid()} {uuid.uuid4().hex}"
        try:
            self._file = path.open("x")
        except FileExistsError:
            raise self._busy() from None
        self._released = threading.Event()
        self._write(0)
        with suppress(OSError):  # some file systems have no locks
            fcntl.lockf(self._file, fcntl.LOCK_EX)  # unlike flock, not inherited by loader workers
        self._beating = threading.Thread(target=self._beat, daemon=True)
        self._beating.start()

    @staticmethod
    def is_seen(path: Path, name: str) -> bool:
        """Whether another process finds this holder at `path`. NFS may take a while to show it."""
        deadline = time.monotonic() + SILENCE_SECONDS
        while not (seen := _read(path).startswith(name)) and time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 4)
        return seen

    def _busy(self) -> UserError:
        holder = " process ".join(_read(self._path).split()[:2])
        return UserError(
            f"{self._path.parent} is in use by {holder}; stop that run, or choose another --out"
        )

    def _can_be_locked(self) -> bool:
        """On the holder's own node, that shows at once that it is dead."""
        try:
            with self._path.open("r+") as file:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise self._busy() from None
        except OSError:
            return False
        return True

    def _refuse_if_live(self) -> None:
        if not self._path.exists():
            return
        seen = _read(self._path)
        if not (seen.startswith(f"{self._host} ") and self._can_be_locked()):
            deadline = time.monotonic() + SILENCE_SECONDS
            while time.monotonic() < deadline and _read(self._path) == seen:
                time.sleep(BEAT_SECONDS / 4)
        if _read(self._path) not in (seen, ""):
            raise self._busy()
        self._path.unlink(missing_ok=True)

    def _write(self, beat: int) -> None:
        os.pwrite(self._file.fileno(), f"{self.name} {beat:012d}\n".encode(), 0)
        os.fsync(self._file.fileno())

    def _beat(self) -> None:
        beat = 0
        while not self._released.wait(BEAT_SECONDS):
            with suppress(OSError):  # the next beat may get through
                self._write(beat := beat + 1)

    def _is_ours(self) -> bool:
        # By inode: closing any other descriptor of the file would drop the lock.
        try:
            return os.path.samestat(self._path.stat(), os.fstat(self._file.fileno()))
        except OSError:
            return False

    def check(self) -> None:
        """A run that was frozen for a while may wake to find that another has taken over."""
        if not self._is_ours():
            raise UserError(
                f"another run has taken over {self._path.parent}; this one stops unsaved"
            )

    def release(self) -> None:
        self._released.set()
        self._beating.join()
        if self._is_ours():
            self._path.unlink()
        self._file.close()
