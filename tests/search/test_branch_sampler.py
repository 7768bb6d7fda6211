"""Branches, with a real study and made-up scores."""

from hypothesis import given
from hypothesis import strategies as st
from support import TINY, tiny, window

from sortsweep.config import checks, schedule
from sortsweep.config.identity import training_identity
from sortsweep.config.loading import load_space
from sortsweep.search.proposers import SearchProposer
from sortsweep.search.samplers.branch import MOVES, fork, kept_windows
from sortsweep.search.study import Study, read_trials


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
