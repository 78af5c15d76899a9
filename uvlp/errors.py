"""The ways in which a command ends early, other than by a fault of our own."""

import signal
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1)
STOPPED_EARLY = 75  # the exit code of a run that can go on; EX_TEMPFAIL in sysexits.h


class Stopped(Exception):
    """The run was told to stop, and has saved."""


class UserError(Exception):
    """A mistake the user can mend. The message names the file, the place and the cure."""


def explain(error: "ValidationError") -> str:
    """Pydantic's first few complaints on one line, each led by the field it concerns."""
    complaints = []
    for problem in error.errors()[:3]:
        place = ".".join(map(str, problem["loc"]))
        complaint = problem["msg"].removeprefix("Value error, ")
        complaints.append(f"{place}: {complaint}" if place else complaint)
    return "; ".join(complaints)
