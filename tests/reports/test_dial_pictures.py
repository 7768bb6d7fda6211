"""A window's picture for a task that is scored over its dials."""

import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up import DIGITS, NOISE, dial_recipe, dial_scores

from sortsweep.config.objective import Objective
from sortsweep.reports.pictures import _Scale, bitmap, figure
from sortsweep.store.picture import Picture
from sortsweep.tracking.images import map_files


def panels(scores, dials=None, objective=None):
    return figure([("model", scores, dials)], objective).axes


@pytest.mark.parametrize(
    ("dials", "label", "scale"),
    [
        (DIGITS, "digits", "linear"),
        (NOISE, "noise", "log"),
        ({"length": {"easy": 4, "target": 512, "log": True}}, "length", "log"),
        ({"length": {"easy": 4, "target": 512}}, "length", "linear"),
        ({"share": {"easy": 0.1, "target": 1}}, "training examples, from easiest to hardest", "linear"),
    ],
)
def test_a_curve_has_its_dials_name_and_scale(dials, label, scale):
    [axes] = panels(dial_scores(dial_recipe(dials), 1.0))
    assert (axes.figure.get_supxlabel(), axes.get_xscale()) == (label, scale)


def test_a_whole_dial_has_whole_ticks_and_an_accuracy_runs_from_0_to_1():
    scores = dial_scores(dial_recipe({"digits": {"easy": 1, "target": 3}}), 1.0, ["accuracy"])
    accuracy_axes, _ = panels(scores, {"digits": 2})
    assert all(tick.is_integer() for tick in accuracy_axes.get_xticks())
    assert accuracy_axes.get_ylim() == pytest.approx((-0.02, 1.02))
    assert list(accuracy_axes.lines[-1].get_xdata()) == [2, 2]


@pytest.mark.parametrize(
    ("dial", "metrics", "objective", "shown"),
    [
        ("digits", ["loss"], None, ["loss"]),
        ("digits", ["loss", "accuracy"], None, ["accuracy", "loss"]),
        ("digits", ["loss", "accuracy"], "min:loss", ["loss", "accuracy"]),
        ("digits", ["loss", "accuracy", "val/top-1"], "max:val/top-1", ["val/top-1", "loss"]),
        ("digits", ["accuracy", "error"], "max:margin", ["error", "accuracy"]),
    ],
)
def test_the_objective_is_shown_with_the_loss_beside_it(dial, metrics, objective, shown):
    scores = Picture({dial: np.array([1.0, 2.0])}, dict.fromkeys(metrics, np.array([0.1, 0.2])))
    drawn = panels(scores, objective=Objective(objective) if objective else None)
    assert [axes.get_ylabel() for axes in drawn] == shown


def test_a_heatmap_has_the_first_dial_across_good_in_blue_and_gaps_in_white():
    # The dial `noise` falls, so its first value belongs at the top.
    axes = {"digits": np.array([1, 2]), "noise": np.array([1.0, 0.5])}
    scores = Picture(axes, {"loss": np.array([[0.1, 10], [np.nan, 10]])})
    picture = np.asarray(bitmap(scores, {"digits": 2, "noise": 0.5}, "", None)).astype(int)
    top_left = picture[120, 150]
    top_right = picture[120, 650]
    bottom_left = picture[280, 150]
    assert top_left[2] > top_left[0]
    assert bottom_left[0] > bottom_left[2]
    assert top_right.tolist() == [255, 255, 255]
    rows, columns = np.nonzero(np.any(picture != np.asarray(bitmap(scores, None, "", None)), axis=2))
    assert rows.min() > 200
    assert columns.min() > 400


def test_a_bitmap_keeps_nothing_of_the_one_before():
    recipe = dial_recipe()
    first = bitmap(dial_scores(recipe, 2.0), {"digits": 2}, "first", None).tobytes()
    assert bitmap(dial_scores(recipe, 3.0), {"digits": 5}, "second", None).tobytes() != first
    assert bitmap(dial_scores(recipe, 2.0), {"digits": 2}, "first", None).tobytes() == first


@pytest.mark.parametrize("values", [[np.nan, np.nan], [np.inf, -3.0], [0.0, 0.0], [1e-320, 1e300]])
def test_any_scores_and_any_name_can_be_drawn_and_saved(values):
    name = r"$\nosuch$/../<b>"
    scores = Picture({"digits": np.array([1, 2])}, {name: np.array(values)})
    content = map_files(scores, bitmap(scores, {"digits": 9}, name, Objective(f"min:{name}")))
    assert content["png"].startswith(b"\x89PNG")
    with np.load(io.BytesIO(content["npz"])) as arrays:
        np.testing.assert_array_equal(Picture.from_arrays(dict(arrays)).scores[name], values)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(-1e20, 1e20), min_size=1, max_size=4), st.sampled_from(["min:x", "max:x"]))
def test_a_scale_holds_every_score(scores, objective):
    scale = _Scale.around(np.array(scores), Objective(objective))
    assert scale.low < scale.high
    assert scale.low - 1e-12 * abs(scale.low) <= min(scores)
    assert max(scores) <= scale.high + 1e-12 * abs(scale.high)
