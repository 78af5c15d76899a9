"""A task's examples, and what the readers of their files share."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from uvlp.data.readers.lines import open_text, read_lines
from uvlp.data.records import Box
from uvlp.data.skips import Faulty, NoSkips
from uvlp.errors import UserError, explain

WHOLE_FILE = "all"  # the one split of a single file
_SPLIT_FILE = re.compile(r"(?:.*[_-])?(train|val(?:id|idation)?|dev|test\w?)\.jsonl?(?:\.gz)?")
_DEPTH = 3
Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=10_000)]


class Example(NamedTuple):
    id: int | str
    images: tuple[Any, ...]  # names, and in a task's store ids
    text: str
    label: str | None = None
    answers: tuple[str, ...] = ()
    group: str = ""  # VQA's answer type; NLVR2's sentence, over its pairs of pictures
    box: Box | None = None  # in pixels, and in a task's store in 0..1
    drawn_on: tuple[float, float] | None = None  # the size that those pixels are of, if known
    matches: tuple[int, ...] = ()  # retrieval: a hash of each of its image's captions


Splits = dict[str, list[Example]]


def either(*names: str, **options: Any) -> Any:
    return Field(validation_alias=AliasChoices(*names), **options)


class Line(BaseModel):
    """A user's own example. Each task adds its fields, under its data set's names too."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    id: int | str | None = None

    def example(self, number: int) -> Example | None:
        """None for a line that the data set says to leave out."""
        raise NotImplementedError

    def own_id(self, number: int) -> int | str:
        return number if self.id is None else self.id


def files_below(folder: Path, fits: Callable[[str], Any]) -> list[Path]:
    """Shallowest first, as data sets keep their subsets in folders further down."""
    if folder.is_file():
        return [folder] if fits(folder.name) else []
    return [
        path
        for depth in range(_DEPTH)
        for path in sorted(folder.glob("*/" * depth + "*.[jJpP]*"))
        if fits(path.name) and not path.name.startswith(".")
    ]


@contextmanager
def published(path: Path, what: str) -> Iterator[Any]:
    """The JSON of a file that the block reads as `what`."""
    try:
        with open_text(path) as file:
            content = json.load(file)
        yield content
    except (ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
        raise UserError(f"{path} is not {what} ({error!r}); fetch it again") from None


def read_examples(path: Path, kind: type[Line]) -> list[Example]:
    """No line is skipped: a score over the rest would mislead."""
    skips, examples = NoSkips(), []
    for number, (place, line) in enumerate(read_lines(path, skips), 1):
        try:
            example = kind.model_validate_json(line).example(number)
        except ValidationError as error:
            skips.fault(place, Faulty("not an example of this task", explain(error)))
        examples += [example] if example else []
    return examples


def split_files(folder: Path, kind: type[Line]) -> Splits:
    """From files named as train.jsonl, snli_ve_dev.jsonl and test1.json are."""
    if folder.is_file():
        return {WHOLE_FILE: read_examples(folder, kind)}
    paths: dict[str, Path] = {}
    for path in files_below(folder, _SPLIT_FILE.fullmatch):
        split = re.sub("^val.*", "val", _SPLIT_FILE.sub(r"\1", path.name))
        if (first := paths.setdefault(split, path)) != path and first.parent == path.parent:
            raise UserError(f"{first} and {path} are both the split {split}; move one away")
    home = next(iter(paths.values()), folder).parent
    return {name: read_examples(path, kind) for name, path in paths.items() if path.parent == home}
