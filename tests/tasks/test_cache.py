"""Which of the cached stores stay when their files change."""

import gc
import shutil

import numpy as np
import pytest

from tests.tasks.test_files import MODEL, own_file
from uvlp.errors import UserError
from uvlp.tasks.files import TaskFiles


@pytest.fixture
def ask(data, tmp_path, monkeypatch):
    """Writes a file of one question, and opens its store."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (folder := tmp_path / "data").mkdir()
    shutil.copy(data.scenes / "images/000000.png", folder)

    def opened(text, name="own.jsonl", model=MODEL):
        gc.collect()  # stores that are out of use let go of their folders
        examples = own_file(folder, [{"image": "000000.png", "text": text, "answer": "no"}], name)
        return TaskFiles(examples).open("vqa", model)

    return opened


def test_only_the_outdated_store_of_the_same_source_goes(ask):
    smaller = MODEL.model_copy(update={"image_size": 32})
    others = {ask("A?", "other.jsonl").folder, ask("A?", model=smaller).folder}
    old = ask("Old?").folder
    new = ask("Newer?").folder
    assert old != new
    assert set(new.parent.iterdir()) == {new, *others}


def test_a_store_stays_while_it_is_read(ask):
    store = ask("Old?")
    old = store.folder
    ask("Newer?")
    assert len(next(store.loader(1).batches([np.arange(1)]))) == 1
    del store
    ask("The newest?")
    assert not old.exists()


def test_a_store_stays_if_no_new_one_is_made_or_a_user_has_added_to_it(ask):
    old = ask("Old?").folder
    with pytest.raises(UserError, match="not an example"):
        ask("")
    (old / "notes.txt").write_text("mine")
    ask("Newer?")
    assert (old / "notes.txt").is_file()
