"""Reasons to save and stop early: a signal, the time budget, or a launcher that is gone."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from uvlp.errors import STOP_SIGNALS, STOPPED_EARLY

ORPHAN_GRACE_SECONDS = 30  # as long as DeepSpeed's launcher gives a rank that it has signalled


def _launchers() -> list[psutil.Process]:
    """The parent, and above it `deepspeed` itself, which passes no SIGTERM on."""
    parents = psutil.Process().parents()
    if "LOCAL_RANK" not in os.environ or not parents:
        return []
    return parents[:2] if "deepspeed.launcher.launch" in parents[0].cmdline() else parents[:1]


def _is_gone(process: psutil.Process) -> bool:
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


# Found at import, before the slow imports, in which time a launcher could already have gone.
_LAUNCHERS = _launchers()


class Stop:
    def __init__(self, minutes: float | None) -> None:
        age = time.time() - psutil.Process().create_time()
        self._deadline = time.monotonic() - age + 60 * minutes if minutes else float("inf")
        self._asked = False

    @property
    def wanted(self) -> bool:
        return self._asked or time.monotonic() > self._deadline

    def _ask(self, number: int, frame: object) -> None:
        if self._asked and number == signal.SIGINT and not _LAUNCHERS:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait for the save
        self._asked = True

    def _watch_launchers(self, ended: threading.Event) -> None:
        while not ended.wait(0.5):
            if any(map(_is_gone, _LAUNCHERS)):
                self._asked = True
                if not ended.wait(ORPHAN_GRACE_SECONDS):
                    os._exit(STOPPED_EARLY)

    @contextmanager
    def listening(self) -> Iterator[None]:
        ended = threading.Event()
        threading.Thread(target=self._watch_launchers, args=[ended], daemon=True).start()
        earlier = {number: signal.signal(number, self._ask) for number in STOP_SIGNALS}
        try:
            yield
        finally:
            ended.set()
            for number, handler in earlier.items():
                signal.signal(number, handler)
