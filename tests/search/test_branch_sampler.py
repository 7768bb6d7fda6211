"""Branches, with a real study and made-up scores."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import TINY, tiny, window

from sortsweep.config import checks, schedule
from sortsweep.config.identity import training_identity
from sortsweep.config.loading import load_space
from sortsweep.config.schema import Sweep
from sortsweep.search.proposers import SearchProposer
from sortsweep.search.pruning import should_prune
from sortsweep.search.study import Study, read_trials
from sortsweep.search.trial import Job, Proposal, Trial


@given(
    st.fixed_dictionaries({name: st.floats(range_.low, range_.high) for name, range_ in MOVES.items()}),
    st.lists(st.sampled_from([5, 1, 0.3, 0.01, 1e-4]), min_size=1, max_size=6),
    st.sampled_from(["restart", "single", "hold"]),
    st.integers(0, 20),
)
def test_a_branch_keeps_its_parents_first_windows_target_and_budget(moves, lambdas, rates, spare):
    changes = {
        "curriculum.lambdas": [*sorted(lambdas, reverse=True), 1e-4],
        "training.lr_schedule": rates,
        "training.lr_coupling": 0.5,
    }
    parent = tiny(changes)
    budget = 2 * len(lambdas) + 2
    child = fork(parent, moves, budget, budget + spare)
    kept = kept_windows(parent, moves)
    assert schedule.resolve(child)[:kept] == schedule.resolve(parent)[:kept]
    assert (child.curriculum.lambdas[-1], checks.conflicts(child)) == (1e-4, [])
    assert budget <= sum(child.curriculum.iterations) <= budget + spare


@pytest.mark.parametrize(("iterations", "window_counts"), [([4, 1, 1], range(9)), ([4, 4, 4], [2, 3])])
def test_a_branch_adds_no_window_for_which_the_budget_or_the_space_has_no_room(iterations, window_counts):
    parent = tiny({"curriculum.iterations": iterations, "training.lr_schedule": "single"})
    moves = {"fork": 1, "stride": 0.5, "length": 1, "rate": 1.5, "budget": 1}
    child = fork(parent, moves, sum(iterations), sum(iterations), window_counts)
    assert child.curriculum.iterations == iterations
    assert child.curriculum.lrs == [0.01, 0.01, 0.015]


def test_a_branch_names_the_ranges_that_it_leaves():
    ranges = {
        "curriculum": {"windows": {"min": 2, "max": 3}, "curve": {"min": 1, "max": 2}, "total_iterations": 9},
        "curriculum.last_share": {"min": 0.2, "max": 0.5},
        "training.lr": {"min": 0.001, "max": 0.01},
        "training.lr_coupling": 0.5,
    }
    space = load_space(TINY, ranges)

    def ranges_left_by(iterations, lrs):
        curriculum = {"lambdas": [1, 1e-4], "iterations": iterations, "lrs": lrs}
        recipe = tiny({"curriculum": curriculum, "training.lr_coupling": 0.5})
        return set(ranges_left(space, Trial([Job(1, Proposal(recipe, branch={"trial": 0, "windows": 1}))])))

    assert ranges_left_by([5, 4], [0.01, 0.0001]) == {"curriculum.curve"}
    assert ranges_left_by([4, 5], [0.01, 0.0002]) == {"curriculum.curve", "curriculum.last_share", "training.lr"}


@pytest.mark.parametrize(("scores", "is_pruned"), [([0.1], False), ([0.1, 0.2], False), ([0.1, 0.15], True)])
def test_a_branch_of_a_slow_starter_is_pruned_only_once_it_falls_behind_its_parent(scores, is_pruned):
    def job(number, accuracies, **proposal):
        windows = [replace(window(accuracy), steps=8 * place) for place, accuracy in enumerate(accuracies, start=1)]
        return Job(number, Proposal(tiny(), **proposal), "complete", windows=windows)

    trials = {number: Trial([job(number, [0.5, 0.55, 0.6])]) for number in (1, 2, 3)}
    trials[0] = Trial([job(0, [0.1, 0.2, 0.8])])
    branch = job(4, scores, branch={"trial": 0, "windows": 1})
    assert should_prune(branch, trials, Sweep(pruning="median")) == is_pruned


def sweep(folder, overrides, accuracy):
    """Every trial is a launch of its own."""
    space = load_space(TINY, {"sweep": {"sampler": "branch", "trials": 12}} | overrides)
    while True:
        with Study.create(folder, "tree", space.sweep.objectives) as study:
            proposal = SearchProposer(space, study).propose()
            if proposal is None:
                return read_trials(folder)
            job = study.add(proposal, space.ranges)
            study.add_window(job, window(accuracy(job)))
            study.finish(job, "complete")


def test_branches_leave_the_best_trial_and_every_third_trial_is_a_point(tmp_path):
    trials = sweep(tmp_path, {"training.lr": {"min": 1e-3, "max": 0.1}}, lambda job: 0.9 if job.number == 3 else 0.5)
    parents = [trial.proposal.branch and trial.proposal.branch["trial"] for trial in trials]
    assert parents == [None, 0, 0, None, 3, 3, None, 3, 3, None, 3, 3]
    assert len({training_identity(trial.recipe) for trial in trials}) == 12
    assert trials[4].proposal.params == {
        f"curriculum.{key}": getattr(trials[4].recipe.curriculum, key) for key in ("lambdas", "iterations", "lrs")
    }


def test_a_finite_space_goes_on_in_branches_unless_it_has_one_window(tmp_path_factory):
    widths = {"model.width": {"values": [4, 8]}}
    assert len(sweep(tmp_path_factory.mktemp("many"), widths, lambda job: 0.5)) == 12
    assert len(sweep(tmp_path_factory.mktemp("one"), widths | {"curriculum.lambdas": [1e-4]}, lambda job: 0.5)) == 2
