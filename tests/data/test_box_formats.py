"""Every format of boxes, whole and damaged, and the verdict on what a file's numbers mean."""

import base64
import csv
import gzip
import io
import json
from random import Random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision.ops import batched_nms

from uvlp.data.readers import boxes
from uvlp.data.readers.box_options import DetectionFilter, Reading
from uvlp.data.readers.boxes import read_boxes
from uvlp.data.records import Role, area
from uvlp.data.skips import Skips
from uvlp.errors import UserError

PIXELS = [[20, 10, 100, 50], [100, 50, 200, 100]]  # in 200 x 100
SHARES = [(0.1, 0.1, 0.5, 0.5), (0.5, 0.5, 1.0, 1.0)]
FEATURES = np.arange(12).reshape(2, 6) / 4
HEADER = "img_id img_h img_w objects_id objects_conf attrs_id attrs_conf num_boxes boxes features"


def b64(values, dtype="<f4"):
    return base64.b64encode(np.array(values, dtype).tobytes()).decode()


def lxmert(key, ids=(0, 2), features=FEATURES):
    labels = [b64(ids, "<i8"), b64([0.75, 0.25]), b64([0, 1], "<i8"), b64([0.5, 0.05])]
    return "\t".join([key, "100", "200", *labels, "2", b64(PIXELS), b64(features)])


def butd(key):
    return "\t".join([key, "200", "100", "2", b64(PIXELS), b64(FEATURES)])


def vinvl(key, scores=(0.5,)):
    first = {"class": "Hot Dog", "conf": 0.75, "attributes": ["gray"], "attr_scores": scores}
    second = {"class": "cat", "conf": 0.25, "attributes": ["red"], "attr_scores": [0.05]}
    objects = [
        item | {"rect": box, "feature": b64(feature)}
        for item, box, feature in zip([first, second], PIXELS, FEATURES, strict=True)
    ]
    return f"{key}\t{json.dumps({'objects': objects, 'relations': None})}"


def ours(key, features=FEATURES, **changes):
    first, second = {"tag": "hot dog", "score": 0.75, "attributes": ["gray"]}, {"tag": "cat"}
    objects = [
        item | {"box": box, "feature": b64(feature, "<f2")}
        for item, box, feature in zip(
            [first, second | {"score": 0.25}], PIXELS, features, strict=True
        )
    ]
    line = {"image": key, "width": 200, "height": 100, "objects": objects, "extractor": "timm"}
    return json.dumps(line | {"detector": "detr"} | changes)


def furnish(folder):
    (folder / "objects_vocab.txt").write_text("hot dog,hotdog\nyolk\ncat")
    (folder / "attributes_vocab.txt").write_text("gray,grey\nred\n")
    size = json.dumps([{"height": 100, "width": 200}])
    (folder / "test.hw.tsv").write_text("".join(f"{key}\t{size}\n" for key in "abcd"))
    return folder


@pytest.fixture
def folder(tmp_path):
    return furnish(tmp_path)


@pytest.fixture(scope="module")
def reused_folder(tmp_path_factory):
    return furnish(tmp_path_factory.mktemp("boxes"))


def read(path, lines=None, believed=DetectionFilter(), **reading):  # noqa: B008
    if lines is not None:
        path.write_text("\n".join(lines))
    skips = Skips(io.StringIO())
    return list(read_boxes(path, believed, skips, Reading(**reading))), skips


@pytest.mark.parametrize(
    ("row", "header", "extractor"),
    [(lxmert, HEADER, "butd"), (vinvl, "key prediction", "vinvl"), (ours, "", "timm")],
)
def test_every_format_however_saved_gives_the_same_objects(folder, row, header, extractor):
    windows = "\r\n\r\n".join(["\ufeff" + header.replace(" ", "\t"), row("a"), row("b"), ""])
    (folder / "boxes.TSV.GZ").write_bytes(gzip.compress(windows.encode()))
    halves = [feature.astype("<f2").tobytes() for feature in FEATURES]
    for records, skips in (
        read(folder / "x.tsv.0", [row("a"), row("b")]),
        read(folder / "boxes.TSV.GZ"),
    ):
        assert [record[:3] for record in records] == [("a", 200, 100), ("b", 200, 100)]
        assert records[1].objects == [
            ("hot dog", SHARES[0], Role.CLEAR, ("gray",), "", 0.75, halves[0]),
            ("cat", SHARES[1], Role.DOUBTFUL, (), "", 0.25, halves[1]),
        ]
        assert (records[1].extractor, skips.reasons, skips.corrected) == (extractor, {}, {})
    (stripped,), _ = read(folder / "x.tsv", [row("a")], features=False)
    assert [stripped.extractor, *(item.feature for item in stripped.objects)] == ["", b"", b""]


