"""Sealed folders: written aside, checksummed, synced, and only then renamed into place.

Stores, corpora, checkpoints and exports are all sealed folders, so none is ever read half-written.
"""

import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from uvlp.errors import UserError, explain

MANIFEST = "manifest.json"
CARD = "README.md"  # an export's, which its owner is meant to edit
Kind = Literal["store", "corpus", "checkpoint", "export", "scenes", "profile", "task"]
MADE_BY: dict[Kind, str] = {
    "store": "uvlp prepare images",
    "corpus": "uvlp prepare text",
    "checkpoint": "uvlp pretrain",
    "export": "uvlp export",
    "scenes": "uvlp shapes",
    "profile": "uvlp profile",
    "task": "uvlp prepare task",
}
VERSIONS: dict[Kind, int] = dict.fromkeys(MADE_BY, 1)
SAMPLED_BLOCKS, BLOCK_BYTES = 16, 1 << 16


class Damaged(UserError):
    def __init__(self, fault: str, cure: str) -> None:
        super().__init__(f"{fault}; {cure}")
        self.fault = fault


class Checksum(BaseModel):
    size: int
    sampled: str  # SHA-256 of a few blocks: cheap enough for every opening
    whole: str


class Manifest(BaseModel):
    kind: Kind
    version: int
    facts: dict[str, Any]
    files: dict[str, Checksum]

    def fingerprint(self, *names: str) -> str:
        """Identifies the content of these files, wherever the folder has been copied to."""
        digests = "".join(self.files[name].whole for name in names)
        return hashlib.sha256(digests.encode()).hexdigest()[:16]


