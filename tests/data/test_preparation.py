"""Pictures and boxes as users have them, through to the pixels that FFCV hands back."""

import gzip
import json
import struct
import threading
import unicodedata

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps

from uvlp.data import beton
from uvlp.data.preparation import prepare_images
from uvlp.data.readers.pictures import read_picture
from uvlp.data.records import Role
from uvlp.data.store import PIXELS, Store
from uvlp.errors import UserError

BOX = [30, 20, 90, 60]


def picture():
    """120 x 80, dark with a light patch at BOX."""
    drawn = Image.new("RGB", (120, 80), (40, 40, 40))
    drawn.paste((200, 200, 200), BOX)
    return drawn


def line(name, **changes):
    return {
        "image": name,
        "width": 120,
        "height": 80,
        "objects": [{"tag": "patch", "box": BOX}],
    } | changes


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("a.png", "b.png", "c.png"):
        picture().save(tmp_path / "in" / name)
    return tmp_path / "in"


def prepare(folder, lines, size=24, **options):
    boxes = folder.parent / "boxes.jsonl"
    boxes.write_text(
        "".join(f"{item if isinstance(item, str) else json.dumps(item)}\n" for item in lines)
    )
    return prepare_images([folder], boxes, folder.parent / "store", size, **options)


def pixels(store, ids=None):
    ids = np.arange(len(store)) if ids is None else np.array(ids)
    return torch.cat(list(store.loader(len(ids)).batches([ids]))).int()


