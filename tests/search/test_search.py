"""Proposing and ranking trials, with a real study and made-up scores."""

import math
import statistics
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import TINY, tiny

import sortsweep
from sortsweep.config import schedule
from sortsweep.config.loading import load_space
from sortsweep.errors import BadInput
from sortsweep.search import baselines, pruning, ranking
from sortsweep.search.analysis import range_edges
from sortsweep.search.intervals import mean_with_interval, paired_difference
from sortsweep.search.proposers import SearchProposer
from sortsweep.search.study import Study
from sortsweep.search.trial import Job, Proposal, Trial
from sortsweep.sorting.baselines import paper_schedule
from sortsweep.store.windows import WindowResult


def window(**metrics):
    return WindowResult(1, "", {"lambda": 1}, 1, 1, 1, {"accuracy": 0.5, "flops": 1} | metrics, {}, 0, 0, False)


def search(folder, overrides, trials, score=lambda params: 0.5):
    space = load_space(TINY, overrides | {"sweep.trials": trials})
    with Study.create(folder, "search", space.sweep.objectives) as study:
        proposer = SearchProposer(space, study)
        for proposal in iter(proposer.propose, None):
            trial = study.add(proposal, space.ranges)
            study.add_window(trial, window(accuracy=score(proposal.params)))
            study.finish(trial, "complete")
            proposer.tell(trial)
        return [trial.proposal.params for trial in study.trials.values()]


@pytest.mark.parametrize("sampler", ["tpe", "random", "grid"])
def test_a_finite_space_is_covered_once_across_restarts(tmp_path, sampler):
    finite = {"curriculum.lambdas": {"values": [[1, 1e-4], [1e-4]]}, "training.clip": {"values": [None, 1]}}
    finite |= {"training.lr_coupling": {"min": 0.1, "max": 0.3, "step": 0.1}, "sweep.sampler": sampler}
    search(tmp_path, finite, 5)
    points = search(tmp_path, finite, 99)
    assert len(points) == len(set(map(str, points))) == 12


def test_start_points_come_first_and_only_once(tmp_path):
    space = {"training.lr": {"min": 0.1, "max": 1}, "model.layers": {"min": 1, "max": 999}}
    space["sweep.start_from"] = [{"model.layers": 77}]
    search(tmp_path, space, 2)
    points = search(tmp_path, space, 4)
    assert [point["model.layers"] == 77 for point in points] == [True, False, False, False]
    assert len({point["training.lr"] for point in points}) == 4


def test_tpe_learns_from_the_trials_before_a_restart(tmp_path):
    def score(params):
        return -abs(math.log10(params["training.lr"]) + 2)

    space = {"training.lr": {"min": 1e-8, "max": 1, "log": True}}
    for trials in range(10, 26):
        points = search(tmp_path, space, trials, score)
    assert statistics.median(map(score, points[10:])) > -1  # at random, -2


def trial(number, state="complete", **metrics):
    return Trial([Job(number, Proposal(tiny()), state, windows=[window(**metrics)])])


def test_only_complete_trials_win():
    trials = [
        trial(k, state, accuracy=1 - k / 10) for k, state in enumerate(["running", "pruned", "failed", "complete"])
    ]
    assert ranking.best_trial(trials, ["accuracy"]).number == 3


def test_a_missing_precision_limit_is_worst_and_accuracy_breaks_ties():
    limits = [(None, 1.0), (1e-3, 0.99), (5e-6, 0.95), (5e-6, 0.96)]
    trials = [trial(k, precision_limit=limit, accuracy=accuracy) for k, (limit, accuracy) in enumerate(limits)]
    assert [found.number for found in ranking.rank_trials(trials, ["precision_limit"])] == [3, 2, 1, 0]


def test_picking_from_the_front():
    trials = [trial(k, accuracy=a, flops=f) for k, (a, f) in enumerate([(0.9, 9), (0.8, 5), (0.7, 6), (0.5, 1)])]
    objectives = ["flops", "accuracy"]
    assert [found.number for found in ranking.pareto_front(trials, objectives)] == [0, 1, 3]
    assert ranking.best_trial(trials, objectives, max_flops=8).number == 1
    assert ranking.best_trial(trials, objectives, min_accuracy=0.6).number == 1


def test_the_safe_rule_spares_a_slow_starter_that_asha_cuts():
    spent = [0.25, 0.5, 0.75, 1]
    others = [pruning.Curve(spent, [0.5, 0.7, 0.9, 0.98], True)] * 3
    slow, dead = (pruning.Curve(spent[:2], scores, False) for scores in ([0.4, 0.6], [0.1, 0.1]))
    assert [rule(slow, others) for rule in (pruning.asha, pruning.median, pruning.hopeless)] == [True, True, False]
    assert all(rule(dead, others) and not rule(dead, []) for rule in pruning.RULES.values())


