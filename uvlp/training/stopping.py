"""Reasons to save and stop early: a signal, the time budget, or a launcher that is gone.

Light, so that the watch on the launcher can begin before the slow imports.
"""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from uvlp.errors import STOP_SIGNALS, STOPPED_EARLY

ORPHAN_GRACE_SECONDS = 30  # as long as DeepSpeed's launcher gives a rank that it has signalled
_asked = threading.Event()  # for the whole process, as a command may be several runs


def _launchers() -> list[psutil.Process]:
    """The parent and, above DeepSpeed's, the `deepspeed` command or the ssh session behind it.

    Neither of those passes its end on.
    """
    parent, *above = psutil.Process().parents()
    if not above or "deepspeed.launcher.launch" not in parent.cmdline():
        return [parent]
    if above[0].pid == 1 and "deepspeed" not in " ".join(above[0].cmdline()):
        raise psutil.NoSuchProcess(parent.pid)  # adopted, so what started it has already gone
    return [parent, *above[: 2 if above[0].name().endswith("sh") else 1]]


def _watch() -> None:
    with suppress(psutil.NoSuchProcess):
        launchers = _launchers()
        while all(
            each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in launchers
        ):
            time.sleep(0.5)
    _asked.set()
    time.sleep(ORPHAN_GRACE_SECONDS)
    os._exit(STOPPED_EARLY)


def heed_the_launcher() -> None:
    """If a launcher started this rank and goes, asks for a stop, and later enforces it.

    Outside the training loop nothing needs saving, so Slurm's warning ends the command at once.
    """
    signal.signal(signal.SIGUSR1, lambda *_: os._exit(STOPPED_EARLY))
    if "RANK" in os.environ and os.getppid():
        threading.Thread(target=_watch, daemon=True).start()


class Stop:
    def __init__(self, minutes: float | None) -> None:
        age = time.time() - psutil.Process().create_time()
        self._deadline = time.monotonic() - age + 60 * minutes if minutes else float("inf")

    @property
    def wanted(self) -> bool:
        return _asked.is_set() or time.monotonic() > self._deadline

    def _ask(self, number: int, frame: object) -> None:
        # A launcher repeats the terminal's Ctrl-C; without one, a second means not to wait.
        if _asked.is_set() and number == signal.SIGINT and "RANK" not in os.environ:
            raise KeyboardInterrupt
        _asked.set()

    @contextmanager
    def listening(self) -> Iterator[None]:
        earlier = {number: signal.signal(number, self._ask) for number in STOP_SIGNALS}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
