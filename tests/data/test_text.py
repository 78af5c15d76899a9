import gzip
from collections import Counter
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from uvlp.config import Recipe
from uvlp.data.corpus import prepare_text
from uvlp.data.masking import mask_words
from uvlp.data.readers.splitting import MAX_WORDS, split_line
from uvlp.data.tokens import new_vocabulary
from uvlp.errors import UserError
from uvlp.objectives.mlm import MaskedLanguageModelling
from uvlp.runs import Fitted

LINES = ["A caf\u00e9 by the sea.", 'He said "no".', "Third line"]
VOCABULARY = new_vocabulary(["hot dog"], LINES, size=100)


def sentences(folder, content, name="text.txt"):
    (folder / name).write_bytes(content)
    corpus = prepare_text([folder / name], folder / "corpus")
    return [corpus[n] for n in range(len(corpus))], corpus.facts["skipped"]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", " \t\n\n", "\n\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_line_endings_marks_and_blank_lines_change_nothing(tmp_path, ending, encoding):
    content = ending.join(LINES).encode(encoding)
    assert sentences(tmp_path, content) == (LINES, {})
    assert sentences(tmp_path, gzip.compress(content), "text.txt.gz") == (LINES, {})


def test_a_line_that_is_not_utf8_is_counted(tmp_path):
    assert sentences(tmp_path, "\n".join(LINES).encode("cp1252")) == (
        LINES[1:],
        {"not UTF-8 text": 1},
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("text.txt", "\n".join(LINES).encode("utf-16"), "save the file as UTF-8"),
        ("text.txt", b"\n \n", "empty"),
        ("text.txt.gz", gzip.compress(b"words " * 1000)[:-20], "not a whole gzip file"),
        ("text.txt", b"a" * (1 << 24), "limit"),
    ],
    ids=["utf-16", "empty", "cut", "endless"],
)
def test_wrong_input_is_refused_with_its_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        sentences(tmp_path, content, name)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_paragraph_is_split_at_its_sentences():
    sentence = 'Then Mr. J. Smith walked to the far end of the pier and said "stop."'
    assert list(split_line(f"{sentence} " * 3)) == [sentence] * 3


@given(st.lists(st.sampled_from(["word", "end.", "Dr.", "why?"]), min_size=1, max_size=200))
def test_splitting_loses_no_word(words):
    parts = [part.split() for part in split_line("  ".join(words))]
    assert [word for part in parts for word in part] == words
    assert all(0 < len(part) <= MAX_WORDS for part in parts)


def test_special_tokens_in_a_users_text_are_only_text():
    assert VOCABULARY.mask not in VOCABULARY.phrase("a [MASK] b")


def test_masking_takes_15_percent_of_whole_words_as_80_10_10():
    words, rng, fates = VOCABULARY.words("hot zebra dog quiz " * 5), Random(0), Counter()
    ids = [VOCABULARY.start, *(piece for word in words for piece in word), VOCABULARY.end]
    starts = [1 + sum(map(len, words[:n])) for n in range(len(words))]
    for _ in range(2000):
        masked = mask_words(words, 0.15, VOCABULARY, rng)
        assert masked.labels == [ids[place] for place in masked.places]
        for start, word in zip(starts, words, strict=True):
            shown = tuple(masked.ids[start : start + len(word)])
            (chosen,) = {place in masked.places for place in range(start, start + len(word))}
            assert chosen or shown == word
            if chosen:
                fates[
                    "same"
                    if shown == word
                    else "mask"
                    if {*shown} == {VOCABULARY.mask}
                    else "random"
                ] += 1
    assert fates.total() / (2000 * len(words)) == pytest.approx(0.15, abs=0.005)
    shares = [fates[fate] / fates.total() for fate in ("mask", "random", "same")]
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.02)


def test_a_long_sentence_is_seen_whole_over_the_epochs():
    recipe = Recipe().changed({"data": {"sentence_tokens": 5}, "objectives": {"mask_rate": 1}})
    mlm, sentence = (
        MaskedLanguageModelling(recipe, VOCABULARY, Fitted()),
        "he said no by the sea line",
    )
    examples = [mlm.examples(sentence, Random(seed))[0] for seed in range(50)]
    assert {len(example.text.ids) for example in examples} == {5}
    assert {label for example in examples for label in example.terms["mlm"].targets} == {
        *VOCABULARY.phrase(sentence)
    }
    assert len(mlm.examples("unspellable", Random(0))[0].text.ids) == 5
