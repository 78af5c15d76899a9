"""What a long command shows while it runs: a live bar on a terminal, plain lines elsewhere.

All of it goes to standard error, which leaves standard output to results.
"""

import os
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

PLAIN_LINE_SECONDS = 10.0
PACE_SECONDS = 60.0


def is_first_rank() -> bool:
    return os.environ.get("RANK", "0") == "0"


def say(message: str) -> None:
    """A line for the user, once however many ranks there are."""
    if is_first_rank():
        with suppress(OSError):  # a lost terminal must not keep a run from saving
            print(message, file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


class Bar:
    def __init__(self, unit: str, done: int, live: "Progress | None") -> None:
        self._unit, self._live, self._details = unit, live, ""
        self._last_line = time.monotonic()
        self._recent = deque([(self._last_line, done)])  # the first steps pay for warming up
        self._task = live.add_task("", total=None, details="") if live else None

    def update(self, done: int, total: int, details: str | None = None) -> None:
        """Off a terminal, prints a line when `details` are given, or else every few seconds."""
        now = time.monotonic()
        self._recent.append((now, done))
        while now - self._recent[1][0] > PACE_SECONDS:
            self._recent.popleft()
        pace = (now - self._recent[0][0]) / max(done - self._recent[0][1], 1)
        head = f"{self._unit} {done:,}/{total:,}"
        self._details = self._details if details is None else details
        tail = "  ".join(filter(None, [self._details, f"{duration(pace * (total - done))} left"]))
        if self._live and self._task is not None:
            self._live.update(
                self._task, description=head, completed=done, total=total, details=tail
            )
        elif details or (not self._details and now - self._last_line > PLAIN_LINE_SECONDS):
            self._last_line = now
            say(f"{head}  {tail}")


@contextmanager
def progress(unit: str, done: int = 0) -> Iterator[Bar]:
    if not (sys.stderr.isatty() and is_first_rank()):
        yield Bar(unit, done, None)
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn
    from rich.table import Column

    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=12),
        TextColumn("{task.fields[details]}", markup=False, table_column=Column(overflow="fold")),
    )
    with Progress(
        *columns, console=Console(stderr=True), redirect_stdout=False, refresh_per_second=2
    ) as live:
        yield Bar(unit, done, live)
