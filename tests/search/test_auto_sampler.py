"""The trials of `sweep.sampler: auto`, with a real study and made-up scores."""

import math
import statistics
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import DIGITS, NOISE, dial_file, finished_job

from sortsweep.config import schedule
from sortsweep.config.loading import load_space
from sortsweep.config.ranges import Choice, Interval
from sortsweep.errors import BadInput
from sortsweep.search.positions import nearest_value, position_of, value_at
from sortsweep.search.proposers import SearchProposer
from sortsweep.search.study import Study
from sortsweep.search.sweep_folder import LostSpace, SweepFolder

WIDE = {
    "sweep.sampler": "auto",
    "training.lr": {"min": 1e-5, "max": 1e-1, "log": True},
    "curriculum.windows": {"min": 2, "max": 8},
    "curriculum.last_share": {"min": 0.1, "max": 0.9},
    "curriculum.start": {"min": 1, "max": 5},
}


def complete(study, proposer, job, loss):
    for window in finished_job(job.number, job.recipe, loss).windows:
        study.add_window(job, window)
    study.finish(job, "complete")
    proposer.tell(job)


def search(folder, overrides, trials, loss_of=lambda recipe: 1.0, dials=DIGITS, finish=True, stop_after=None):
    """Run or extend a sweep, and return the proposal of each trial."""
    space = load_space(dial_file(dials), WIDE | overrides | {"sweep.trials": trials})
    with Study.create(folder, "search", space.sweep.objectives) as study:
        proposer = SearchProposer(space, study)
        for proposal in islice(iter(proposer.propose, None), stop_after):
            job = study.add(proposal, proposer.ranges)
            if finish:
                complete(study, proposer, job, loss_of(job.recipe))
        return [trial.proposal for trial in study.trials.values()]


def first_points(folder, overrides, count, *arguments, **options):
    """The first trials of a sweep that is long enough to have no control among them."""
    return search(folder, overrides, 16, *arguments, stop_after=count, **options)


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
    proposals = first_points(tmp_path, {}, 6, rate_loss(best_rate))
    assert min(abs(math.log(proposal.recipe.training.lr / best_rate)) for proposal in proposals) < math.log(3)


def test_less_of_a_curriculum_starts_harder_whichever_way_the_dial_runs(tmp_path):
    rising = first_points(tmp_path / "rising", {}, 5)
    falling_start = {"curriculum.start": {"min": 0.01, "max": 1, "log": True}}
    falling = first_points(tmp_path / "falling", falling_start, 5, dials=NOISE)
    assert [proposal.params["curriculum.start"] for proposal in rising[3:]] == [4, 1]
    assert [proposal.params["curriculum.start"] for proposal in falling[3:]] == [0.0316, 0.631]
    assert [proposal.params["curriculum.last_share"] for proposal in rising[3:]] == [0.78, 0.22]


def test_the_plan_and_the_first_point_near_the_best_are_the_same_across_restarts(tmp_path):
    whole = search(tmp_path / "whole", {}, 16, rate_loss(1e-2))
    for count in (2, 2, 3, 9):
        resumed = first_points(tmp_path / "resumed", {}, count, rate_loss(1e-2))
    assert len(resumed) == 16
    assert resumed[:7] == whole[:7]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("best_rate", [1e-5, 1e-2])
def test_every_other_trial_after_the_plan_is_near_the_best_with_its_model_and_budget(tmp_path, seed, best_rate):
    def loss_of(recipe):
        if not schedule.uses_curriculum(recipe):
            return 99
        size_loss = recipe.model.args["width"] / 100 + 100 / recipe.curriculum.total_steps
        return rate_loss(best_rate)(recipe) + size_loss + recipe.curriculum.last_share

    # The ranges of the model and the budget are so fine that any move would change their values.
    fixed_keys = {"model.args.width": {"min": 8, "max": 800}, "curriculum.total_steps": {"min": 300, "max": 9000}}
    ranges = load_space(dial_file(DIGITS), WIDE | fixed_keys).ranges
    proposals = search(tmp_path, fixed_keys | {"sweep.seed": seed}, 24, loss_of)
    proposals = [proposal for proposal in proposals if proposal.held_at is None]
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
    proposals = first_points(tmp_path, {}, 3, finish=False)
    assert [proposal.recipe.training.lr for proposal in proposals] == [1e-3, 1e-2, 1e-4]


def test_the_plan_keeps_a_start_points_rate_and_tries_the_models_size_each_way(tmp_path):
    start = {"training.lr": 0.02, "curriculum.windows": 3, "curriculum.last_share": 0.4, "curriculum.start": 1}
    overrides = {"model.args.width": {"values": [8, 16, 32]}, "sweep.start_from": [start | {"model.args.width": 16}]}
    proposals = first_points(tmp_path, overrides, 5)
    assert {proposal.recipe.training.lr for proposal in proposals} == {0.02}
    assert [proposal.recipe.model.args["width"] for proposal in proposals] == [16, 16, 16, 32, 8]