def _sampled_digest(path: Path) -> str:
    last_start = max(0, path.stat().st_size - BLOCK_BYTES)
    starts = {last_start * block // (SAMPLED_BLOCKS - 1) for block in range(SAMPLED_BLOCKS)}
    with path.open("rb") as file:
        blocks = [os.pread(file.fileno(), BLOCK_BYTES, start) for start in sorted(starts)]
    return hashlib.sha256(b"".join(blocks)).hexdigest()


def whole_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sync(path: Path) -> None:
    """Waits until a file's bytes, or a folder's names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _checksum(path: Path) -> Checksum:
    sync(path)
    return Checksum(
        size=path.stat().st_size, sampled=_sampled_digest(path), whole=whole_digest(path)
    )


def checksums(folder: Path, names: list[str]) -> dict[str, Checksum]:
    """Syncs finished files and describes them."""
    with ThreadPoolExecutor() as pool:
        return dict(zip(names, pool.map(_checksum, map(folder.joinpath, names)), strict=True))


def file_names(folder: Path) -> list[str]:
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def write_whole(path: Path, content: str | bytes) -> None:
    """Writes a small file so that a reader finds the old one or the new, never a part."""
    draft = path.with_name(f".{path.name}.partial")
    draft.write_bytes(content.encode() if isinstance(content, str) else content)
    sync(draft)
    draft.replace(path)


def seal(
    folder: Path, kind: Kind, facts: dict[str, Any], files: dict[str, Checksum] | None = None
) -> None:
    """Writes the manifest. `files` is for callers that have shared out the checksumming."""
    files = files or checksums(folder, file_names(folder))
    manifest = Manifest(kind=kind, version=VERSIONS[kind], facts=facts, files=files)
    write_whole(folder / MANIFEST, manifest.model_dump_json(indent=1))
    sync(folder)


def read_manifest(folder: Path, *kinds: Kind) -> Manifest:
    """The manifest of a folder that must be of one of these kinds."""
    cure = " or ".join(f"`{MADE_BY[kind]}`" for kind in kinds)
    if not (folder / MANIFEST).is_file():
        state = f"has no {MANIFEST}" if folder.exists() else "does not exist"
        raise Damaged(f"{folder} {state}", f"give a folder made by {cure}")
    try:
        manifest = Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except ValidationError as error:
        fault = f"{folder / MANIFEST} is damaged ({explain(error)})"
        raise Damaged(fault, f"make it again with {cure}") from None
    if manifest.kind not in kinds:
        raise UserError(f"{folder} was made by `{MADE_BY[manifest.kind]}`; give one made by {cure}")
    if manifest.version > VERSIONS[manifest.kind]:
        raise UserError(f"{folder} has format version {manifest.version}; upgrade uvlp to read it")
    return manifest


def check_file(folder: Path, manifest: Manifest, name: str, whole: bool) -> None:
    path, expected = folder / name, manifest.files[name]
    digest, wanted = (
        (whole_digest, expected.whole) if whole else (_sampled_digest, expected.sampled)
    )
    if not path.is_file():
        fault = "is missing"
    elif path.stat().st_size != expected.size:
        fault = f"has {path.stat().st_size:,} bytes, not {expected.size:,}"
    elif digest(path) != wanted:
        fault = "does not match its checksum"
    else:
        return
    raise Damaged(
        f"{path} {fault}", f"restore it, or make it again with `{MADE_BY[manifest.kind]}`"
    )


def open_sealed(folder: Path, *kinds: Kind, whole: bool = False) -> Manifest:
    """Checks sizes and sampled blocks, or with `whole` every byte."""
    manifest = read_manifest(folder, *kinds)
    for name in manifest.files:
        if name != CARD:
            check_file(folder, manifest, name, whole)
    return manifest


def claim_open_folder(out: Path, mark: str, command: str) -> None:
    """For a folder that is filled over time, and known as ours by the file `mark`."""
    if out.is_file() or (out.exists() and any(out.iterdir()) and not (out / mark).exists()):
        raise UserError(f"{out} exists and was not made by `{command}`; choose another --out")
    out.mkdir(parents=True, exist_ok=True)
    (out / mark).touch()


def _refuse_foreign(out: Path, kind: Kind) -> None:
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    try:
        files = read_manifest(out, kind).files
    except UserError:
        files = {}
    ours, card = {MANIFEST, *files} if files else set(), out / CARD
    if CARD in files and card.exists() and whole_digest(card) != files[CARD].whole:
        raise UserError(
            f"{card} has been edited, and would be lost; move it, or choose another --out"
        )
    foreign = [name for name in file_names(out) if name not in ours]
    if foreign or not ours:
        in_the_way = out / foreign[0] if foreign else out
        raise UserError(
            f"{in_the_way} was not made by `{MADE_BY[kind]}`, and would be lost; "
            "choose another --out"
        )


@contextmanager
def writing(out: Path, kind: Kind) -> Iterator[Path]:
    """An empty folder that becomes `out` when the block, which must `seal` it, ends well.

    `out` may be absent, empty, or an earlier result of the same kind, which is then replaced.
    """
    _refuse_foreign(out, kind)
    out = out.resolve()
    if out.is_mount():
        raise UserError(f"{out} is a mount point, which cannot be renamed; give a folder inside it")
    workplace = out.with_name(f".{out.name}.partial")
    workplace.mkdir(parents=True, exist_ok=True)
    with (workplace / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(f"another command is writing {out}; wait for it to end") from None
        new, old = workplace / "new", workplace / "old"
        try:
            for left_by_a_killed_command in (new, old):
                shutil.rmtree(left_by_a_killed_command, ignore_errors=True)
            new.mkdir()
            yield new
            try:
                _refuse_foreign(out, kind)
            except UserError as error:  # it appeared meanwhile; hours of work may be at stake
                kept = new.rename(tempfile.mkdtemp(prefix=f"{out.name}-", dir=out.parent))
                raise UserError(f"{error}. The result is in {kept}") from None
            if out.exists():
                out.rename(old)
            new.rename(out)
            sync(out.parent)
        finally:
            shutil.rmtree(workplace, ignore_errors=True)
