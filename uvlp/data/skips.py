"""The count and list of what a preparation left out."""

import json
import sys
from collections import Counter
from typing import TextIO

from uvlp.errors import UserError

SKIPPED_LIST = "skipped.jsonl"
MAX_FAULTY_SHARE = 0.5
EARLY_VERDICT_AFTER = 1000


class Faulty(Exception):
    """One input that cannot be used. `reason` groups it with its like; `detail` is its own."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail


class Skips:
    def __init__(self, listing: TextIO) -> None:
        self._listing = listing
        self.reasons: Counter[str] = Counter()
        self.kept = 0
        self._faults: Counter[str] = Counter()
        self._first: dict[str, str] = {}

    def note(self, place: str, reason: str, detail: str = "") -> None:
        """Something was left out that is no sign of a wrong input."""
        self.reasons[reason] += 1
        self._first.setdefault(reason, f"{place}: {reason}" + (f" ({detail})" if detail else ""))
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
                f"must be wrong. Mend this first: {self._first[commonest]}"
            )
        if not self.kept:
            example = next(iter(self._first.values()), "the input is empty")
            raise UserError(f"nothing is left to keep; {example}")


class NoSkips(Skips):
    """For input of which nothing may be left out."""

    def __init__(self) -> None:
        super().__init__(sys.stderr)

    def fault(self, place: str, error: Faulty) -> None:
        raise UserError(f"{place}: {error.reason} ({error.detail})") from None
