"""A task's files, and where their store is kept. Light, as its fields are flags."""

import os
import re
import shlex
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tyro.conf import OmitArgPrefixes

from uvlp import folders, plots
from uvlp.config import ModelSettings
from uvlp.data.readers.box_options import Reading
from uvlp.data.readers.walking import walk
from uvlp.display import say
from uvlp.errors import UserError
from uvlp.tasks import cache

if TYPE_CHECKING:
    from uvlp.tasks.store import TaskStore


_ANNOTATIONS = re.compile(
    r".*(train|val|dev|test|question|annotation|dataset|caption|instance|refs).*\.(jsonl?|gz|p)"
)


@dataclass(frozen=True)
class TaskFiles:
    data: Path
    """The data set's folder, a .jsonl file of examples, or a store from `uvlp prepare task`."""
    images: Path | None = None
    """The folder of the pictures, if they are not in or beside --data."""
    regions: tuple[Path, ...] = ()
    """For U-VisualBERT and WFH: the pictures' features, as `uvlp detect --features` writes."""
    most_regions: int = 36
    """How many of a picture's regions are kept, the most confident first."""
    reading: Annotated[Reading, OmitArgPrefixes] = field(default_factory=Reading)

    def __post_init__(self) -> None:
        if self.most_regions < 1:
            raise UserError(f"--most-regions {self.most_regions} must be at least 1")

    @property
    def root(self) -> Path:
        return self.images or (self.data if self.data.is_dir() else self.data.parent)

    def flags(self) -> list[str]:
        """Those that say the same to another command."""
        usual = vars(Reading()) | vars(TaskFiles(Path())) | {"data": None}
        given = {own.name: getattr(self, own.name) for own in fields(TaskFiles)} | vars(
            self.reading
        )
        return [
            word
            for name, value in given.items()
            if value != usual[name] and name not in ("reading", "features")
            for word in (
                f"--{name.replace('_', '-')}",
                *map(str, value if isinstance(value, tuple) else [value]),
            )
        ]

    def _files(self) -> list[str]:
        """All that a store may be made from. Our own plots land in the working folder."""
        from uvlp.data.readers.pictures import is_picture

        def may_be_data(name: str) -> bool:
            return (
                name.endswith(".tar")
                or is_picture(name)
                or bool(_ANNOTATIONS.fullmatch(name.lower()))
            )

        regions = [file for path in self.regions for file in self.reading.files(path)]
        found = {path.resolve() for path in (self.data, *regions)}
        here = str(Path.cwd())
        files = [str(path) for path in found if path.is_file()]
        for root in {path.resolve() for path in (self.data, self.root) if path.is_dir()}:
            for parent, names in walk(root):
                own = [f"{parent}/{name}" for name in names if may_be_data(name)]
                files += [file for file in own if parent != here or not plots.is_ours(Path(file))]
        return sorted(files)

    def cached(self, task: str, size: int) -> Path:
        """The usual place of their store, which changes whenever they do."""
        kept = (self.most_regions, self.reading) if self.regions else size
        paths = [str(path.resolve()) for path in (self.data, self.root, *self.regions)]
        return cache.place(task, (paths, kept), self._files())

    def prepare(self, task: str, size: int, out: Path) -> None:
        from uvlp.tasks.preparation import prepare_task
        from uvlp.tasks.registry import TASKS

        prepare_task(TASKS[task], self, size, out)
        cache.remove_outdated(out)

    def _is_a_store(self) -> bool:
        is_sealed = (self.data / folders.MANIFEST).is_file()
        return is_sealed and (self.data / "annotations.rows").is_file()

    def open(self, task: str, model: ModelSettings) -> "TaskStore":
        from uvlp.tasks.store import TaskStore

        if self._is_a_store():
            return TaskStore(self.data, task, model)
        if (model.visual == "regions") != bool(self.regions):
            raise UserError(
                "this model reads pixels; leave out --regions"
                if self.regions
                else f"this model reads region features; run `uvlp detect {self.root} --features "
                "--out FILE` and pass --regions FILE"
            )
        folder = self.cached(task, model.image_size)
        if not folder.exists():
            if int(os.environ.get("WORLD_SIZE", 1)) > 1:
                raise UserError(
                    f"{self.data} has not been prepared; run `uvlp prepare task {task} "
                    f"{shlex.join(self.flags())} --size {model.image_size} --out STORE` once, "
                    "and pass --data STORE"
                )
            say(f"Preparing {self.data} once, in {folder}.")
            self.prepare(task, model.image_size, folder)
        return TaskStore(folder, task, model)