def test_intervals_are_students():
    assert mean_with_interval([1, 2, 3, 4, 5])["interval"] == pytest.approx([3 - 1.9632, 3 + 1.9632], abs=1e-4)
    assert mean_with_interval([1])["interval"] is None
    assert not paired_difference([1.1, 5.11, 9.09], [1, 5, 9])["within_noise"]
    assert paired_difference([1.1, 4.9, 9.1], [1, 5, 9])["within_noise"]


def test_differences_that_are_equal_by_chance_keep_an_interval():
    # On each of three seeds, one recipe gets one more of 360 test examples right.
    difference = paired_difference([341 / 360, 346 / 360, 351 / 360], [340 / 360, 345 / 360, 350 / 360])
    half_width = 4.3027 * 5 / 360 * (2 / 3) ** 0.5
    assert difference["interval"] == pytest.approx([1 / 360 - half_width, 1 / 360 + half_width], abs=1e-5)
    assert difference["within_noise"]

    # Scores that do not depend on the seed have no noise, and neither has a recipe beside itself.
    assert not paired_difference([1, 1, 1], [0.5, 0.5, 0.5])["within_noise"]
    assert paired_difference([0.7, 0.9, 0.8], [0.7, 0.9, 0.8])["interval"] == [0, 0]


def test_baselines_of_a_winner_with_one_rate_schedule():
    winner = tiny({"training.lr_schedule": "hold", "training.keep_optimizer": True, "training.decay": "linear"})
    paper = paper_schedule(winner).training
    assert (paper.lr_schedule, paper.keep_optimizer, paper.decay) == ("restart", False, "cosine")
    control = schedule.resolve(baselines.control_of(winner, 1))
    assert [replace(window, dials={"lambda": 1e-4}) for window in schedule.resolve(winner)] == control


@given(st.lists(st.floats(0, 1), min_size=3, max_size=6))
def test_an_accuracys_interval_lies_within_0_and_1(accuracies):
    low, high = mean_with_interval(accuracies, 0, 1)["interval"]
    assert 0 <= low <= statistics.fmean(accuracies) <= high <= 1


def test_hopeless_waits_until_the_leaders_had_a_score():
    leaders = [pruning.Curve([0.5, 1], [0.8, 0.9], True)] * 2
    assert [pruning.hopeless(pruning.Curve([spent], [0.1], False), leaders) for spent in (0.5, 0.6)] == [False, True]


@pytest.mark.parametrize("sampler", ["tpe", "grid"])
@pytest.mark.parametrize(
    ("ranges", "count"),
    [
        ({"model.body": {"values": ["cnn", "transformer"]}, "model.heads": {"values": [1, 2, 4]}}, 4),
        ({"curriculum.windows": {"values": [1, 2]}, "curriculum.start": {"values": [3, 1, 0.3]}}, 4),
    ],
)
def test_points_that_are_the_same_training_are_one_trial(tmp_path, sampler, ranges, count):
    assert len(search(tmp_path, ranges | {"sweep.sampler": sampler}, 6)) == count


def test_a_start_point_that_cannot_be_used_is_an_error(tmp_path):
    sizes = {"model.width": {"values": [6, 8]}, "model.heads": {"values": [2, 4]}}
    file = load_space(TINY, sizes | {"sweep.start_from": [{"model.width": 6}]}).to_dict()
    odd = {"sweep.start_from": [{"model.width": 6, "model.heads": 4}]}
    for command in (sortsweep.check, lambda *arguments: sortsweep.tune(*arguments, runs=tmp_path)):
        with pytest.raises(BadInput, match=r"start_from.0 cannot be built: model.width: 6 is not divisible"):
            command(file, odd)
        with pytest.raises(BadInput, match="6 is outside"):
            command(file, {"model.width": {"values": [8, 16]}})
    assert "is left out" in sortsweep.check(file, {"model.width": 8})["warnings"][0]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("key", "range_", "values", "wider"),
    [
        (
            "training.lr",
            {"min": 1e-3, "max": 0.1, "log": True},
            [0.09, 0.08, 0.01],
            {"min": 1e-3, "max": 1, "log": True},
        ),
        ("model.width", {"values": [8, 16, 32]}, [8, 8, 16], {"values": [4, 8, 16, 32]}),
        ("curriculum.windows", {"min": 2, "max": 9}, [2, 2, 2, 2, 2, 9], {"min": 1, "max": 9}),
        ("curriculum.windows", {"min": 2, "max": 9}, [2, 2, 2, 2, 2, 2], None),  # no other value was tried
        ("training.lr", {"min": 1e-3, "max": 0.1, "log": True}, [0.01, 0.1], None),
        ("model.layers", {"min": 1, "max": 4}, [1, 1, 2], None),  # there is no fewer
    ],
)
def test_leaders_at_the_edge_of_a_range(key, range_, values, wider):
    space = load_space(TINY, {key: range_})
    trials = [trial(k, accuracy=1 - k / 10) for k in range(6)]
    for found, value in zip(trials, values, strict=False):
        found.first_job.proposal = Proposal(tiny(), {key: value})
    assert [edge["wider"] for edge in range_edges(space, trials)] == ([wider] if wider else [])
