"""Small seeded trainings score what they scored in the release."""

import json
from pathlib import Path

import numpy as np
import pytest
from released.record import BASE, TRAININGS
from support import trained

from sortsweep.config.loading import load_recipe
from sortsweep.tasks.scoring import Evaluator

PINNED = json.loads(Path(__file__).with_name("scores.json").read_text())


def differences(name, changes=None):
    """The largest in accuracy, and the largest relative one in error."""
    recipe, _ = load_recipe(BASE, TRAININGS[name] | (changes or {}))
    run, pinned = trained(recipe), PINNED[name]
    assert run.results[-1].metrics["flops"] == pinned["flops"]
    test = Evaluator(recipe, run.model.eval()).test().summary()
    found = [[w.metrics["accuracy"], w.metrics["error"], w.window["error"]] for w in run.results]
    found, wanted = (
        np.array([*rows, [scores["accuracy"], scores["error"], scores["error"]]])
        for rows, scores in ((found, test), (pinned["windows"], pinned["test"]))
    )
    return abs(found - wanted)[:, 0].max(), abs(found / wanted - 1)[:, 1:].max()


@pytest.mark.parametrize("name", PINNED)
def test_the_scores_are_the_releases(name):
    accuracy, error = differences(name)
    assert accuracy < 0.005
    assert error < 2e-3


@pytest.mark.parametrize("change", [{"training.lr": 0.0105}, {"training.eps": 1e-3}, {"seed": 2}])
def test_a_small_change_shows(change):
    assert differences("the paper's Transformer", change)[1] > 2e-3
