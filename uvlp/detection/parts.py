"""A long job's output file, made in numbered parts so that ranks can share it and it can resume."""

import fcntl
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from uvlp import folders
from uvlp.config import differences
from uvlp.errors import UserError


class Parts:
    def __init__(self, out: Path) -> None:
        self.out = out
        self.skipped = out.with_name(f"{out.name}.skipped")
        self._folder = out.with_name(f".{out.name}.parts")
        self._job, self._receipt = self._folder / "job.json", self._folder / "finished.json"

    def _made_here(self) -> dict[str, Any] | None:
        """The job that wrote `out`, if nobody has changed that since."""
        receipt = json.loads(self._receipt.read_bytes()) if self._receipt.exists() else {}
        is_ours = (
            receipt and self.out.is_file() and receipt["digest"] == folders.whole_digest(self.out)
        )
        return receipt["job"] if is_ours else None

    def _refuse_foreign(self) -> None:
        if self.out.exists() and self.out.stat().st_size and self._made_here() is None:
            raise UserError(
                f"{self.out} was not made by `uvlp detect`, or was changed since, and would be "
                "lost; choose another --out"
            )

    @contextmanager
    def claimed(self, job: dict[str, Any]) -> Iterator[bool]:
        """Yields whether this very job has finished already. `job` is all that decides it."""
        self._refuse_foreign()
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"another command is writing {self.out}; wait for it") from None
            if any(self._folder.glob("*.part")):  # noqa: SIM102
                if changes := differences(json.loads(self._job.read_bytes()), job):
                    raise UserError(
                        f"{self.out} was begun with other {', '.join(changes)}; put them back to "
                        f"resume, or delete {self._folder} to start again"
                    )
            folders.write_whole(self._job, json.dumps(job))
            yield self._made_here() == job

    def is_shared(self) -> bool:
        return self._job.exists()

    def _path(self, number: int) -> Path:
        return self._folder / f"{number:08d}.part"

    def has(self, number: int) -> bool:
        return self._path(number).exists()

    def write(self, number: int, lines: Iterable[dict[str, Any]]) -> None:
        folders.write_whole(self._path(number), "".join(f"{json.dumps(line)}\n" for line in lines))

    def lines(self, count: int) -> Iterator[str]:
        for number in range(count):
            with self._path(number).open() as part:
                yield from part

    def listing(self, is_kept: bool) -> TextIO:
        """For what is skipped. Every rank meets the same faults, so only one keeps its list."""
        return (self._folder / "skipped" if is_kept else Path(os.devnull)).open("w", buffering=1)

    @contextmanager
    def joining(self) -> Iterator[TextIO]:
        """A draft of the output, which then replaces the parts."""
        draft, listing = self._folder / "joined", self._folder / "skipped"
        with draft.open("w") as file:
            yield file
        self._refuse_foreign()
        folders.sync(draft)
        receipt = {"job": json.loads(self._job.read_bytes()), "digest": folders.whole_digest(draft)}
        self.out.unlink(missing_ok=True)
        folders.write_whole(self._receipt, json.dumps(receipt))
        draft.replace(self.out)
        if listing.stat().st_size or self.skipped.exists():
            listing.replace(self.skipped)
        for part in self._folder.glob("*.part"):
            part.unlink()