def skipped(store):
    return [json.loads(text) for text in (store.folder / "skipped.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("size", [24, 160])
def test_every_kind_of_picture_gives_the_same_pixels(folder, size):
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    on_its_side = picture().transpose(Image.Transpose.ROTATE_90)
    (folder / "deep folder").mkdir()
    kinds = {
        "grey.jpg": (picture().convert("L"), {}),
        "cmyk.jpg": (picture().convert("CMYK"), {}),
        "palette.png": (picture().quantize(), {}),
        "alpha.png": (picture().convert("RGBA"), {}),
        "sixteen.png": (Image.fromarray(np.asarray(picture().convert("L")) * np.uint16(257)), {}),
        "web.webp": (picture(), {"lossless": True}),
        "turned.jpg": (on_its_side, {"exif": turned}),
        "turned.png": (on_its_side, {"exif": turned}),
        "turned.tif": (on_its_side, {"exif": turned}),
        "really_png.JPG": (picture(), {"format": "PNG"}),
        "deep folder/caf\u00e9.png": (picture(), {}),
        "twice_the_size.png": (picture().resize((240, 160), Image.Resampling.NEAREST), {}),
    }
    for name, (content, options) in kinds.items():
        content.save(folder / unicodedata.normalize("NFD", name), **options)
    store = prepare(folder, [line(name.replace("/", "\\")) for name in ["a.png", *kinds]], size)
    clean, *others = pixels(store)
    assert clean[size // 2, size // 2].tolist() == [200] * 3
    errors = {
        name: (other - clean).abs().float().mean()
        for name, other in zip(kinds, others, strict=True)
    }
    assert max(errors.values()) < 2, errors
    assert {store[n].objects[0].box for n in range(len(store))} == {(0.25, 0.25, 0.75, 0.75)}


def test_a_crop_moves_boxes_with_the_pixels(folder):
    store = prepare(folder, [line("a.png")], size=80, fit="crop")
    ys, xs = (pixels(store)[0, :, :, 0] > 120).nonzero(as_tuple=True)
    seen = [edge.item() / 80 for edge in (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1)]
    assert store[0].objects[0].box == pytest.approx(seen) == (0.125, 0.25, 0.875, 0.75)


def test_coco_and_json_lines_however_saved_give_the_same_store(folder):
    objects = [{"tag": "patch", "box": BOX}, {"tag": "hot dog", "box": [0, 0, 9, 9], "crowd": True}]
    lines = [line("a.png", objects=objects), line("b.png")]
    expected = prepare(folder, lines).fingerprint
    coco = {
        "images": [
            {"id": n, "file_name": name, "width": 120, "height": 80}
            for n, name in [(7, "a.png"), (90, "b.png")]
        ],
        "categories": [{"id": 3, "name": "\uff30atch. "}, {"id": 58, "name": "hot_dog"}],
        "annotations": [
            {"image_id": 90, "category_id": 3, "bbox": [30, 20, 60, 40]},
            {"image_id": 7, "category_id": 3, "bbox": [30, 20, 60, 40], "iscrowd": 0},
            {"image_id": 7, "category_id": 58, "bbox": [0, 0, 9, 9], "iscrowd": 1},
        ],
    }
    windows = "\ufeff" + "\r\n\r\n".join(map(json.dumps, lines))
    files = {
        "coco.json": json.dumps(coco).encode(),
        "bom.JSON": json.dumps(coco, indent=1).encode("utf-8-sig"),
        "windows.jsonl": windows.encode(),
        "packed.jsonl.gz": gzip.compress(windows.encode()),
    }
    for name, content in files.items():
        (folder.parent / name).write_bytes(content)
        assert (
            prepare_images([folder], folder.parent / name, folder.parent / "store", 24).fingerprint
            == expected
        )


def test_detections_are_filtered_and_peoples_labels_all_stay(folder):
    near = [32, 20, 92, 60]
    objects = [
        {"tag": "dog", "box": near, "score": 0.7},
        {"tag": "dog", "box": BOX, "score": 0.9},
        {"tag": "cat", "box": BOX, "score": 0.6},
        {"tag": "cow", "box": BOX, "score": 0.1},
        {"tag": "person", "box": BOX},
        {"tag": "person", "box": near},
    ]
    record = prepare(folder, [line("a.png", objects=objects)])[0]
    assert [n for n, item in enumerate(record.objects) if item.role == Role.DOUBTFUL] == [0, 3]


def with_box(box):
    return line("c.png", objects=[{"tag": "patch", "box": box}])


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ('{"image": "c.png", "wid', "not a record of boxes"),
        (line("c.png", width=None), "not a record of boxes"),
        (with_box([1, 2, float("nan"), 4]), "not a record of boxes"),
        (with_box([110, 50, 90, 20]), "a box ends before it starts"),
        (with_box([0.2, 0.2, 0.7, 0.7]), "boxes are in 0..1"),
        (with_box([30, 20, 300, 60]), "a box lies outside its picture"),
        (line("c.png", width=120, height=120), "the boxes are for a picture of another shape"),
        (line("c.png", objects=[]), "no objects"),
        (line("a.png"), "a second record for a picture"),
        (line("absent.png"), "no such picture"),
        (line("../boxes.jsonl"), "no such picture"),
        (line("page.jpg"), "not a readable picture"),
        (line("empty.jpg"), "not a readable picture"),
        (line("cut.jpg"), "not a readable picture"),
    ],
)
def test_a_bad_record_is_skipped_counted_and_listed(folder, bad, reason):
    (folder / "page.jpg").write_text("<html>Not found</html>")
    (folder / "empty.jpg").touch()
    picture().save(folder / "cut.jpg")
    (folder / "cut.jpg").write_bytes((folder / "cut.jpg").read_bytes()[:-100])
    store = prepare(folder, [line("a.png"), bad, line("b.png")])
    assert [store[n].image for n in range(len(store))] == ["a.png", "b.png"]
    assert store.facts["skipped"][reason] == 1
    assert [
        "boxes.jsonl:2" in item["place"] for item in skipped(store) if item["reason"] == reason
    ] == [True]


def test_mostly_bad_input_stops_says_why_and_keeps_the_earlier_store(folder):
    earlier = prepare(folder, [line("a.png")]).fingerprint
    with pytest.raises(UserError, match=r"2 of 3 inputs.*boxes.jsonl:2: boxes are in 0..1"):
        prepare(folder, [line("a.png"), with_box([0, 0, 1, 1]), with_box([0, 0, 1, 1])])
    assert Store(folder.parent / "store").fingerprint == earlier
    assert sorted(path.name for path in folder.parent.iterdir()) == ["boxes.jsonl", "in", "store"]


def test_a_name_that_fits_two_pictures_is_not_guessed(folder):
    for place in ("x", "y"):
        (folder / place).mkdir()
        picture().save(folder / place / "d.png")
    store = prepare(folder, [line("x/d.png"), line("d.png")])
    assert store.facts["skipped"]["the name fits several pictures"] == 1


def test_a_damaged_jpeg_is_an_error_and_not_another_samples_pixels(folder):
    store = prepare(folder, [line("a.png"), line("b.png")], size=160)
    start = json.loads(store._annotations[1])["pixels"][0]
    with (store.folder / PIXELS).open("r+b") as file:
        file.seek(start)
        file.write(b"\0\0")
    assert store[0].image == "a.png"
    with pytest.raises(UserError, match=r"pixels\.beton is damaged"):
        store[1]


def test_batches_come_in_the_order_asked_and_outlive_the_next(data, monkeypatch):
    monkeypatch.setattr(beton, "_BATCHES_A_PASS", 7)
    store = Store(data.images)
    order = np.random.default_rng(0).integers(len(store), size=(20, 3))
    batches = torch.cat(list(store.loader(3).batches(order)))
    for sample, decoded in zip(order.ravel(), batches, strict=True):
        source = Image.open(data.scenes / "images" / store[sample].image)
        expected = np.asarray(source.resize((32, 32), Image.Resampling.BICUBIC), int)
        assert np.abs(decoded.numpy() - expected).max() <= 2


def test_leaving_early_leaks_no_thread_and_torch_keeps_its_own(data):
    torch.set_num_threads(3)
    try:
        loader, before = Store(data.images).loader(2, threads=999), threading.active_count()
        batches = loader.batches(np.zeros((100, 2), int))
        next(batches)
        batches.close()
        assert (threading.active_count(), torch.get_num_threads()) == (before, 3)
    finally:
        torch.set_num_threads(1)


def test_a_failure_in_ffcvs_thread_is_raised_and_does_not_hang(data, monkeypatch):
    monkeypatch.setattr(beton._Pass, "run_pipeline", lambda *given: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        pixels(Store(data.images))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_undone_even_beside_a_malformed_tag(tmp_path, orientation):
    # A TIFF directory of two entries: the orientation, and a resolution that is typed as text.
    entries = struct.pack("<HHIIHHI4s", 0x112, 3, 1, orientation, 0x11A, 2, 4, b"abc")
    marked, exif = picture(), Image.Exif()
    marked.putpixel((0, 0), (255, 0, 0))
    marked.save(tmp_path / "bad.png", exif=b"Exif\0\0II*\0\x08\0\0\0\x02\0" + entries + bytes(4))
    exif[ExifTags.Base.Orientation] = orientation
    marked.save(tmp_path / "good.png", exif=exif)
    expected = ImageOps.exif_transpose(Image.open(tmp_path / "good.png"))
    ours, size = read_picture(tmp_path / "bad.png")
    assert (ours.tobytes(), size) == (expected.tobytes(), expected.size)


def test_pixels_with_no_fixed_range_are_not_stored_as_black(folder):
    Image.new("F", (120, 80), 0.8).save(folder / "float.tif")
    store = prepare(folder, [line("a.png"), line("float.tif")])
    assert store.facts["skipped"]["32-bit pixels, with no fixed range"] == 1
