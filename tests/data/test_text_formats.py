import csv
import gzip
import io
import json
import os
import subprocess
import sys
import tarfile

import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from uvlp.data.corpus import prepare_text
from uvlp.data.readers import lines, passages, sentences
from uvlp.data.readers.passages import TextOptions
from uvlp.data.skips import SKIPPED_LIST, NoSkips
from uvlp.errors import UserError

CAPTIONS = [
    '"Open" says a caf\u00e9 sign',
    '"a quote that never ends',
    "a dog, a cat",
    'a pipe of 12"',
]
URLS = [f"https://example.com/{n}.jpg" for n in range(len(CAPTIONS))]
ROWS = list(zip(CAPTIONS, URLS, strict=True))
RECORDS = [{"id": n, "caption": caption, "url": url} for n, (caption, url) in enumerate(ROWS)]


def bare(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def quoted(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def as_parquet(records):
    content = io.BytesIO()
    parquet.write_table(pyarrow.Table.from_pylist(records), content, row_group_size=3)
    return content.getvalue()


def as_tar(captions):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        for n, caption in enumerate(captions):
            for suffix, data in ((".jpg", b"\xff" * 700), (".txt", caption.encode())):
                member = tarfile.TarInfo(f"{n:05}{suffix}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
    return content.getvalue()


def written(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return [folder / name for name in files]


def read(folder, name, content, *columns):
    files = written(folder, {name: content})
    batches = sentences.read_batches(files, TextOptions(columns), NoSkips())
    return [sentence for batch in batches for sentence in batch.sentences]


def prepared(sources, out, **more):
    corpus = prepare_text(sources, out, **more)
    listed = map(json.loads, (out / SKIPPED_LIST).read_text().splitlines())
    skipped = [(skip["place"].rpartition("/")[2], skip["reason"]) for skip in listed]
    return [corpus[n] for n in range(len(corpus))], skipped


TEXT_FORMATS = {
    "cc3m.tsv": bare(ROWS),
    "cc12m.tsv": bare(row[::-1] for row in ROWS),
    "header.tsv": bare([("Caption", "URL"), *ROWS]),
    "own-header.tsv": bare([("what it shows", "link"), *ROWS]),
    "joined.tsv": bare([("text", "url"), *ROWS[:2], ("text", "url"), *ROWS[2:]]),
    "titled.tsv": bare([("Captions of May", ""), *ROWS]),
    "commas.tsv": quoted(ROWS),
    "misnamed.txt": bare([("caption", "url"), *ROWS]),
    "one-column.txt": "\n".join(["caption", *CAPTIONS]),
    "spreadsheet.tsv": quoted(ROWS, delimiter="\t"),
    "all-quoted.csv": quoted([("text", "url"), *ROWS], quoting=csv.QUOTE_ALL),
    "semicolons.csv": quoted([("My captions", ""), ("alt", "url"), *ROWS], delimiter=";"),
    "one-column.csv": quoted([caption] for caption in ["alt", *CAPTIONS]),
    "lines.jsonl": json_lines(RECORDS),
    "lines.json": json_lines(RECORDS),
    "lists.jsonl": json_lines([{"captions": CAPTIONS}]),
    "list.json": json.dumps(RECORDS, indent=1),
    "coco.json": json.dumps({"images": [{"coco_url": URLS[0]}], "annotations": RECORDS}),
}


@pytest.mark.parametrize("name", TEXT_FORMATS)
def test_every_text_format_gives_the_captions_however_it_was_saved(tmp_path, name):
    clean = TEXT_FORMATS[name]
    untidy = ("\ufeff" + clean.replace("\n", "\r\n\r\n")).encode()
    assert read(tmp_path, name, clean) == CAPTIONS
    assert read(tmp_path, name, untidy) == CAPTIONS
    assert read(tmp_path, f"{name.upper()}.GZ", gzip.compress(untidy)) == CAPTIONS


def test_parquet_and_tars_give_the_captions(tmp_path):
    for name, content in (("a.parquet", as_parquet(RECORDS)), ("a.tar", as_tar(CAPTIONS))):
        assert read(tmp_path, name, content) == CAPTIONS
        assert read(tmp_path, f"{name}.gz", gzip.compress(content)) == CAPTIONS


def cells(alphabet):
    return st.lists(st.text(alphabet, max_size=8), min_size=1, max_size=6)


@settings(max_examples=60)
@given(cells('ab ,;"\n\u00e9'), st.sampled_from(",;\t"), st.booleans())
def test_whatever_a_spreadsheet_quotes_comes_back(tmp_path_factory, starts, delimiter, url_first):
    captions = [f"{start} some words {start}" for start in starts]
    rows = [("caption", "url"), *((caption, URLS[0]) for caption in captions)]
    content = quoted((row[::-1] if url_first else row for row in rows), delimiter=delimiter)
    name = "any.tsv" if delimiter == "\t" else "any.csv"
    expected = [" ".join(caption.split()) for caption in captions]
    assert read(tmp_path_factory.getbasetemp(), name, content) == expected


@settings(max_examples=60)
@given(cells('a ,"'), st.booleans())
def test_bare_quotes_swallow_no_row(tmp_path_factory, starts, url_first):
    captions = [f"{start}some words{start[1:]}" for start in starts]
    content = bare((URLS[0], text) if url_first else (text, URLS[0]) for text in captions)
    found = read(tmp_path_factory.getbasetemp(), "any.tsv", content)
    assert [text.replace('"', " ").split() for text in found] == [
        text.replace('"', " ").split() for text in captions
    ]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.jsonl", json_lines),
        ("a.parquet", as_parquet),
        ("a.csv", lambda records: quoted([records[0], *(item.values() for item in records)])),
    ],
)
def test_an_unclear_column_is_asked_for_by_name_or_number(tmp_path, name, write):
    content = write([{"title": "A short title", "alt": caption} for caption in CAPTIONS])
    assert read(tmp_path, name, content, "absent", "ALT") == CAPTIONS
    assert read(tmp_path, name, content, "2") == CAPTIONS
    with pytest.raises(UserError, match=r"--column one of these: title \('A short title'\), alt"):
        read(tmp_path, name, content)
    with pytest.raises(UserError, match="has no column absent"):
        read(tmp_path, name, content, "absent")


def test_bad_rows_are_listed_with_their_places_and_sources_merge_in_order(tmp_path):
    files = {
        "a.tsv": bare([*ROWS[:2], ("a row with no URL",), ("", URLS[0]), *ROWS[2:]]),
        "b.jsonl": '{"text": "one"}\n{"text": "cu\n\n{"text": 7}\n{"id": 1}\n{"text": "\\ud83d"}\n',
        "c.txt": f"{URLS[0]}\nsee {URLS[1]} for more\n",
    }
    assert prepared(written(tmp_path, files), tmp_path / "out") == (
        [*CAPTIONS, "one", "see for more"],
        [
            ("a.tsv:3", "a row of another width"),
            ("a.tsv:4", "no words"),
            ("b.jsonl:2", "not JSON"),
            ("b.jsonl:4", "not text"),
            ("b.jsonl:5", "a record lacks the column"),
            ("b.jsonl:6", "not UTF-8 text"),
            ("c.txt:1", "a URL"),
            ("c.txt:2", "a URL"),
        ],
    )


# A sample takes 2,560 bytes: these fall between two, in a header, in a picture and in a caption.
@pytest.mark.parametrize("cut", [0, 100, 800, 2050])
def test_a_cut_tar_keeps_its_earlier_samples(tmp_path, cut):
    files = written(tmp_path, {"a.tar": as_tar(CAPTIONS)[: 2 * 2560 + cut]})
    assert prepared(files, tmp_path / "out") == (
        CAPTIONS[:2],
        [("a.tar", "a tar is cut short or damaged")],
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", "<html>\n<p>Not found</p>\n", r"a.jsonl:1: not JSON"),
        ("a.json", TEXT_FORMATS["coco.json"][:-30], "not whole JSON"),
        ("a.json", json.dumps({"annotations": [{"bbox": [1, 2, 3, 4]}]}), "no column.*bbox"),
        ("a.parquet", as_parquet(RECORDS)[:-9], "not whole Parquet"),
        ("a.txt", "", "a.txt: an empty file"),
        ("a.tar", "<html>", "cut short or damaged"),
        ("a.tsv", "\n".join(URLS), "no column that is plainly text"),
        ("a.tsv", bare(ROWS).encode("utf-16"), "save the file as UTF-8"),
    ],
    ids=["page", "cut-json", "instances", "cut-parquet", "empty", "no-tar", "urls", "utf-16"],
)
def test_wrong_input_is_refused(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        prepare_text(written(tmp_path, {name: content}), tmp_path / "out")


def test_a_long_wrong_file_is_refused_before_its_end(tmp_path):
    files = written(tmp_path, {"a.txt": b"a good line\n" + (b"\xff" * 99 + b"\n") * 20_000})
    with pytest.raises(UserError, match=r"^5,\d+ of 5,\d+ inputs"):
        prepare_text(files, tmp_path / "out")


def test_img2datasets_folder_gives_each_caption_once(tmp_path):
    files = {
        "00000.tar": as_tar(CAPTIONS[:3]),
        "00000.parquet": as_parquet(RECORDS[:3]),
        "00000_stats.json": '{"count": 3}',
        "00001/3.txt": CAPTIONS[3],
        "00001/3.json": json.dumps(RECORDS[3]),
        "00001/3.jpg": b"\xff",
        "00001/._3.txt": b"\xff",
        "00001.parquet": as_parquet(RECORDS[3:]),
    }
    tar = written(tmp_path, files)[0]
    for _ in range(2):  # the second time, the folder also holds a corpus
        kept, skipped = prepared([tmp_path, tar], tmp_path / "out")
        assert (kept, len(skipped)) == (CAPTIONS, 5)


def test_small_pieces_on_several_cores_change_nothing(tmp_path, monkeypatch):
    numbered = [f"caption number {n % 70}" for n in range(100)]
    files = {
        "a.txt": "\n".join(numbered[:40]),
        "b.jsonl": json_lines({"text": text.upper()} for text in numbered[30:60]),
        "c.tsv": bare((text, URLS[0]) for text in numbered[60:]),
        "d.tar": as_tar(["one more", "one  more"]),
    }
    sources = written(tmp_path, files)
    assert len(prepared(sources, tmp_path / "out")[0]) == 112
    kept, skipped = prepared(sources, tmp_path / "out", drop_duplicates=True)
    assert [text.lower() for text in kept] == [*numbered[:70], "one more"]
    assert (len(skipped), skipped[9]) == (41, ("b.jsonl:10", "a duplicate"))

    for module in (lines, passages):
        monkeypatch.setattr(module, "BLOCK_CHARACTERS", 100)
    monkeypatch.setattr(sentences, "PARALLEL_FROM_BYTES", 0)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2})
    assert prepared(sources, tmp_path / "out", drop_duplicates=True) == (kept, skipped)