@pytest.mark.parametrize("row", [lxmert, vinvl])
def test_a_table_that_pandas_saved_again_reads_the_same(folder, row):
    expected, _ = read(folder / "x.tsv", [row("a")])
    with (folder / "x.tsv").open("w") as file:
        csv.writer(file, delimiter="\t", quoting=csv.QUOTE_ALL).writerow(row("a").split("\t"))
    assert read(folder / "x.tsv")[0] == expected


def test_six_columns_have_the_width_first_and_no_tags(folder):
    (record,), _ = read(folder / "x.tsv", [butd("9")], extractor="mine")
    assert [item[:3] for item in record.objects] == [("", box, Role.DOUBTFUL) for box in SHARES]
    assert record.extractor == "mine"
    swapped = [
        "id\timg_h\timg_w\tnum_boxes\tboxes\tfeatures",
        butd("9").replace("200\t100", "100\t200"),
    ]
    assert read(folder / "x.tsv", swapped, extractor="mine")[0][0][:4] == record[:4]


@pytest.mark.parametrize(
    ("row", "bad", "said"),
    [
        (lxmert, lxmert("b")[:-3], "cut or damaged (column 10, features"),
        (lxmert, lxmert("b")[:-32], "features of another width (the last column"),
        (lxmert, lxmert("b")[:-80], "cut short (it ends in column 9, boxes"),
        (lxmert, lxmert("b", ids=[0, 1, 2]), "column 4, objects_id: 3 values for 2 boxes"),
        (lxmert, lxmert("b", ids=[0, 999]), "id 999 is outside the 3 words"),
        (lxmert, lxmert("b", features=FEATURES * 1e5), "not finite in half precision"),
        (lxmert, lxmert("b").replace("\t2\t", "\t99999\t"), "less than or equal to 10000"),
        (butd, butd("b") + "\t1", "too many columns"),
        (vinvl, vinvl("b")[:-40], "column 2: Invalid JSON"),
        (vinvl, vinvl("b", scores=[0.5, 0.5]), "2 scores for 1 attributes"),
        (vinvl, "b\t[null]", "column 2: objects.0"),
        (vinvl, vinvl("z"), "z is not in"),
        (ours, ours("b", FEATURES * np.nan), "objects.0.feature"),
        (ours, ours("b", [[1, 2], [3]]), "features of another width"),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else None,
)
@pytest.mark.parametrize("line", [1, 3])
def test_a_bad_row_is_named_and_its_sound_twin_kept(folder, row, bad, said, line):
    lines = [row("a"), row("b")]
    lines.insert(line - 1, bad)
    records, skips = read(folder / "x.tsv", lines)
    assert [record.image for record in records] == ["a", "b"]
    (message,) = skips.first.values()
    assert f"x.tsv:{line}: " in message
    assert said in message


@settings(max_examples=100)
@given(st.sampled_from([lxmert, butd, vinvl, ours]), st.data())
def test_a_row_cut_anywhere_is_never_kept(reused_folder, row, data):
    whole = row("b")
    cut = whole[: data.draw(st.integers(2, len(whole) - 1))]
    records, skips = read(reused_folder / "x.tsv", [row("a"), cut, row("c")])
    assert ([record.image for record in records], skips.reasons.total()) == (["a", "c"], 1)


@settings(max_examples=100)
@given(st.sampled_from([lxmert, butd, vinvl, ours]), st.data())
def test_a_mangled_row_gives_sound_boxes_or_a_message(reused_folder, row, data):
    whole = row("b")
    at = data.draw(st.integers(0, len(whole)))
    mangled = whole[:at] + data.draw(st.text('\t"/-.019Aex{[,\u00e9', max_size=3)) + whole[at + 2 :]
    try:
        records, _ = read(reused_folder / "x.tsv", [row("a"), mangled, row("c")])
    except UserError as error:
        assert "x.tsv:2" in str(error)
        return
    assert (records[0].image, records[-1].image) == ("a", "c")
    for item in (item for record in records for item in record.objects):
        assert 0 <= min(item.box) <= max(item.box) <= 1 and area(item.box) > 0


def test_ids_that_may_be_shifted_stop_the_file_until_the_user_says(folder):
    rows = [lxmert("a", ids=[1, 2]), lxmert("b", ids=[1, 3])]
    with pytest.raises(UserError, match=r"x.tsv:2: id 3 is outside.*--first-id 1"):
        read(folder / "x.tsv", rows)
    with pytest.raises(UserError, match=r"x.tsv:3: id 99 is outside.*--objects-vocab"):
        read(folder / "x.tsv", [lxmert(key, ids=[1, 99]) for key in "abc"])
    (folder / "own.txt").write_text("__background__\ndog\ncow\nhen\n")
    with pytest.raises(UserError, match=r"own.txt:1 is __background__.*--first-id"):
        read(folder / "x.tsv", rows[:1], objects_vocab=folder / "own.txt")
    for first_id, tags in ((0, ["cow", "hen"]), (1, ["dog", "cow"])):
        row = rows[0].replace(b64([0, 1], "<i8"), b64([1, 1], "<i8"))
        records, _ = read(
            folder / "x.tsv", [row], objects_vocab=folder / "own.txt", first_id=first_id
        )
        assert [item.tag for item in records[0].objects] == tags


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("x.tsv", lxmert("a"), "objects_vocab.txt is missing.*--objects-vocab"),
        ("x.tsv", vinvl("a"), "give the pictures, or .* x.hw.tsv"),
        ("x.tsv", "a\tb\tc", "3 tab-separated columns"),
        ("x.jsonl", ours("a", extractor=None), "x.jsonl:1 has features but no.*--extractor"),
        ("x.json", f"{ours('a')}\n{ours('b')}", "must be named .jsonl"),
        ("x.json", '{"categories": [{"id": 1, "name": "a"}], "images": [{"id', "not whole JSON"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cure(tmp_path, name, text, said):
    with pytest.raises(UserError, match=said):
        read(tmp_path / name, [text])


def test_the_floor_is_the_flags_then_the_lines_own(folder):
    def roles(believed, **changes):
        (record,), _ = read(folder / "x.jsonl", [ours("a", **changes)], believed)
        return [item.role == Role.CLEAR for item in record.objects]

    assert roles(DetectionFilter(), min_score=0.1) == [True, True]
    assert roles(DetectionFilter(), min_score=0.8) == [False, False]
    assert roles(DetectionFilter(min_score=0), min_score=0.8) == [True, True]


def scenes(seed, count=20):
    """Boxes in 0..1, three to a picture."""
    rng = Random(seed)
    sides = [[sorted(rng.sample(range(101), 2)) for _ in "xy"] for _ in range(3 * count)]
    return (np.array(sides).transpose(0, 2, 1) / 100).reshape(count, 3, 4)


def written(truth, layout, scale):
    x0, y0, x1, y1 = np.moveaxis(truth * np.tile(scale, 2), -1, 0)
    first = ((x0 + x1) / 2, (y0 + y1) / 2) if layout == "cxcywh" else (x0, y0)
    return np.stack([*first, *((x1, y1) if layout == "xyxy" else (x1 - x0, y1 - y0))], -1).tolist()


def as_lines(pictures):
    return [
        json.dumps(
            {
                "image": "a",
                "width": 640,
                "height": 480,
                "objects": [{"tag": "a", "box": box} for box in picture],
            }
        )
        for picture in pictures
    ]


def as_coco(pictures):
    size = {"file_name": "a", "width": 640, "height": 480}
    return {
        "annotations": [
            {"image_id": n, "category_id": 1, "bbox": box}
            for n, picture in enumerate(pictures)
            for box in picture
        ],
        "images": [{"id": n} | size for n in range(len(pictures))],
        "categories": [{"id": 1, "name": "a"}],
    }


@settings(max_examples=60)
@given(st.integers(0), st.sampled_from(["xyxy", "xywh", "cxcywh"]), st.booleans(), st.booleans())
def test_a_whole_file_in_another_convention_is_corrected(
    reused_folder, seed, layout, in_shares, is_coco
):
    truth = scenes(seed)
    pictures = written(truth, layout, (1, 1) if in_shares else (640, 480))
    name, lines = (
        ("x.json", [json.dumps(as_coco(pictures))]) if is_coco else ("x.jsonl", as_lines(pictures))
    )
    records, skips = read(reused_folder / name, lines)
    assert np.allclose([[item.box for item in record.objects] for record in records], truth)
    is_unusual = layout != ("xywh" if is_coco else "xyxy")
    assert list(skips.corrected.values()) == [len(truth)] * (is_unusual + in_shares)


def test_too_few_boxes_to_be_sure_are_not_guessed_at(folder):
    lines = as_lines([[[10, 10, 50, 50]], [[300, 200, 40, 40]]])
    with pytest.raises(UserError, match=r"x.jsonl:2: a box cannot be xyxy.*--layout"):
        read(folder / "x.jsonl", lines)
    records, _ = read(folder / "x.jsonl", lines, layout="xywh")
    assert records[0].objects[0].box[2] == 60 / 640


def test_records_that_fit_by_luck_fall_with_their_file(folder, monkeypatch):
    monkeypatch.setattr(boxes, "DECIDING_ENTRIES", 20)
    sound = written(scenes(0), "xyxy", (640, 480))
    for rest in (
        written(scenes(1, 8), "xywh", (640, 480)),
        written(scenes(1, 8), "xyxy", (960, 720)),
    ):
        with pytest.raises(UserError, match=r"of 28 records of .*x.jsonl do not fit"):
            read(folder / "x.jsonl", as_lines(sound + rest))
        assert 20 <= len(read(folder / "x.jsonl", max_misfits=0.5)[0]) < 28


def test_a_bad_coco_annotation_takes_its_picture_along(folder):
    coco = as_coco(written(scenes(0, 3), "xywh", (640, 480)))
    coco["annotations"][4]["bbox"] = [1, 2, 3]
    coco["annotations"].append({"image_id": 77, "category_id": 1, "bbox": [1, 2, 3, 4]})
    records, skips = read(folder / "x.json", [json.dumps(coco)])
    assert [record.place[-7:] for record in records] == ["image 0", "image 2"]
    assert skips.reasons == {"not a record of boxes": 1, "boxes of an id that `images` lacks": 1}
    coco["annotations"][0]["category_id"] = 0
    with pytest.raises(UserError, match="image 0: category 0 is not in `categories`"):
        read(folder / "x.json", [json.dumps(coco)])


@settings(max_examples=25)
@given(st.integers(0))
def test_overlaps_are_suppressed_within_a_class_only(reused_folder, seed):
    rng = np.random.default_rng(seed)
    corners = scenes(seed, 15).reshape(-1, 4) * 400 + rng.random((45, 4)) / 100
    scores, classes = rng.uniform(0.5, 1, 45), rng.integers(3, size=45)
    objects = [
        {"tag": "abc"[kind], "box": box.tolist(), "score": score}
        for kind, box, score in zip(classes, corners, scores, strict=True)
    ]
    line = json.dumps({"image": "a", "width": 640, "height": 480, "objects": objects})
    (record,), _ = read(reused_folder / "x.jsonl", [line])
    expected = batched_nms(*map(torch.tensor, (corners, scores, classes)), 0.5).tolist()
    assert {n for n, item in enumerate(record.objects) if item.role == Role.CLEAR} == {*expected}
