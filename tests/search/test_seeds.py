"""Racing and confirming, with a real study and made-up scores."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TINY, tiny, window

from sortsweep.config.loading import load_space
from sortsweep.config.schema import Sweep
from sortsweep.search import ranking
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


def confirmed(*later, recorded=True):
    """Trial 0 was lucky, trial 1 holds, and trial 2 was not retrained."""
    scores = [(0.95, 1), (0.93, 2), (0.9, 3), *((accuracy, 3) for accuracy in later)]
    trials = [Trial([Job(k, Proposal(tiny()), "complete", windows=[window(*pair)])]) for k, pair in enumerate(scores)]
    retrained = [
        Job(k, Proposal(tiny(), label=f"trial {k}, seed 1"), "complete", windows=[window(accuracy, k + 1)])
        for k, accuracy in enumerate([0.45, 0.85])
    ]
    confirmation = {"trials": [1, 0], "seeds": [1]} | ({"chosen_among": [0, 1, 2]} if recorded else {})
    found = ranking.with_fresh_seeds(trials, confirmation, retrained, Sweep())
    return found, [trial.number for trial in ranking.newer_than_confirmation(found, confirmation, Sweep())]


def test_choices_use_the_confirmed_mean():
    trials, newer = confirmed()
    assert (ranking.best_trial(trials, ["accuracy"]).number, newer) == (1, [])
    assert ranking.best_trial(trials, ["accuracy"], min_accuracy=0.8).number == 1
    assert ranking.best_trial(trials, ["accuracy"], min_accuracy=0.88).number == 2
    assert ranking.best_trial(trials, ["accuracy"], max_flops=2).number == 1


@pytest.mark.parametrize(
    ("later", "recorded", "winner", "newer"), [(0.88, True, 3, [3]), (0.5, True, 1, [3]), (0.94, False, 3, [3])]
)
def test_a_confirmation_is_not_believed_over_newer_trials(later, recorded, winner, newer):
    trials, found = confirmed(later, recorded=recorded)
    assert (ranking.best_trial(trials, ["accuracy"]).number, found) == (winner, newer)
