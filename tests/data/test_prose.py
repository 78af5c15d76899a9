import textwrap
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from uvlp.data.readers import lines, prose
from uvlp.data.readers.passages import TextOptions
from uvlp.data.readers.sentences import read_batches
from uvlp.data.skips import NoSkips

WORDS = "the a old harbour of and lantern walked quietly towards river in remembered window".split()  # noqa: SIM905
NAMES = ["Mrs. Dale", "J. Hart", "Lisbon"]
seeds = st.integers(0, 10**6)


def phrase(rng, words=WORDS, fewest=4, most=14):
    return " ".join(rng.choices(words, k=rng.randint(fewest, most)))


def book(rng, paragraphs=12):
    def sentence():
        text = f"{rng.choice(['The', 'When', 'Our'])} {phrase(rng, WORDS + NAMES, most=12)} again"
        return rng.choice(["{}.", "{}.", "{}?", '"{}!"']).format(text)

    return [[sentence() for _ in range(rng.randint(2, 6))] for _ in range(paragraphs)]


def wrapped(paragraphs, width, between="\n\n"):
    return between.join(textwrap.fill(" ".join(paragraph), width) for paragraph in paragraphs)


def flat(paragraphs):
    return [sentence for paragraph in paragraphs for sentence in paragraph]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("prose") / "text.txt"

    def read(text, layout="auto"):
        path.write_text(text, encoding="utf-8")
        batches = read_batches([path], TextOptions(layout=layout), NoSkips())
        return [sentence for batch in batches for sentence in batch.sentences]

    return read


@settings(max_examples=60)
@given(seeds, st.integers(25, 130), st.sampled_from(["\n\n", "\n", "\n    "]), st.booleans())
def test_any_width_gives_the_same_sentences(read, seed, width, between, double_spaced):
    paragraphs = book(Random(seed))
    text = wrapped(paragraphs, width, between)
    assert read(text.replace("\n", "\n\n") if double_spaced else text) == flat(paragraphs)


@settings(max_examples=40)
@given(seeds, st.integers(40, 90), st.integers(5, 12), st.booleans())
def test_pages_with_numbers_and_headers_give_the_same_sentences(read, seed, width, height, at_foot):
    paragraphs = book(Random(seed), paragraphs=20)
    rows = wrapped(paragraphs, width, "\n").split("\n")
    pages = ["\n".join(rows[start : start + height]) for start in range(0, len(rows), height)]
    page = "THE HARBOUR\n\n{text}\n\n{n}\n\n\f" if at_foot else "{n} The Harbour\n{text}\n\f"
    text = "".join(page.format(text=text, n=n) for n, text in enumerate(pages, 1))
    assert read(text) == flat(paragraphs)


def test_blocks_part_no_sentence(read, monkeypatch):
    for module in (lines, prose):
        monkeypatch.setattr(module, "BLOCK_CHARACTERS", 2000)
    paragraphs = book(Random(0), paragraphs=100)
    assert read(wrapped(paragraphs, 70)) == flat(paragraphs)


def test_broken_words_are_mended_and_headings_stand_alone(read):
    text = (
        "First Steps\n"
        "A well-known keeper lit the \ufb01rst lan-\n"
        "tern of the night. It was a well-\n"
        "known sight on the coast, and an Anglo-\n"
        "Irish poet saw it in the win\xad\n"
        "ter. “Was it sea or was it sea-\n"
        "coast?” he asked, in the spring of\n"
        "1984\n"
        "or so.\n"
    )
    assert read(text, "prose") == [
        "First Steps",
        "A well-known keeper lit the first lantern of the night.",
        "It was a well-known sight on the coast, and an Anglo-Irish poet saw it in the winter.",
        "“Was it sea or was it sea-coast?” he asked, in the spring of 1984 or so.",
    ]


STYLES = {
    "bare": phrase,
    "even": lambda rng: f"a photo of the {rng.choice(WORDS)} near {rng.choice(NAMES)}",
    "tokenised": lambda rng: f"`` {phrase(rng)} . '' {phrase(rng)} {rng.choice(['.', '...', ''])}",
    "titles": lambda rng: f"The {phrase(rng)}. Photo by {rng.choice(NAMES)}",
    "mixed": lambda rng: rng.choice(["a {}", "a {}", "A {}."]).format(
        phrase(rng, fewest=8, most=9)
    ),
}


@pytest.mark.parametrize("style", STYLES)
@settings(max_examples=20)
@given(seeds, st.integers(1, 60))
def test_captions_are_never_joined(style, seed, count):
    rng = Random(seed)
    assert not prose.is_wrapped("\n".join(STYLES[style](rng) for _ in range(count)))


def test_one_stop_among_a_few_captions_joins_none():
    assert not prose.is_wrapped("a dog on a bench. It sleeps\na cat in a tree by a wall\na red bus")


def test_the_layout_overrides_the_verdict(read):
    paragraphs = book(Random(0))
    text = wrapped(paragraphs, 60, "\n")
    assert read(text, "lines") == text.split("\n")
    assert read(text.lower()) == text.lower().split("\n")
    assert read("it was late and the\nlamp was lit. we went\nhome.", "prose") == [
        "it was late and the lamp was lit.",
        "we went home.",
    ]
