"""A report's plots and descriptions, built from made-up trials."""

import pytest
from made_up import with_addresses
from support import TINY, tiny

from sortsweep.config.loading import load_space
from sortsweep.config.objective import Objective
from sortsweep.reports import plotting, schedule_plots, search_plots
from sortsweep.search.analysis import importances, values_by_key
from sortsweep.search.trial import Job, Proposal, Trial
from sortsweep.store.windows import WindowResult
from sortsweep.tracking import descriptions
from sortsweep.tracking.view import RunView, job_view

ACCURACY = Objective("accuracy")


def make_trial(number, params, accuracy, state="complete", keys="abc", recipe=None):
    """A trial with one window of 8 steps for each of `keys`."""
    metrics = {"accuracy": accuracy, "flops": 1}
    windows = [
        WindowResult(position, key, {"lambda": 1}, 1, 1, 8 * position, metrics, metrics, 0, 0, False)
        for position, key in enumerate(keys, start=1)
    ]
    return Trial([Job(number, Proposal(recipe or tiny(), params), state, windows=windows)])


def test_the_key_that_gets_trials_pruned_is_important():
    space = load_space(TINY, {"model.norm": {"values": ["pre", "post"]}, "training.lr": {"min": 0.1, "max": 1}})
    trials = []
    for number in range(24):
        norm = "post" if number % 2 else "pre"
        state = "pruned" if norm == "post" else "complete"
        params = {"model.norm": norm, "training.lr": 0.1 + number / 30}
        unrelated_accuracy = 7 * number % 10 / 10
        trials.append(make_trial(number, params, unrelated_accuracy, state))
    assert importances(space, trials) == pytest.approx({"model.norm": 0.85, "training.lr": 0}, abs=0.03)
    assert importances(space, trials[:9]) == {}


def test_the_tree_has_a_shared_window_once():
    trials = [make_trial(0, {}, 0.5, keys="abc"), make_trial(1, {}, 0.6, keys="ade")]
    rows = schedule_plots.tree(trials, ACCURACY).rows
    assert list(rows[0]) == ["window", "parent", "step", "lambda", "accuracy", "trials"]
    assert [(row["window"], row["parent"], row["trials"]) for row in rows if row["step"] < 24] == [
        ("a", None, [0, 1]),
        ("b", "a", [0]),
        ("d", "a", [1]),
    ]


def test_the_plotted_learning_rate_is_the_one_that_training_used():
    recipe = tiny({"training.lr_schedule": "single", "training.decay": "linear"})
    rows = schedule_plots.schedules([make_trial(0, {}, 0.5, recipe=recipe)], ACCURACY).rows
    assert list(rows[0]) == ["trial", "step", "lambda", "rate"]
    assert [row["rate"] for row in rows] == pytest.approx([0.01 * (1 - step / 24) for step in range(24)])


def test_a_users_text_is_not_read_as_markup():
    text = r"$\nosuch$ <b>[x](y)|"
    key = "model.args.kind"
    space = load_space(TINY, {"model": {"factory": "a.py:f", "source": "x", "args": {"kind": {"values": [text, "b"]}}}})
    values = values_by_key(space, [make_trial(0, {key: text}, 0.5)])[key]
    plot = search_plots.score_against_key(key, space.ranges[key], values, ACCURACY)
    assert plotting.render(plot.figure).startswith(b"\x89PNG")
    description = descriptions.run_description(RunView("0", "a", "failed", reason=text), False)
    assert not set(description) & set("<>[]|$\\")


def test_a_description_has_room_for_any_number_of_windows():
    trial = make_trial(0, {}, 0.5, keys=map(str, range(1000)))
    description = descriptions.run_description(job_view(trial, trial.first_job, objective=ACCURACY), True)
    with_links = with_addresses(description)
    assert len(with_links) < 4800
    assert "| 1000&emsp;|" in with_links
