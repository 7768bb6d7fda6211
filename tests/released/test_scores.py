"""Small seeded trainings score what they scored in each release."""

import numpy as np
import pytest
from released import record
from support import trained

from sortsweep.config.loading import load_recipe
from sortsweep.trainer.scoring import Evaluator

PINNED = {release: record.read(release, "scores") for release in record.RELEASES}

# Another CPU's kernels round differently, so the scores are not compared exactly.
ACCURACY_TOLERANCE = 0.005
RELATIVE_ERROR_TOLERANCE = 2e-3


def as_table(windows, test):
    """Return a row of (accuracy, error on the target, error on the window) for each window and for the test set."""
    return np.array([*windows, [test["accuracy"], test["error"], test["error"]]])


def largest_differences(release, name, changes=None):
    """Train a recorded recipe. Return its largest difference in accuracy, and its largest relative one in error."""
    pinned = PINNED[release][name]
    recipe, _ = load_recipe(record.BASE, record.trainings(release)[name] | (changes or {}))
    run = trained(recipe)
    assert run.results[-1].metrics["flops"] == pinned["flops"]

    windows = [[result.metrics["accuracy"], result.metrics["error"], result.window["error"]] for result in run.results]
    measured = as_table(windows, Evaluator(recipe, run.model.eval()).test().summary())
    expected = as_table(pinned["windows"], pinned["test"])
    return abs(measured - expected)[:, 0].max(), abs(measured / expected - 1)[:, 1:].max()


@pytest.mark.parametrize(("release", "name"), [(release, name) for release in PINNED for name in PINNED[release]])
def test_the_scores_are_the_releases(release, name):
    accuracy, error = largest_differences(release, name)
    assert accuracy < ACCURACY_TOLERANCE
    assert error < RELATIVE_ERROR_TOLERANCE


@pytest.mark.parametrize("change", [{"training.lr": 0.0105}, {"training.eps": 1e-3}, {"seed": 2}])
def test_a_small_change_exceeds_the_tolerance(change):
    _, error = largest_differences(record.RELEASES[-1], "the paper's Transformer", change)
    assert error > RELATIVE_ERROR_TOLERANCE
