"""The trials of `sweep.sampler: auto`, with a real study and made-up scores."""

import math
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import DIGITS, NOISE, dial_file, finished_job

from sortsweep.config.loading import load_space
from sortsweep.config.ranges import Choice, Interval
from sortsweep.errors import BadInput
from sortsweep.search.positions import nearest_value, position_of, value_at
from sortsweep.search.proposers import SearchProposer
from sortsweep.search.study import Study

WIDE = {
    "sweep.sampler": "auto",
    "training.lr": {"min": 1e-5, "max": 1e-1, "log": True},
    "curriculum.windows": {"min": 2, "max": 8},
    "curriculum.last_share": {"min": 0.1, "max": 0.9},
    "curriculum.start": {"min": 1, "max": 5},
}


def search(folder, overrides, trials, loss_of=lambda recipe: 1.0, dials=DIGITS, finish=True):
    """Run or extend a sweep, and return the proposal of each trial."""
    space = load_space(dial_file(dials), WIDE | overrides | {"sweep.trials": trials})
    with Study.create(folder, "search", space.sweep.objectives) as study:
        proposer = SearchProposer(space, study)
        for proposal in iter(proposer.propose, None):
            job = study.add(proposal, space.ranges)
            if finish:
                for window in finished_job(job.number, job.recipe, loss_of(job.recipe)).windows:
                    study.add_window(job, window)
                study.finish(job, "complete")
                proposer.tell(job)
        return [trial.proposal for trial in study.trials.values()]


def rate_loss(best_rate):
    return lambda recipe: 1 + abs(math.log(recipe.training.lr / best_rate))


def test_the_first_trial_is_a_plain_schedule_at_the_largest_budget(tmp_path):
    ranges = {
        "curriculum.total_steps": {"values": [300, 900, 600]},
        "training.lr_schedule": {"values": ["restart", "hold"]},
    }
    [first] = search(tmp_path, ranges, 1)
    assert first.params == {
        "curriculum.last_share": 0.5,
        "curriculum.start": 2,
        "curriculum.total_steps": 900,
        "curriculum.windows": 4,
        "training.lr": 1e-3,
        "training.lr_schedule": "hold",
    }


@pytest.mark.parametrize("best_rate", [4e-5, 2e-4, 1e-3, 4e-3, 3e-2])
def test_six_trials_find_the_rate_within_a_factor_of_three_in_four_decades(tmp_path, best_rate):
    proposals = search(tmp_path, {}, 6, rate_loss(best_rate))
    assert min(abs(math.log(proposal.recipe.training.lr / best_rate)) for proposal in proposals) < math.log(3)


def test_less_of_a_curriculum_starts_harder_whichever_way_the_dial_runs(tmp_path):
    rising = search(tmp_path / "rising", {}, 5)
    falling_start = {"curriculum.start": {"min": 0.01, "max": 1, "log": True}}
    falling = search(tmp_path / "falling", falling_start, 5, dials=NOISE)
    assert [proposal.params["curriculum.start"] for proposal in rising[3:]] == [4, 1]
    assert [proposal.params["curriculum.start"] for proposal in falling[3:]] == [0.0316, 0.631]
    assert [proposal.params["curriculum.last_share"] for proposal in rising[3:]] == [0.78, 0.22]


def test_the_plan_and_the_first_point_near_the_best_are_the_same_across_restarts(tmp_path):
    whole = search(tmp_path / "whole", {}, 10, rate_loss(1e-2))
    for trials in (2, 4, 7, 10):
        resumed = search(tmp_path / "resumed", {}, trials, rate_loss(1e-2))
    assert len(resumed) == 10
    assert resumed[:7] == whole[:7]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("best_rate", [1e-5, 1e-2])