def test_the_plan_ends_with_the_best_point_at_the_smallest_budget(tmp_path):
    budgets = {"curriculum.total_steps": {"values": [300, 900, 600]}}
    proposals = first_points(
        tmp_path, budgets, 7, lambda recipe: rate_loss(1e-2)(recipe) + recipe.curriculum.last_share
    )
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


@pytest.mark.parametrize(("trials", "controls"), [(2, 0), (3, 1), (8, 2), (14, 3), (20, 5), (40, 10)])
def test_a_quarter_of_the_trials_are_controls(tmp_path, trials, controls):
    proposals = search(tmp_path, {}, trials, rate_loss(1e-2))
    constant = [proposal for proposal in proposals if not schedule.uses_curriculum(proposal.recipe)]
    assert (len(proposals), len(constant)) == (trials, controls)
    assert [schedule.resolve(control.recipe)[0].dials["digits"] for control in constant[:3]] == [6, 1, 4][:controls]
    assert all(schedule.total_steps(control.recipe) == 300 for control in constant)


def test_later_controls_search_the_rate_of_the_best_constant(tmp_path):
    def loss_of(recipe):
        is_easy = all(window.dials["digits"] == 1 for window in schedule.resolve(recipe))
        return rate_loss(1e-2)(recipe) - 0.5 * is_easy

    controls = [proposal for proposal in search(tmp_path, {}, 24, loss_of) if proposal.held_at is not None]
    assert [control.held_at for control in controls] == [1, 0, 0.5, 0, 0, 0]
    assert len({control.recipe.training.lr for control in controls if control.held_at == 0}) == 4


def test_a_small_space_keeps_all_its_points_beside_the_controls(tmp_path):
    fixed = {"curriculum.windows": 2, "curriculum.last_share": 0.5, "curriculum.start": 1}
    rates = [1e-4, 1e-3, 1e-2, 3e-2, 1e-1, 3e-1]
    proposals = search(tmp_path, fixed | {"training.lr": {"values": rates}}, 20)
    assert sorted(proposal.recipe.training.lr for proposal in proposals if proposal.held_at is None) == rates
    assert len(proposals) == 8


@pytest.mark.parametrize(("widen", "leaves_the_range"), [(["training.lr"], True), ([], False)])
def test_a_range_is_widened_only_where_the_space_allows_it(tmp_path, widen, leaves_the_range):
    overrides = {"sweep.widen": widen, "training.lr": {"min": 1e-4, "max": 3e-2, "log": True}}
    search(tmp_path, overrides, 9, rate_loss(0.5))
    highest = max(proposal.recipe.training.lr for proposal in search(tmp_path, overrides, 20, rate_loss(0.5)))
    assert highest > 0.25 if leaves_the_range else highest <= 3e-2


def test_a_lost_space_is_written_again_though_trials_have_left_its_ranges(tmp_path):
    overrides = {"sweep.widen": ["training.lr"], "training.lr": {"min": 1e-4, "max": 3e-2, "log": True}}
    assert max(proposal.recipe.training.lr for proposal in search(tmp_path, overrides, 20, rate_loss(0.5))) > 3e-2
    folder = SweepFolder(tmp_path)
    with pytest.raises(LostSpace):
        folder.adopt(load_space(dial_file(DIGITS), WIDE | overrides | {"sweep.widen": []}))
    space = load_space(dial_file(DIGITS), WIDE | overrides)
    assert folder.adopt(space) == []
    assert folder.space.ranges == space.ranges


def test_automatic_ranges_may_widen_and_fix_the_warmup():
    space = load_space(dial_file(DIGITS, curriculum={"total_steps": 400}, sweep={"ranges": "auto"}))
    assert sorted(space.sweep.widen) == sorted(space.ranges)
    assert {schedule.resolve(recipe)[0].piece.warmup for recipe in space.sample(20)} == {20}
    written = load_space(dial_file(DIGITS, training={"lr": {"min": 0.1, "max": 1}}, sweep={"ranges": "auto"}))
    assert "training.lr" not in written.sweep.widen


def test_a_new_best_trial_does_not_bring_back_the_step_to_the_smallest_budget(tmp_path):
    """The depth cannot rise, so the plan skips that step. Trial 3 becomes the best after trial 4 has ended."""
    ranges = {
        "sweep.start_from": [{"curriculum.total_steps": 900, "model.args.depth": 2}],
        "curriculum.total_steps": {"values": [300, 900]},
        "model.args.depth": {"values": [1, 2]},
    }
    space = load_space(dial_file(DIGITS), WIDE | ranges | {"sweep.trials": 16})
    with Study.create(tmp_path, "search", space.sweep.objectives) as study:
        proposer = SearchProposer(space, study)
        for number in range(5):
            job = study.add(proposer.propose(), proposer.ranges)
            if number != 3:
                complete(study, proposer, job, loss=1 + number)
        assert job.proposal.params["curriculum.total_steps"] == 300
        complete(study, proposer, study.jobs[3], loss=0.5)
        assert proposer.propose().params != study.jobs[3].proposal.params | {"curriculum.total_steps": 300}
