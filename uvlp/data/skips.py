"""The count and list of what a preparation left out."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from uvlp.errors import UserError

SKIPPED_LIST = "skipped.jsonl"
MAX_FAULTY_SHARE = 0.5
EARLY_VERDICT_AFTER = 1000
MIN_MISFITS = 3  # fewer may be slips, however short the file


class Faulty(Exception):
    """One input that cannot be used. `reason` groups it with its like; `detail` is its own."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail


class Misfit(Faulty):
    """Boxes that do not belong to their picture, in a way that others may hide by luck."""


class Skips:
    def __init__(self, listing: TextIO) -> None:
        self._listing = listing
        self.reasons: Counter[str] = Counter()
        self.corrected: Counter[str] = Counter()
        self.kept = 0
        self._faults: Counter[str] = Counter()
        self.first: dict[str, str] = {}

    def note(self, place: str, reason: str, detail: str = "") -> None:
        """Something was left out that is no sign of a wrong input."""
        self.reasons[reason] += 1
        self.first.setdefault(reason, f"{place}: {reason}" + (f" ({detail})" if detail else ""))
        print(json.dumps({"place": place, "reason": reason, "detail": detail}), file=self._listing)

    def fault(self, place: str, error: Faulty) -> None:
        self.note(place, error.reason, error.detail)
        self._faults[error.reason] += 1
        if not self.kept and self._faults.total() >= EARLY_VERDICT_AFTER:
            self.refuse_if_mostly_faulty()

    def refuse_if_mostly_faulty(self) -> None:
        faults = self._faults.total()
        if faults > MAX_FAULTY_SHARE * (faults + self.kept):
            commonest = self._faults.most_common(1)[0][0]
            raise UserError(
                f"{faults:,} of {faults + self.kept:,} inputs cannot be used, so the input itself "
                f"must be wrong. Mend this first: {self.first[commonest]}"
            )
        if not self.kept:
            example = next(iter(self.first.values()), "the input is empty")
            raise UserError(f"nothing is left to keep; {example}")


class NoSkips(Skips):
    """For input of which nothing may be left out."""

    def __init__(self) -> None:
        super().__init__(sys.stderr)

    def fault(self, place: str, error: Faulty) -> None:
        raise UserError(f"{place}: {error.reason} ({error.detail})") from None


class Misfits:
    """Refuses a file with many misfits: its other records would fit only by luck."""

    def __init__(self, path: Path, most: float, cure: str) -> None:
        self._path, self._most, self._cure = path, most, cure
        self._judged, self._count, self._first = 0, 0, ""

    @contextmanager
    def judging(self, place: str) -> Iterator[None]:
        """Counts one record, as a misfit if the block raises one."""
        if self._judged == EARLY_VERDICT_AFTER:
            self.refuse_if_many()
        self._judged += 1
        try:
            yield
        except Misfit as error:
            self._count += 1
            self._first = self._first or f"{place}: {error.reason} ({error.detail})"
            raise

    def refuse_if_many(self) -> None:
        if self._count >= MIN_MISFITS and self._count > self._most * self._judged:
            raise UserError(
                f"{self._count:,} of {self._judged:,} records of {self._path} do not fit their "
                f"pictures, so the others may fit only by luck; {self._cure}, or raise "
                f"--max-misfits to keep the others. The first is {self._first}"
            )
