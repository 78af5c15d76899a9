"""Pictures from folders and tars, merged with their boxes into one store."""

import io
import json
import pickle
import tarfile
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from tests.data.test_box_formats import FEATURES, butd, furnish, lxmert, ours, vinvl
from tests.data.test_preparation import line, picture, pixels
from uvlp.cli.main import main
from uvlp.data import beton
from uvlp.data.conversion import quick_square
from uvlp.data.parallel import in_order
from uvlp.data.preparation import prepare_images
from uvlp.data.readers.box_options import Reading
from uvlp.data.readers.image_sources import ImageSources
from uvlp.data.readers.pictures import read_picture, square
from uvlp.data.records import fit_window
from uvlp.data.skips import Faulty
from uvlp.data.store import Store
from uvlp.errors import UserError


def encoded(drawn, kind="PNG"):
    file = io.BytesIO()
    drawn.save(file, kind)
    return file.getvalue()


def grey(level, size=(120, 80)):
    return encoded(Image.new("L", size, level))


def write(path, content):
    """Bytes, lines, or the members of a tar."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".tar":
        with tarfile.open(path, "w") as tar:
            for name, data in content:
                member = tarfile.TarInfo(name)
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
    elif isinstance(content, bytes):
        path.write_bytes(content)
    else:
        path.write_text("\n".join(x if isinstance(x, str) else json.dumps(x) for x in content))
    return path


def level(file):
    return read_picture(file)[0].getpixel((0, 0))[0]


def test_every_picture_has_a_name_that_finds_it_and_no_other(tmp_path):
    for n, name in enumerate(["x/a.png", "x/y/a.png", "y/a.png", "y/a.PNG", "z/b c.png"]):
        write(tmp_path / name, grey(n))
    write(tmp_path / "y/00003.tar", [("007.txt", b"text"), ("007.png", grey(5))])
    write(tmp_path / "one.tar", [("./007.png", grey(6)), ("../../out.png", grey(7))])
    given_sources = [tmp_path / name for name in ("x", "y", "x/y", "one.tar", "z/b c.png")]
    sources = ImageSources(given_sources)
    assert [level(pickle.loads(pickle.dumps(file))) for file in sources] == [0, 1, 5, 3, 2, 6, 7, 4]
    assert [sources.find(file.name) for file in sources] == list(sources)
    assert (level(sources.find("b c")), level(sources.find("00003.tar/007"))) == (4, 5)
    with pytest.raises(Faulty, match="fits several"):
        sources.find("007")
    assert ImageSources(given_sources).fingerprint == sources.fingerprint
    write(tmp_path / "x/a.png", grey(0, (500, 500)))
    assert ImageSources(given_sources).fingerprint != sources.fingerprint


def test_a_bare_coco_id_finds_its_picture(tmp_path):
    for name in ("COCO_val2014_000000000009.png", "000000000019.png", "IMG_0029.png"):
        write(tmp_path / name, grey(int(name[-6:-4])))
    sources = ImageSources([tmp_path])
    assert [level(sources.find(name)) for name in ("9", "19")] == [9, 19]
    with pytest.raises(Faulty, match="no such picture"):
        sources.find("29")


def test_pictures_that_no_name_tells_apart_are_refused(tmp_path):
    sources = ImageSources([write(tmp_path / "a.tar", [("a.png", grey(0)), ("a.png", grey(1))])])
    with pytest.raises(UserError, match=r"both called .*a\.tar/a\.png"):
        list(sources)


@settings(max_examples=40)
@given(st.integers(1024, 4095))
def test_a_tar_cut_anywhere_keeps_its_whole_members_and_says_so(tmp_path_factory, length):
    path = tmp_path_factory.getbasetemp() / "cut.tar"
    members = [(f"{n}.png", grey(n).ljust(512, b"\0")) for n in range(4)]  # 1,024 with a header
    assert not ImageSources([write(path, members)]).faults
    path.write_bytes(path.read_bytes()[:length])
    sources = ImageSources([path])
    assert list(map(level, sources)) == list(range(length // 1024))
    assert [error.reason for _, error in sources.faults] == ["a tar is cut short or damaged"]


def test_padding_is_cut_off_but_a_cropped_centre_is_not_taken_for_it(tmp_path):
    original = json.dumps({"original_width": 120, "original_height": 80}).encode()
    padded = encoded(ImageOps.pad(picture(), (256, 256), color="white"), "JPEG")
    members = [("0.png", encoded(picture())), ("1.json", original), ("1.jpg", padded)]
    members += [
        ("2.jpg", encoded(ImageOps.fit(picture(), (256, 256)), "JPEG")),
        ("2.json", original),
    ]
    tar = write(tmp_path / "00000.tar", members)
    boxes = write(tmp_path / "boxes.jsonl", [line(key) for key in "012"])
    store = prepare_images([tar], boxes, tmp_path / "store", 24)
    clean, unpadded = pixels(store)
    assert (clean - unpadded).abs().float().mean() < 3
    assert store.facts["corrected"] == {"img2dataset's padding cut off the picture": 1}
    assert store.facts["skipped"] == {"the boxes are for a picture of another shape": 1}
    with pytest.raises(UserError, match=r"before it was resized.*\.hw\.tsv"):
        prepare_images([tar], write(tmp_path / "x.tsv", [vinvl("1")]), tmp_path / "store", 24)


def test_shifted_names_take_the_records_that_match_by_luck_along(tmp_path):
    sizes = [(120, 80)] * 3 + [(90, 90), (120, 80), (120, 80), (100, 140)] * 2
    for n, size in enumerate(sizes):
        write(tmp_path / f"in/{n}.png", grey(n, size))
    lines = [line(f"{n + 1}.png", width=w, height=h) for n, (w, h) in enumerate(sizes[:-1])]
    lines = lines[:7] + [line("0.png")] * 4
    arguments = [tmp_path / "in"], write(tmp_path / "boxes.jsonl", lines), tmp_path / "store", 16
    with pytest.raises(UserError, match=r"4 of 11 records .* only by luck; check that its names"):
        prepare_images(*arguments)
    write(tmp_path / "boxes.jsonl", [*lines[:8], lines[7] | {"image": "8.png"}])
    assert len(prepare_images(*arguments, reading=Reading(max_misfits=0.5))) == 5


def run(capsys, *words):
    main(["prepare", "images", *map(str, words)])
    return capsys.readouterr().out


def test_several_sources_merge_and_the_summary_accounts_for_all(tmp_path, capsys):
    for n, name in enumerate(["x/a.png", "x/b.png", "x/unused.png"]):
        write(tmp_path / name, grey(n, (400, 200) if n else (200, 100)))
    tar = write(tmp_path / "y/0.tar", [(f"{key}.png", grey(9, (200, 100))) for key in "acd"])
    tar.write_bytes(tar.read_bytes().rpartition(b"IDAT")[0])
    first = write(furnish(tmp_path) / "x.tsv", [lxmert("a"), lxmert("b"), lxmert("b")])
    second = write(tmp_path / "y/y.tsv", [vinvl("a"), vinvl("http://host/c.png"), vinvl("d")])
    words = [tmp_path / "x", tmp_path / "y", "--boxes", first, second, "--out", tmp_path / "store"]
    said = run(capsys, *words, "--size", 16, "--no-features")
    assert pixels(Store(tmp_path / "store"))[:, 0, 0, 0].tolist() == [0, 1, 9, 9]
    for part in (
        "Wrote 4 images with 8 boxes",
        "5 of 6 box records found their image",
        "Commonest tags: hot dog 4.",
        "100% of the images have an expression",
        "Corrected 1: boxes scaled to a resized copy",
        "Corrected 1: a name in several sources",
        "Skipped 1: a second record for a picture",
        f"Skipped 1: a tar is cut short or damaged. First: {tar} (at d.png",
        "Skipped 1: a picture with no usable record",
    ):
        assert part in said
    with pytest.raises(SystemExit):
        run(capsys, *words, "--size", 16)
    assert "from vinvl, but the records before it" in capsys.readouterr().err


def test_features_need_no_pictures(tmp_path, capsys):
    rows = write(tmp_path / "x.tsv", [butd("a"), butd("b")[:-3], butd("b"), butd("a")])
    said = run(capsys, "--boxes", rows, "--out", tmp_path / "store", "--regions", 3)
    assert "no tags" in said
    assert f"First: {rows}:2 (column 6, features" in said
    store = Store(tmp_path / "store")
    assert (len(store), store.size, store.regions) == (2, 0, (3, 6, "butd"))
    assert next(store.loader(1).batches([np.array([1])])).tolist() == [
        [*FEATURES.tolist(), [0] * 6]
    ]
    with pytest.raises(UserError, match=r"x.tsv:1 has no features, so the pictures are needed"):
        prepare_images([], rows, tmp_path / "store", reading=Reading(features=False))


def test_only_features_make_doubtful_boxes_worth_keeping(tmp_path):
    sources = [write(tmp_path / f"{key}.png", grey(0, (200, 100))) for key in "ab"]
    boxes = write(tmp_path / "x.jsonl", [ours("a"), ours("b", min_score=0.9)])
    assert len(prepare_images(sources, boxes, tmp_path / "store", 16)) == 2
    store = prepare_images(sources, boxes, tmp_path / "store", 16, reading=Reading(features=False))
    assert (len(store), store.facts["skipped"]) == (1, {"only doubtful boxes": 1})


@pytest.mark.parametrize("fit", ["whole", "crop"])
@pytest.mark.parametrize("size", [(640, 480), (101, 33), (2400, 1800)])
def test_training_sees_the_pixels_that_grounding_does(size, fit):
    coarse = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
    drawn, window = Image.fromarray(coarse).resize(size), fit_window(*size, fit)
    expected = np.asarray(square(drawn, window, 160), int)
    pixels = quick_square(drawn, window, 160)
    assert np.abs(pixels[..., :3] - expected).mean() < 0.5
    assert np.abs(np.asarray(Image.open(io.BytesIO(beton.encode(pixels)))) - expected).mean() < 4


def test_samples_that_fill_several_of_ffcvs_pages_cross_none(tmp_path):
    rows = np.random.default_rng(0).integers(99, size=(7, 1, 300_000)).astype(np.float16)
    with beton.region_writer(tmp_path / "x", 1, 300_000, at_most=9) as append:
        extents = [append(row.tobytes()) for row in rows]
    assert all(start >> 21 == (start + length - 1) >> 21 for start, length, _ in extents)
    loader = beton.PayloadLoader(tmp_path / "x", "regions", 7, 1)
    assert np.array_equal(next(loader.batches([np.arange(7)[::-1]])), rows[::-1])


def test_work_comes_back_in_order_and_stays_a_bounded_way_ahead():
    items = iter(range(10**9))
    results = in_order(lambda n: time.sleep(0.01 * (n == 0)) or -n, items)
    assert [(n, work.result()) for _, (n, work) in zip("abc", results, strict=False)] == [
        (0, 0),
        (1, -1),
        (2, -2),
    ]
    results.close()
    assert next(items) < 10_000
