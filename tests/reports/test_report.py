"""What a report says, from made-up trials."""

import pytest
from support import TINY, tiny

from sortsweep.config.loading import load_space
from sortsweep.reports import plotting, schedule_plots
from sortsweep.reports import search_plots as plots
from sortsweep.search.analysis import importances
from sortsweep.search.trial import Job, Proposal, Trial
from sortsweep.store.windows import WindowResult
from sortsweep.tracking import descriptions
from sortsweep.tracking.view import RunView, job_view


def trial(number, params, accuracy, state="complete", keys="abc", recipe=None):
    metrics = {"accuracy": accuracy, "flops": 1}
    windows = [WindowResult(k, key, 1, 1, 1, 8 * k, metrics, metrics, 0, 0, False) for k, key in enumerate(keys, 1)]
    return Trial([Job(number, Proposal(recipe or tiny(), params), state, windows=windows)])


def test_the_key_that_gets_trials_pruned_is_important():
    space = load_space(TINY, {"model.norm": {"values": ["pre", "post"]}, "training.lr": {"min": 0.1, "max": 1}})
    trials = [
        trial(
            k,
            {"model.norm": ["pre", "post"][k % 2], "training.lr": 0.1 + k / 30},
            7 * k % 10 / 10,
            ["complete", "pruned"][k % 2],
        )
        for k in range(24)
    ]
    assert importances(space, trials) == pytest.approx({"model.norm": 0.85, "training.lr": 0}, abs=0.03)
    assert importances(space, trials[:9]) == {}


def test_the_tree_has_a_shared_window_once():
    rows = schedule_plots.tree([trial(0, {}, 0.5, keys="abc"), trial(1, {}, 0.6, keys="ade")]).rows
    assert [(row["window"], row["parent"], row["trials"]) for row in rows if row["step"] < 24] == [
        ("a", None, [0, 1]),
        ("b", "a", [0]),
        ("d", "a", [1]),
    ]


def test_a_leaders_rate_is_the_one_that_was_used():
    rows = schedule_plots.schedules(
        [trial(0, {}, 0.5, recipe=tiny({"training.lr_schedule": "single", "training.decay": "linear"}))]
    ).rows
    assert [row["rate"] for row in rows] == pytest.approx([0.01 * (1 - step / 24) for step in range(24)])


def test_a_users_words_stay_words():
    odd = r"$\nosuch$ <b>[x](y)|"
    space = load_space(TINY, {"model": {"factory": "a.py:f", "source": "x", "args": {"kind": {"values": [odd, "b"]}}}})
    plot = plots.score_against_key(
        "model.args.kind", space.ranges["model.args.kind"], [trial(0, {"model.args.kind": odd}, 0.5)]
    )
    assert plotting.render(plot.figure).startswith(b"\x89PNG")
    assert not set(descriptions.run_description(RunView("0", "a", "failed", reason=odd), False)) & set("<>[]|$\\")


def test_a_description_has_room_for_any_number_of_windows():
    long = trial(0, {}, 0.5, keys=map(str, range(1000)))
    text = descriptions.run_description(job_view(long, long.first_job), True).replace(
        "<<0>>", "#/experiments/123456789012345678/runs/" + "f" * 32
    )
    assert len(text) < 4800 and "| 1000&emsp;|" in text