def test_the_command_says_how_it_read_each_source_and_needs_no_torch(tmp_path):
    written(tmp_path, {"a.tsv": bare(ROWS), "b.tsv": bare(ROWS)})
    program = "import sys, uvlp.cli.main as m; m.main(); assert 'torch' not in sys.modules"
    words = "prepare text a.tsv b.tsv /dev/stdin --out c --column 1 --drop-duplicates"
    printed = subprocess.check_output(
        [sys.executable, "-c", program, *words.split()],
        cwd=tmp_path,
        input="from a pipe",
        text=True,
    )
    assert printed.splitlines() == [
        "Wrote 5 sentences to c.",
        "Kept 4 from a.tsv and 1 more, read as a table, column 1.",
        "Kept 1 from /dev/stdin, read as separate lines.",
        "Skipped 4: a duplicate.",
        "Each is listed in c/skipped.jsonl.",
    ]


def test_a_column_name_that_is_not_utf8_reaches_the_manifest(tmp_path):
    table = bare([("l\u00e9gende", "lien"), *ROWS[1:]]).encode("cp1252")
    corpus = prepare_text(written(tmp_path, {"a.tsv": table}), tmp_path / "out")
    assert (len(corpus), [*corpus.facts["read_as"]]) == (3, ["a table, column l?gende"])