def test_every_other_trial_after_the_plan_is_near_the_best_with_its_model_and_budget(tmp_path, seed, best_rate):
    def loss_of(recipe):
        size_loss = recipe.model.args["width"] / 100 + 100 / recipe.curriculum.total_steps
        return rate_loss(best_rate)(recipe) + size_loss + recipe.curriculum.last_share

    # The ranges of the model and the budget are so fine that any move would change their values.
    fixed_keys = {"model.args.width": {"min": 8, "max": 800}, "curriculum.total_steps": {"min": 300, "max": 9000}}
    ranges = load_space(dial_file(DIGITS), WIDE | fixed_keys).ranges
    proposals = search(tmp_path, fixed_keys | {"sweep.seed": seed}, 20, loss_of)
    planned = 9

    moves = []
    for number in range(planned, len(proposals), 2):
        best = min(proposals[:number], key=lambda proposal: loss_of(proposal.recipe)).params
        near = proposals[number].params
        assert near not in [proposal.params for proposal in proposals[:number]]
        assert all(near[key] in range_ for key, range_ in ranges.items())
        assert [near[key] for key in fixed_keys] == [best[key] for key in fixed_keys]
        for key in ranges.keys() - fixed_keys.keys():
            moves.append(abs(position_of(ranges[key], near[key]) - position_of(ranges[key], best[key])))
    # Two random points are a third of a range apart on average.
    assert 0 < statistics.mean(moves) < 0.2


def test_the_former_sampler_branch_is_refused_with_its_upgrade_step():
    with pytest.raises(BadInput, match=r"sweep\.sampler.*`branch` is gone\. Write `auto`"):
        load_space(dial_file(DIGITS, sweep={"sampler": "branch"}))


def test_trials_that_run_at_once_get_different_rates(tmp_path):
    proposals = search(tmp_path, {}, 3, finish=False)
    assert [proposal.recipe.training.lr for proposal in proposals] == [1e-3, 1e-2, 1e-4]


def test_the_plan_keeps_a_start_points_rate_and_tries_the_models_size_each_way(tmp_path):
    start = {"training.lr": 0.02, "curriculum.windows": 3, "curriculum.last_share": 0.4, "curriculum.start": 1}
    overrides = {"model.args.width": {"values": [8, 16, 32]}, "sweep.start_from": [start | {"model.args.width": 16}]}
    proposals = search(tmp_path, overrides, 5)
    assert {proposal.recipe.training.lr for proposal in proposals} == {0.02}
    assert [proposal.recipe.model.args["width"] for proposal in proposals] == [16, 16, 16, 32, 8]


def test_the_plan_ends_with_the_best_point_at_the_smallest_budget(tmp_path):
    budgets = {"curriculum.total_steps": {"values": [300, 900, 600]}}
    proposals = search(tmp_path, budgets, 7, lambda recipe: rate_loss(1e-2)(recipe) + recipe.curriculum.last_share)
    assert proposals[6].params == proposals[4].params | {"curriculum.total_steps": 300}


ordered_ranges = st.one_of(
    st.builds(lambda values: Choice(tuple(values)), st.lists(st.integers(-9, 9), min_size=1, unique=True)),
    st.builds(lambda low, span: Interval(low, low + span, 1, log=True), st.integers(1, 9), st.integers(0, 99)),
    st.builds(lambda span: Interval(0.1, 0.1 + span, 0.1, log=False), st.floats(0, 3)),
    st.builds(lambda low, log: Interval(low, low * 1.0001, None, log), st.floats(1e-6, 9), st.booleans()),
    st.builds(lambda low, log: Interval(low, low * 500, None, log), st.floats(1e-6, 9), st.booleans()),
)


@given(ordered_ranges, st.floats(-1, 2))
def test_a_position_always_gives_a_value_of_the_range(range_, position):
    value = value_at(range_, position)
    assert value in range_
    assert 0 <= position_of(range_, value) <= 1
    assert nearest_value(range_, value) == value
    assert value_at(range_, 0) <= value <= value_at(range_, 1)
