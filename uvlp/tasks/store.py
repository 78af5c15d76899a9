"""A task's store: its images, and its examples by split."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uvlp import folders
from uvlp.config import ModelSettings
from uvlp.data.skips import SKIPPED_LIST
from uvlp.data.store import Store
from uvlp.data.table import Table, table_files
from uvlp.display import say
from uvlp.errors import UserError
from uvlp.tasks import cache
from uvlp.tasks.examples import WHOLE_FILE, Example

MAX_LEFT_OUT_SHARE = 0.5
_ALIASES = {"val": "dev", "dev": "val", "test-p": "test1", "test-u": "test2", "test": "test1"}


class Examples(Sequence[Example]):
    def __init__(self, folder: Path, split: str) -> None:
        self._table = Table(folder, split)

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, number: Any) -> Any:
        row = json.loads(self._table[range(len(self))[number]])
        return Example._make(tuple(field) if isinstance(field, list) else field for field in row)


class TaskStore(Store):
    def __init__(self, folder: Path, task: str, model: ModelSettings) -> None:
        cache.hold(folder, self)
        super().__init__(folder, "pixels" if model.visual == "patches" else "regions", "task")
        if self.facts["task"] != task:
            raise UserError(f"{folder} was prepared for {self.facts['task']}, not for {task}")
        self.splits: dict[str, dict[str, int]] = self.facts["splits"]
        tables = [name for own in ("annotations", *self.splits) for name in table_files(own)]
        self._manifest = folders.read_manifest(folder, "task")
        self.fingerprint = self._manifest.fingerprint(*tables)

    def fingerprint_of(self, split: str) -> str:
        return self._manifest.fingerprint(*table_files(split))

    def first_of(self, *names: str) -> str | None:
        return next((name for name in names if name in self.splits), None)

    def named(self, split: str | None) -> str:
        """The split that a user means; by default the one for validation."""
        names = [split, _ALIASES.get(split.lower(), "")] if split else ["val", "dev", WHOLE_FILE]
        if found := self.first_of(*names):
            return found
        raise UserError(f"the data has no split {names[0]}; it has {', '.join(self.splits)}")

    def is_usable(self, split: str) -> bool:
        counts = self.splits[split]
        return counts["left_out"] <= MAX_LEFT_OUT_SHARE * (counts["examples"] + counts["left_out"])

    def examples(self, split: str) -> Examples:
        if left_out := self.splits[split]["left_out"]:
            fault = (
                f"{left_out:,} of the examples of {split} have no usable picture, as listed in "
                f"{self.folder / SKIPPED_LIST}"
            )
            if not self.is_usable(split):
                raise UserError(f"{fault}; fetch the pictures, or name their folder with --images")
            say(f"{fault}. They are left out.")
        return Examples(self.folder, split)
