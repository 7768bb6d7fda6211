"""Racing and confirming, with a real study and made-up scores."""

import random
import statistics
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TINY, tiny, window

from sortsweep.config.loading import load_space
from sortsweep.config.schema import Sweep
from sortsweep.search import ranking
from sortsweep.search.answer import add_confirmation
from sortsweep.search.proposers import SearchProposer
from sortsweep.search.study import Study, read_trials
from sortsweep.search.trial import Job, Proposal, Trial


def race(folder, table, seeds=3, **sweep):
    """`table[k][seed]` is the accuracy of k + 1 layers; None diverges. Every job is a launch of its own."""
    sweep |= {"seeds": seeds, "sampler": "grid"}
    space = load_space(TINY, {"model.layers": {"min": 1, "max": len(table)}, "sweep": sweep})
    while True:
        with Study.create(folder, "race", space.sweep.objectives) as study:
            proposal = SearchProposer(space, study).propose()
            if proposal is None:
                return ranking.rank_trials(read_trials(folder), space.sweep.objectives)
            job = study.add(proposal, space.ranges)
            layers = proposal.recipe.model.layers
            accuracy = table[layers - 1][proposal.recipe.seed]
            if accuracy is None:
                study.finish(job, "failed", diverged=True)
            else:
                study.add_window(job, window(accuracy, flops=layers))
                study.finish(job, "complete")


def test_a_lucky_trial_is_overtaken_and_a_hopeless_one_keeps_one_seed(tmp_path):
    ranked = race(tmp_path, [[0.94, 0.5, None], [0.8, 0.81, 0.82], [0.79, 0.8, 0.8], [0.1, 0.1, 0.1]])
    assert [trial.recipe.model.layers for trial in ranked] == [2, 3, 1, 4]
    assert (ranked[0].metrics["accuracy"], len(ranked[-1].jobs)) == (pytest.approx(0.81), 1)
    assert sorted(trial.number for trial in ranked) == [0, 1, 2, 3]


def test_a_trial_that_trails_on_a_lucky_first_seed_still_gets_its_chance(tmp_path):
    ranked = race(tmp_path, [[0.99, 0.8, 0.8, 0.8, 0.8], [0.85] * 5], seeds=5)
    assert [trial.recipe.model.layers for trial in ranked] == [2, 1]


def test_a_diverged_seed_counts_as_chance(tmp_path):
    [trial] = race(tmp_path, [[0.95, None]], seeds=2)
    assert [seed["metrics"]["accuracy"] for seed in trial.summary()["seeds"]] == [0.95, 0.25]
    assert (trial.metrics["accuracy"], trial.metrics["flops"]) == (0.6, 1)


def test_the_whole_front_is_raced(tmp_path):
    ranked = race(tmp_path, [[0.5] * 3, [0.9] * 3, [0.6] * 3], objective=["accuracy", "flops"])
    assert {trial.recipe.model.layers: len(trial.jobs) for trial in ranked} == {1: 3, 2: 3, 3: 1}


@settings(max_examples=4)
@given(st.integers())
def test_the_winner_always_has_every_seed(tmp_path_factory, seed):
    rng = random.Random(seed)
    ranked = race(tmp_path_factory.mktemp("race"), [[rng.random() for _ in range(3)] for _ in range(4)])
    assert len(ranked[0].jobs) == 3
    assert all([job.recipe.seed for job in trial.jobs] == list(range(len(trial.jobs))) for trial in ranked)


def trial_with(number, *accuracies, flops=1):
    """A complete trial with one seed for each accuracy."""
    return Trial([Job(number, Proposal(tiny()), "complete", windows=[window(score, flops)]) for score in accuracies])


def order_of(trials):
    return [trial.number for trial in ranking.rank_trials(trials, ["accuracy"])]


def test_a_trial_is_not_ranked_down_for_hard_seeds_that_another_never_had():
    assert order_of([trial_with(0, 0.85), trial_with(1, 0.9, 0.5, 0.5), trial_with(2, 0.8, 0.4, 0.4)]) == [1, 0, 2]


@given(st.lists(st.lists(st.floats(0, 1), min_size=1, max_size=3), max_size=8))
def test_each_trial_is_as_good_as_the_next_on_the_seeds_that_both_have(table):
    order = order_of([trial_with(number, *accuracies) for number, accuracies in enumerate(table)])
    assert sorted(order) == list(range(len(table)))
    for number, next_number in pairwise(order):
        seeds = min(len(table[number]), len(table[next_number]))
        assert statistics.fmean(table[number][:seeds]) >= statistics.fmean(table[next_number][:seeds])


def confirmed(*later, recorded=True):
    """Trial 0 was lucky and was dropped after one fresh seed. Trial 1 holds, and trial 2 was not retrained."""
    scores = [(0.95, 1), (0.93, 2), (0.9, 3), *((accuracy, 3) for accuracy in later)]
    trials = [trial_with(number, accuracy, flops=flops) for number, (accuracy, flops) in enumerate(scores)]
    retrained = [
        Job(0, Proposal(tiny(), label=f"trial {number}, seed {seed}"), "complete", windows=[window(score, number + 1)])
        for number, score in enumerate([0.45, 0.85])
        for seed in (1, 2)
    ]
    candidates = [{"label": "trial 1", "seeds": [1, 2]}, {"label": "trial 0", "seeds": [1]}]
    confirmation = {"trials": [1, 0], "candidates": candidates, "uses_curriculum": True, "control_trial": 1}
    if recorded:
        confirmation["chosen_among"] = [0, 1, 2]
    add_confirmation(trials, confirmation, retrained)
    return trials, [trial.number for trial in ranking.newer_than_confirmation(trials, confirmation, Sweep())]


def test_choices_use_the_confirmed_mean():
    trials, newer = confirmed()
    assert (order_of(trials), newer) == ([1, 0, 2], [])
    assert [len(trial.fresh) for trial in trials] == [1, 2, 0]
    assert ranking.best_trial(trials, ["accuracy"], min_accuracy=0.8).number == 1
    assert ranking.best_trial(trials, ["accuracy"], min_accuracy=0.88).number == 2
    assert ranking.best_trial(trials, ["accuracy"], max_flops=2).number == 1


@pytest.mark.parametrize(
    ("later", "recorded", "winner"), [(0.94, True, 3), (0.88, True, 1), (0.5, True, 1), (0.94, False, 3)]
)
def test_a_newer_trial_wins_only_if_it_beats_the_confirmed_winner_on_the_same_seeds(later, recorded, winner):
    trials, newer = confirmed(later, recorded=recorded)
    assert (order_of(trials)[0], newer) == (winner, [3])
