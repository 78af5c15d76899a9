"""Each metric on cases worked out by hand from its official rule."""

from itertools import combinations
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from uvlp.config import Recipe
from uvlp.errors import UserError
from uvlp.tasks import vqa_rule
from uvlp.tasks.examples import Example
from uvlp.tasks.nlvr2 import Nlvr2
from uvlp.tasks.ranking import Ranking
from uvlp.tasks.refcoco import Refcoco
from uvlp.tasks.retrieval import Retrieval, recalls
from uvlp.tasks.vqa import Vqa


@pytest.mark.parametrize(
    ("matches", "score"), [(0, 0), (1, 0.3), (2, 0.6), (3, 0.9), (4, 1), (10, 1)]
)
def test_vqa_leaves_one_person_out(matches, score):
    answers = ["cat"] * matches + ["dog"] * (10 - matches)
    by_the_rule = np.mean([min(1, nine.count("cat") / 3) for nine in combinations(answers, 9)])
    assert vqa_rule.accuracy("cat", answers) == pytest.approx(score) == by_the_rule


@pytest.mark.parametrize(
    ("given", "normal"),
    [
        ("Two.", "2"),
        ("none", "0"),
        ("a T-shirt", "t shirt"),
        ("1,000", "1000"),
        ("2.5", "2.5"),
        ("red, white", "red white"),
        ("dont know", "don't know"),
        ("well", "well"),
        ("5 oclock", "5 o'clock"),
    ],
)
def test_vqa_normalises_as_its_makers_do(given, normal):
    assert vqa_rule.normalised(given) == normal


def test_vqa_normalises_only_when_the_people_differ():
    assert vqa_rule.accuracy("two", ["2"] * 10) == 0
    assert vqa_rule.accuracy("two", ["2"] * 9 + ["3"]) == 1


def test_vqa_counts_answers_outside_the_vocabulary_and_teaches_soft_targets():
    task = Vqa(["yes", "2"])
    examples = [
        Example(0, (0,), "?", "yes", ("yes",) * 8 + ("no",) * 2, "yes/no"),
        Example(1, (0,), "?", "3", ("3",) * 8 + ("two",) * 2, "number"),
        Example(2, (0,), "?", "zebra", ("zebra",) * 10, "other"),
    ]
    scores = task.metrics(examples, [{"answer": answer} for answer in ("yes", "2", "yes")])
    assert scores["score"] == pytest.approx(1.6 / 3)
    assert scores["by_answer_type"] == pytest.approx({"yes/no": 1, "number": 0.6, "other": 0})
    assert np.allclose([task.target(example) for example in examples], [[1, 0], [0, 0.6], [0, 0]])


def test_nlvr2_consistency_needs_every_pair_of_a_sentence():
    lines = [
        {"identifier": f"dev-{name}", "sentence": "The same words.", "label": "False"}
        for name in ("1-0-0", "1-1-0", "1-0-1", "2-0-0")
    ]
    examples = [Nlvr2.line(**line).example(0) for line in lines]
    assert examples[1].images == ("dev-1-1-img0", "dev-1-1-img1")
    scores = Nlvr2().metrics(examples, [{"answer": a} for a in ("False", "True", "False", "False")])
    assert (scores["accuracy"], scores["consistency"]) == pytest.approx((3 / 4, 2 / 3))


def test_refcoco_points_and_overlaps_in_the_pictures_pixels():
    examples = [Example(n, (0,), "it", box=(0, 0, 0.5, 0.5)) for n in range(2)]
    predictions = [
        {"point": (90, 40), "box": (0, 0, 100, 25), "size": (200, 100)},
        {"point": (40, 90), "box": (50, 0, 150, 50), "size": (200, 100)},
    ]
    assert Refcoco().metrics(examples, predictions) == pytest.approx(
        {"score": 0.5, "pointing": 0.5, "mean_iou": (1 / 2 + 1 / 3) / 2, "iou_over_half": 0.5}
    )


def test_recall_takes_any_of_an_images_captions():
    ranking = Ranking(4)
    ranking.add([0, 1], np.array([[0.1, 0.9, 0.5, 0.0], [0.8, 0.2, 0.3, 0.4]]))
    scores = recalls(ranking.best_images, ranking.best_texts, np.array([0, 0, 1, 1]))
    assert scores["text_to_image"] == {"R@1": 0.5, "R@5": 1, "R@10": 1}
    assert scores["image_to_text"] == {"R@1": 0.5, "R@5": 1, "R@10": 1}


@given(st.integers(0, 1000), st.integers(1, 4))
def test_a_streamed_ranking_is_the_whole_sort_however_it_is_shared(seed, ranks):
    scores = np.random.default_rng(seed).integers(5, size=(23, 31)).astype(float)  # many ties
    shares = [Ranking(31) for _ in range(ranks)]
    for number, start in enumerate(range(0, 23, 8)):
        shares[number % ranks].add(range(23)[start : start + 8], scores[start : start + 8])
    for other in shares[:-1]:
        shares[-1].absorb(other)
    assert np.array_equal(shares[-1].best_images, np.argsort(-scores.T, kind="stable")[:, :10])
    assert np.array_equal(shares[-1].best_texts, np.argsort(-scores, kind="stable")[:, :10])


def test_a_negative_is_never_a_true_match():
    captions = [
        (0, "A dog."),
        (0, "A pet"),
        (1, "a  DOG"),
        (1, "A hound"),
        (2, "A car"),
        (3, "Sea"),
    ]
    examples = Retrieval.completed([Example(0, (image,), text) for image, text in captions])
    sample = Retrieval(["match"], Recipe()).sample(examples[0], examples, Random(0))
    pairs = [(sample.images[place], text) for place, text in sample.pairs]
    assert (pairs[0], len(pairs), len(sample.images)) == ((0, "A dog."), 32, 16)
    assert set(pairs[1:]) == {(2, "A dog."), (3, "A dog."), (0, "A car"), (0, "Sea")}
    with pytest.raises(UserError, match="no wrong pair"):
        Retrieval().sample(examples[0], examples[:2], Random(0))
