"""What folders really hold."""

import pytest
from PIL import Image

from uvlp.data.corpus import prepare_text
from uvlp.data.readers.image_sources import ImageSources


def test_a_linked_folder_is_read_once_and_unknown_files_are_listed(tmp_path):
    (tmp_path / "train").mkdir()
    Image.new("RGB", (8, 8)).save(tmp_path / "train/a.jpg")
    (tmp_path / "images").symlink_to("train")
    (tmp_path / "train/loop").symlink_to("..")
    for name in ("phone.HEIC", "shard.tar.gz", "a.json"):
        (tmp_path / name).write_text("not a picture")
    pictures = ImageSources([tmp_path])
    assert [file.name for file in pictures] == ["train/a.jpg"]
    assert [place.rpartition("/")[2] for place, _ in pictures.faults] == [
        "phone.HEIC",
        "shard.tar.gz",
    ]


@pytest.mark.parametrize("row", ["100{}.jpg#0\t{}", "100{}.jpg,{}"])
def test_the_pictures_names_in_flickrs_caption_files_are_no_words(tmp_path, row):
    captions = ["Two guys stand in a yard .", "A girl climbs the stairs .", "A dog runs ."]
    (tmp_path / "captions.txt").write_text(
        "\n".join(row.format(*pair) for pair in enumerate(captions))
    )
    corpus = prepare_text([tmp_path / "captions.txt"], tmp_path / "corpus")
    assert [corpus[n] for n in range(len(corpus))] == captions
