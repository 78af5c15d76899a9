import json
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.resolver import verdict
from uvlp.config import Wording
from uvlp.data.colours import coloured
from uvlp.data.expressions import nameable
from uvlp.data.listing import expression_lines
from uvlp.data.readers.box_options import DetectionFilter
from uvlp.data.records import Object, Role, cropped, fit_window, flipped
from uvlp.data.scenes import draw, scene
from uvlp.data.skips import NoSkips

PLAIN = Wording(ordinals=False, relations=False, colours=False, varied=False)


def named(*objects, **switches):
    found = nameable(list(objects), Random(0), PLAIN.model_copy(update=switches))
    return {objects.index(item): set(texts) for item, texts in found}


def test_the_papers_example():
    small = Object("sheep", (0.7, 0.4, 0.9, 0.6), attributes=["white"])
    large = Object("sheep", (0.0, 0.2, 0.5, 0.8), attributes=["white"])
    assert "smaller white sheep on the right" in named(small, large)[0]
    assert named(small, large)[1] == {
        f"{size}{colour}sheep{side}"
        for size in ("", "larger ")
        for colour in ("", "white ")
        for side in ("", " on the left")
        if size or side
    }


def test_an_object_with_no_rival_needs_no_cue():
    assert named(Object("dog", (0, 0, 0.5, 0.5), attributes=["brown", "small"])) == {
        0: {"dog", "brown dog"}
    }


def test_twins_and_the_middle_of_three_get_no_expression():
    assert not named(Object("cup", (0.1, 0.1, 0.3, 0.3)), Object("cup", (0.15, 0.15, 0.35, 0.35)))
    row = [Object("cup", (x, 0.4, x + 0.2, 0.6)) for x in (0.0, 0.4, 0.8)]
    assert named(*row) == {0: {"cup on the left"}, 2: {"cup on the right"}}


def test_a_speck_is_no_target_but_still_a_rival():
    speck, bird = Object("bird", (0.5, 0.5, 0.51, 0.51)), Object("bird", (0.3, 0.3, 0.7, 0.7))
    assert named(speck, bird) == {1: {"larger bird"}}


def test_a_crowd_rules_out_its_class_and_a_doubtful_box_counts_for_nothing():
    person, dog = Object("person", (0, 0, 0.3, 0.3)), Object("dog", (0, 0, 0.3, 0.3))
    others = [Object("person", (0.6, 0.6, 1, 1), Role.CROWD), dog._replace(role=Role.DOUBTFUL)]
    assert named(person, dog, *others) == {1: {"dog"}}


def test_an_attribute_tells_only_against_rivals_known_to_lack_it():
    red = Object("car", (0.1, 0.1, 0.5, 0.5), attributes=["red"])
    assert named(red, red._replace(attributes=["blue"])) == {0: {"red car"}, 1: {"blue car"}}
    assert not named(red, red._replace(attributes=[]))


def test_cues_follow_flips_and_crops():
    cats = [Object("cat", (0.0, 0.3, 0.2, 0.7)), Object("cat", (0.4, 0.3, 0.6, 0.7))]
    assert named(*flipped(cats))[0] == {"cat on the right"}
    (only,) = cropped(cats, fit_window(200, 100, "crop"))
    assert only.box == pytest.approx((0.3, 0.3, 0.7, 0.7))
    assert named(only) == {0: {"cat"}}
    cut, whole = cropped([cats[0]._replace(box=(0.1, 0.3, 0.3, 0.7)), cats[1]], (0.25, 0, 0.75, 1))
    assert named(cut, whole).keys() == {1}
    assert "cat" not in named(cut, whole)[1]


def test_ordinals_and_relations_name_what_the_papers_cues_cannot():
    cups = [Object("cup", (x, 0.4, x + 0.1, 0.5)) for x in (0.0, 0.2, 0.4, 0.9)]
    assert named(*cups, ordinals=True)[1] == {"second cup from the left"}
    assert named(*cups, ordinals=True)[2] == {"second cup from the right"}
    laptop = Object("laptop", (0.6, 0.3, 0.8, 0.6))
    related = named(*cups, laptop, relations=True)
    assert related[3] == {"cup on the right", "cup right of the laptop"}
    assert related[0] == {"cup on the left"}  # two more are left of the laptop
    assert named(*cups, varied=True)[0] == {
        "cup on the left",
        "the cup on the left",
        "left cup",
        "leftmost cup",
    }


def test_a_colour_tells_only_against_plainly_other_colours_and_never_of_people():
    red = Object("car", (0.1, 0.1, 0.5, 0.5), colour="red")
    assert named(red, red._replace(colour="blue"), colours=True)[0] == {"red car"}
    assert not named(red, red._replace(colour="orange"), colours=True)
    assert not named(red, red._replace(colour=""), colours=True)
    assert named(red._replace(tag="person", colour="white"), colours=True) == {0: {"person"}}


def test_colours_from_the_pixels_pass_the_resolver_that_knows_the_true_ones():
    rng, judged = Random(0), 0
    for _ in range(150):
        objects = scene(rng)
        things = [{"tag": o.tag, "box": o.box, "attributes": o.attributes} for o in objects]
        picture = {"width": 1, "height": 1, "objects": things}
        bare = [item._replace(attributes=()) for item in objects]
        for item, texts in nameable(coloured(bare, np.asarray(draw(objects, rng))), rng):
            judged += any(item.colour and item.colour in text for text in texts)
            assert {verdict({"text": t, "box": item.box}, picture) for t in texts} == {"right"}
    assert judged > 400


# Coarse coordinates, so that many pairs lie exactly on a margin.
span = st.lists(st.integers(0, 20), min_size=2, max_size=2, unique=True).map(sorted)
things = st.builds(
    lambda tag, xs, ys, attributes, crowd: {
        "tag": tag,
        "box": [30 * xs[0], 20 * ys[0], 30 * xs[1], 20 * ys[1]],
        "attributes": attributes,
        "crowd": crowd == 0,
    },
    st.sampled_from(["dog", "hot dog", "cat"]),
    span,
    span,
    st.lists(st.sampled_from(["hot", "brown", "left", "larger"]), max_size=2),
    st.integers(0, 9),
)


@given(scenes=st.lists(st.lists(things, max_size=6), min_size=5, max_size=5))
def test_no_expression_is_false_or_fits_two_objects(tmp_path_factory, scenes):
    pictures = {
        str(number): {"image": str(number), "width": 600, "height": 400, "objects": objects}
        for number, objects in enumerate(scenes)
    }
    path = tmp_path_factory.getbasetemp() / "scenes.jsonl"
    path.write_text("\n".join(map(json.dumps, pictures.values())))
    for lines, _, _ in expression_lines(path, DetectionFilter(), NoSkips(), every_wording=True):
        for line in lines:
            assert verdict(line, pictures[line["image"]]) == "right", line


def test_the_resolver_can_say_no():
    boxes = [[0, 0, 40, 40], [60, 0, 100, 42]]
    picture = {
        "width": 100,
        "height": 100,
        "objects": [{"tag": "dog", "box": box} for box in boxes],
    }
    verdicts = {
        "dog on the left": "right",
        "dog": "ambiguous",
        "dog on the right": "false",
        "smaller dog": "false",
        "cat": "false",
        "leftmost dog": "right",
        "second dog from the left": "false",
        "dog left of the cat": "false",
    }
    assert {
        text: verdict({"text": text, "box": boxes[0]}, picture) for text in verdicts
    } == verdicts
