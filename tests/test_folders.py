import json

import pytest

from uvlp import folders
from uvlp.errors import UserError


def write(out, text="content", kind="corpus"):
    with folders.writing(out, kind) as folder:
        (folder / "file").write_text(text)
        folders.seal(folder, kind, {})


def test_nothing_shows_until_it_is_whole_and_a_failure_keeps_the_old(tmp_path):
    write(tmp_path / "out", "old")
    with pytest.raises(ZeroDivisionError), folders.writing(tmp_path / "out", "corpus") as folder:
        (folder / "file").write_text("new")
        raise ZeroDivisionError
    assert (tmp_path / "out/file").read_text() == "old"
    write(tmp_path / "out", "new")
    assert (tmp_path / "out/file").read_text() == "new"
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_what_another_made_is_never_overwritten(tmp_path):
    write(tmp_path / "added to")
    write(tmp_path / "other kind", kind="export")
    (tmp_path / "added to/notes.txt").write_text("mine")
    (tmp_path / "a file").write_text("mine")
    before = folders.file_names(tmp_path)
    for out in ("added to", "other kind", "a file", "."):
        with pytest.raises(UserError, match="would be lost"):
            write(tmp_path / out)
    assert folders.file_names(tmp_path) == before


def test_two_commands_cannot_write_one_folder(tmp_path):
    with folders.writing(tmp_path / "out", "corpus") as folder:
        with pytest.raises(UserError, match="another command"):
            write(tmp_path / "out")
        assert folder.is_dir()


def test_opening_samples_blocks_and_a_whole_check_finds_the_rest(tmp_path):
    write(tmp_path / "out", "x" * 4_000_000)
    with (tmp_path / "out/file").open("r+b", buffering=0) as file:
        file.seek(100_000)
        file.write(b"y")
        folders.open_sealed(tmp_path / "out", "corpus")
        with pytest.raises(UserError, match="checksum"):
            folders.open_sealed(tmp_path / "out", "corpus", whole=True)
        file.truncate(10)
    with pytest.raises(UserError, match="has 10 bytes"):
        folders.open_sealed(tmp_path / "out", "corpus")


def test_another_kind_or_a_later_version_is_named(tmp_path):
    write(tmp_path / "out")
    with pytest.raises(UserError, match="was made by `uvlp prepare text`"):
        folders.open_sealed(tmp_path / "out", "store")
    manifest = tmp_path / "out" / folders.MANIFEST
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    with pytest.raises(UserError, match="upgrade uvlp"):
        folders.open_sealed(tmp_path / "out", "corpus")
