"""The pictures in folders, tars and single files, and which of them a name means."""

import hashlib
import os
import threading
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from uvlp.data.readers.lines import format_suffix
from uvlp.data.readers.pictures import SUFFIXES, PictureFile, Span, is_picture
from uvlp.data.readers.tars import pictures_in
from uvlp.data.readers.walking import walk
from uvlp.data.scratch import packed, scratch_database, unpacked
from uvlp.data.skips import Faulty
from uvlp.errors import UserError

COCO_DIGITS = 12
_NEVER_PICTURES = {".json", ".jsonl", ".txt", ".xml", ".csv", ".tsv", ".parquet", ".p", ".md"}
# `below` is the path below the source and `backwards` the whole path reversed, so that an index
# finds paths by their end. Neither has the suffix.
_SCHEMA = """
CREATE TABLE pictures (
    number INTEGER PRIMARY KEY, below, suffix, path, member,
    start, length, sidecar_start, sidecar_length, backwards, source,
    UNIQUE (backwards, path, start)
);
"""


def _spelling(name: str) -> str:
    """One form for names typed on Windows (backslashes) and on a Mac (split accents)."""
    return os.path.normpath(unicodedata.normalize("NFC", name).replace("\\", "/"))


def _stem_and_suffix(name: str) -> tuple[bytes, str]:
    stem, dot, suffix = _spelling(name).rpartition(".")
    if (dot + suffix).lower() in SUFFIXES:
        return packed(stem), dot + suffix
    return packed(stem + dot + suffix), ""


def _is_tar(name: str) -> bool:
    return name[0] != "." and name.lower().endswith(".tar")


class ImageSources:
    """A name is a path below a source, or else the end of exactly one picture's path.

    A tar counts as a folder, and a name needs no suffix. `faults` lists what was not read.
    """

    def __init__(self, sources: Sequence[Path]) -> None:
        self._index, self._lock = scratch_database(_SCHEMA), threading.Lock()
        self._digest, self._count = hashlib.sha256(), 0
        self.faults: list[tuple[str, Faulty]] = []
        for number, source in enumerate(sources):
            self._add_source(source.parent.resolve() / source.name, number)
        self._first_fault = "".join(f"; {file}: {error.reason}" for file, error in self.faults[:1])
        if not self._count:
            raise UserError(
                f"no pictures in {', '.join(map(str, sources))}{self._first_fault}; they must "
                f"end in one of {' '.join(sorted(SUFFIXES))}, and may lie in uncompressed tars"
            )
        self._index.execute("CREATE INDEX by_below ON pictures (below)")
        self.fingerprint = self._digest.hexdigest()[:16]

    def _unreadable(self, error: OSError) -> None:
        self.faults.append((str(error.filename), Faulty("not a readable file", str(error))))

    def _files_below(self, root: Path) -> Iterator[str]:
        for parent, names in walk(root, self._unreadable):
            for name in names:
                if is_picture(name) or _is_tar(name):
                    yield f"{parent}/{name}"
                elif format_suffix(Path(name)) not in _NEVER_PICTURES:
                    other = Faulty("a file of another kind", "convert it, if it is a picture")
                    self.faults.append((f"{parent}/{name}", other))

    def _add_source(self, source: Path, number: int) -> None:
        if source.is_dir():
            root = source.resolve()
            files = self._files_below(root)
        elif not source.exists():
            raise UserError(f"{source} does not exist; give the folder that holds the pictures")
        elif is_picture(source.name) or _is_tar(source.name):
            root, files = source.parent, iter([str(source)])
        else:
            raise UserError(
                f"{source} is not a folder, a picture or a .tar; unpack it if it is compressed"
            )
        for file in files:
            below = file[len(str(root)) :].lstrip("/")
            try:
                status = os.stat(file)  # noqa: PTH116
                self._digest.update(packed(f"{below}\0{status.st_size} {status.st_mtime_ns}\0"))
                if _is_tar(file):
                    for member, span, sidecar in pictures_in(Path(file)):
                        self._add(number, f"{below}/{member}", file, member, span, sidecar)
                else:
                    self._add(number, below, file)
            except OSError as error:
                self._unreadable(error)
            except Faulty as error:
                self.faults.append((file, error))

    def _add(
        self,
        source: int,
        below: str,
        path: str,
        member: str = "",
        span: Span = (0, 0),
        sidecar: Span = (0, 0),
    ) -> None:
        whole, _ = _stem_and_suffix(f"{path}/{member}")
        where = (packed(path), packed(member), *span, *sidecar)
        self._count += self._index.execute(  # sources may overlap
            "INSERT OR IGNORE INTO pictures VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (self._count, *_stem_and_suffix(below), *where, whole[::-1], source),
        ).rowcount

    def _select(self, condition: str, *values: object) -> list[Any]:
        with self._lock:
            query = f"SELECT * FROM pictures WHERE {condition} LIMIT 2"
            return self._index.execute(query, values).fetchall()

    def _fitting(self, name: str, source: int | None = None) -> list[Any]:
        stem, suffix = _stem_and_suffix(name)
        also = "? IN ('', suffix) AND source = coalesce(?, source)"

        def ending_in(end: bytes) -> list[Any]:
            first = end[::-1]
            last = first[:-1] + bytes([first[-1] + 1])
            ends = f"backwards >= ? AND backwards < ? AND {also}"
            return self._select(ends, first, last, suffix, source)

        column, key = ("backwards", stem[::-1]) if stem.startswith(b"/") else ("below", stem)
        rows = self._select(f"{column} = ? AND {also}", key, suffix, source)
        rows = rows or ending_in(b"/" + stem.lstrip(b"/"))
        if not rows and not suffix and stem.isdigit():  # 9 for COCO_train2014_000000000009.jpg
            rows = ending_in(b"/" + stem.zfill(COCO_DIGITS))
            rows += ending_in(b"_" + stem.zfill(COCO_DIGITS))
        return rows

    def means(self, name: str, number: int) -> bool:
        """Whether the name fits this picture and no other."""
        return [row[0] for row in self._fitting(name)] == [number]

    def _picture(self, row: Any) -> PictureFile:
        number, below, suffix, path, member, *spans, backwards, _ = row
        name, whole = unpacked(below) + suffix, unpacked(backwards[::-1]) + suffix
        while name != whole and not self.means(name, number):
            start = whole.rfind("/", 0, max(len(whole) - len(name) - 1, 0))
            name = whole[start + 1 :] if start > 0 else whole
        span, sidecar = (spans[0], spans[1]), (spans[2], spans[3])
        return PictureFile(name, unpacked(path), unpacked(member), span, sidecar, number)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, number: int) -> PictureFile:
        return self._picture(self._select("number = ?", range(self._count)[number])[0])

    def __iter__(self) -> Iterator[PictureFile]:
        if twins := self._select("1 GROUP BY backwards, suffix HAVING count(*) > 1"):
            raise UserError(
                f"two pictures are both called {self._picture(twins[0])}, so that no name can "
                "tell them apart; rename or remove one"
            )
        return map(self.__getitem__, range(self._count))

    def find(self, name: str, source: int | None = None) -> PictureFile:
        """`source` is the place among the sources of the only one to look in."""
        files = [self._picture(row) for row in self._fitting(name, source)]
        if not files:
            hint = self._first_fault or "; names are paths below the image folder"
            raise Faulty("no such picture", name + hint)
        if len(files) > 1:
            raise Faulty("the name fits several pictures", f"{files[0]} and {files[1]}")
        return files[0]
