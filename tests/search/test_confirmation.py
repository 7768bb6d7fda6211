"""How `confirm` tunes both sides, judges them and measures the saving. A formula stands in for the training."""

import math
import random
import statistics

import pytest
from made_up import DIGITS, dial_file, made_up_windows
from search.test_objectives import search
from support import ROOT, tiny

import sortsweep
from sortsweep.api.confirm import _with_resources
from sortsweep.config import schedule
from sortsweep.config.loading import load_space
from sortsweep.config.objective import Objective
from sortsweep.config.schema import read_recipe
from sortsweep.errors import BadInput
from sortsweep.reports.summary import _luckier_runners_up
from sortsweep.runner.preflight import with_counted_flops
from sortsweep.search import baselines, verdicts
from sortsweep.search.answer import add_confirmation, answer_of
from sortsweep.search.confirmation import Comparison
from sortsweep.search.rate_search import RateSearch, finish_searches
from sortsweep.search.trial import Job, Proposal, Trial
from sortsweep.sorting.schema import SortingRecipe
from sortsweep.utils.folders import RunsFolder

SPACE = load_space(dial_file(DIGITS), {"training.lr": 0.01, "curriculum.last_share": {"values": [0.3, 0.4, 0.5]}})
POINTS = [SPACE.recipe_at(SPACE.point(index)) for index in range(3)]


def trained(proposal, loss_of, number=0):
    """The finished job of a proposal. `loss_of(job)` is None for a training that diverges."""
    job = Job(number, proposal, "complete")
    loss = loss_of(job)
    if loss is None:
        job.state, job.diverged = "failed", True
        return job
    job.windows = made_up_windows(job.recipe, {"loss": loss}, flops=job.planned_steps)
    job.windows[0].metrics["loss"] = 3.0
    job.tests = [{"loss": loss}] if proposal.test_dials else []
    return job


def confirmed(loss_of, seeds=5, **options):
    """Confirm a sweep of three schedules. Returns the confirmation and the sweep's answer."""
    trials = [Trial([trained(Proposal(recipe), loss_of, number)]) for number, recipe in enumerate(POINTS)]
    jobs = []

    def run(proposals, label):
        jobs.extend(trained(proposal, loss_of) for proposal in proposals)
        return jobs[-len(proposals) :]

    confirmation = Comparison(SPACE, trials, run, seeds, **options).confirm("sweep", top=3)
    assert confirmation["trainings"] == len(jobs)
    add_confirmation(trials, confirmation, jobs)
    return confirmation, answer_of(trials, SPACE.sweep, confirmation, jobs)


def off_rate(job, best_rate):
    return abs(math.log2(job.plan[0].lr / best_rate)) / 10


def noise(job):
    return random.Random(job.name).gauss(0, 0.002)


def off_target(job):
    return 0 if job.uses_curriculum else (6 - job.plan[0].dials["digits"]) / 10


def test_both_sides_leave_the_range_for_their_best_rates():
    confirmation, answer = confirmed(lambda job: 0.4 + off_rate(job, 0.32) + off_target(job) + noise(job))
    assert answer.curriculum.recipe.training.lr == answer.control.recipe.training.lr == pytest.approx(0.32)
    assert verdicts.control_in(confirmation)["difference"]["within_noise"]
    assert answer.verdict.startswith("It is a tie.")
    assert confirmation["control_is_tuned"]


@pytest.mark.parametrize("digits", [1, 4, 6])
def test_the_best_constant_is_the_answer_if_it_wins(digits):
    def loss_of(job):
        is_best = not job.uses_curriculum and job.plan[0].dials == {"digits": digits}
        return (0.2 if is_best else 0.5) + off_rate(job, 0.005) + noise(job)

    confirmation, answer = confirmed(loss_of)
    assert not confirmation["uses_curriculum"]
    assert confirmation["saving"] is None
    assert answer.winner is answer.control
    assert [(window.dials, window.lr) for window in answer.winner.first_job.plan] == [({"digits": digits}, 0.005)] * 3
    assert len(answer.winner.fresh) == 5
    assert answer.verdict.startswith("The control wins.")
    assert "The control is ahead on 5 of 5 fresh seeds" in answer.verdict


@pytest.mark.parametrize(("true_saving", "lengths"), [(1.5, [300, 150]), (3, [300, 150, 75]), (9, [300, 150, 75])])
def test_the_saving_is_where_the_schedule_meets_the_controls_score(true_saving, lengths):
    def loss_of(job):
        worth = job.planned_steps * (true_saving if job.uses_curriculum else 1)
        return 2 - math.log(worth) / 5 + off_rate(job, 0.01) + off_target(job) + job.recipe.seed % 7 / 1000

    confirmation, answer = confirmed(loss_of)
    saving = confirmation["saving"]
    assert [point["steps"] for point in saving["curriculum"]] == lengths
    assert (saving["steps"], saving["flops"]) == pytest.approx([min(true_saving, 4)] * 2)
    assert saving["seconds"] == pytest.approx(1)  # Every made-up window takes the same time.
    assert saving["is_bound"] == (true_saving > 4) == ("at least 4 times fewer steps" in answer.verdict)
    assert answer.winner is answer.curriculum


def test_a_scale_lengthens_both_sides_and_what_is_handed_out():
    confirmation, answer = confirmed(lambda job: 0.5 - job.uses_curriculum / 10 + noise(job), scale=3)
    assert answer.curriculum.first_job.planned_steps == answer.control.first_job.planned_steps == 900
    assert confirmation["saving"]["control"]["steps"] == 900


@pytest.mark.parametrize(("all_seeds", "counts"), [(False, [5, 1, 1, 5, 1]), (True, [5] * 5)])
def test_the_seeds_of_each_candidate(all_seeds, counts):
    confirmation, _ = confirmed(lambda job: 0.5 + noise(job), all_seeds=all_seeds)
    assert [len(candidate["scores"]) for candidate in confirmation["candidates"]] == counts
    assert confirmation["seeds"] == [1000, 1001, 1002, 1003, 1004]  # A race of `sweep.seeds` ends at 999.


def test_the_advice_says_so_if_the_test_set_contradicts_the_validation_set():
    confirmation, _ = confirmed(lambda job: 0.5 - job.uses_curriculum / 10 + noise(job))
    assert verdicts.advice(confirmation) == "Use this schedule."
    assert "disagree" in verdicts.advice(confirmation | {"uses_curriculum": False})


def test_a_note_says_why_a_runner_up_with_a_better_score_ranks_lower():
    confirmation, _ = confirmed(lambda job: 0.5 - job.plan[0].steps / 10**4 + (job.recipe.seed == 1000))
    [note] = _luckier_runners_up(confirmation)
    assert note.startswith("The score of trial 1 looks better than that of trial 0, but is from other seeds.")

    confirmation, _ = confirmed(lambda job: 0.5 - job.plan[0].steps / 10**4)
    assert not _luckier_runners_up(confirmation)


def test_a_baseline_with_the_same_score_is_not_said_to_trail():
    confirmation, _ = confirmed(lambda job: 0.5 - job.uses_curriculum / 10)
    [sentence] = verdicts.other_comparisons(confirmation)
    assert sentence.endswith("There the best schedule scores the same.")


def test_a_baseline_is_compared_with_the_best_schedules_score_on_its_own_seed():
    def loss_of(job):
        return (0.7 if job.name.startswith("even steps") else 0.5) - job.uses_curriculum / 10 + (job.recipe.seed > 1000)

    [sentence] = verdicts.other_comparisons(confirmed(loss_of)[0])
    assert "0.6000 on 1 seed. There the best schedule has 0.4000. It leads by 0.2000" in sentence


def test_two_seeds_give_no_interval():
    confirmation, answer = confirmed(lambda job: 0.5 - job.uses_curriculum / 10 + noise(job), seeds=2)
    assert [candidate["interval"] for candidate in confirmation["candidates"]] == [None] * 5
    assert answer.verdict.startswith("A verdict needs 3 seeds.")


def test_stalls_and_divergences_are_counted():
    def loss_of(job):
        fate = {} if job.uses_curriculum else {1001: 2.9, 1003: None}
        return fate.get(job.recipe.seed, 0.5 + noise(job))

    confirmation, answer = confirmed(loss_of)
    assert (verdicts.control_in(confirmation)["stalled"], verdicts.control_in(confirmation)["diverged"]) == (2, 1)
    assert "on 0 seeds with the curriculum, and on 2 without" in answer.verdict


def test_a_control_that_was_lucky_on_the_sweeps_seed_loses_to_a_steady_one():
    def loss_of(job):
        if job.uses_curriculum:
            return 0.2 + off_rate(job, 0.01)
        lucky = 0.3 if job.recipe.seed == 0 else 0.6
        return {0.01: lucky, 0.005: 0.33}.get(job.plan[0].lr, 0.7) + off_target(job)

    confirmation, _ = confirmed(loss_of)
    assert verdicts.control_in(confirmation)["mean"] == pytest.approx(0.33)


def test_a_control_that_stalls_at_the_first_rates_is_tried_further_away():
    def loss_of(job):
        if job.uses_curriculum:
            return 0.2 + off_rate(job, 0.01)
        return 0.25 if job.plan[0].lr == 0.01 / 8 else 0.9 + off_rate(job, 0.01) / 10 + off_target(job)

    confirmation, _ = confirmed(loss_of)
    assert verdicts.control_in(confirmation)["mean"] == 0.25


@pytest.mark.parametrize(
    ("loss_at", "rungs", "open_sides"),
    [
        (lambda rate: None, range(-9, 2), ["lower"]),
        (lambda rate: 1 / rate, range(-1, 10), ["higher"]),
        (lambda rate: 1.0, [-3, -1, 0, 1, 3], ["lower", "higher"]),
        (lambda rate: 0.5 if rate == 0.01 / 8 else 1.0, [-4, -3, -2, -1, 0, 1, 3], []),
    ],
    ids=["all diverge", "no best", "all tie", "a best beyond a tie"],
)
def test_the_rates_that_a_search_tries(loss_at, rungs, open_sides):
    found = RateSearch(POINTS[0], Objective("min:loss"), 2, lambda multiple, recipe: str(multiple))
    finish_searches(
        [found], lambda proposals: [trained(each, lambda job: loss_at(job.plan[0].lr)) for each in proposals]
    )
    assert [job.plan[0].lr for job in found.jobs] == [0.01 * 2**rung for rung in rungs]
    assert found.open_sides() == open_sides


def false_verdicts(count, stalling_share):
    """The share of confirmations that call two equal sides different. Validation and test scores are the same."""
    generator = random.Random(0)

    def loss_of(job):
        return generator.gauss(2 if generator.random() < stalling_share else 0.5, 0.02)

    return statistics.fmean(not confirmed(loss_of)[1].verdict.startswith("It is a tie.") for _ in range(count))


@pytest.mark.parametrize(
    ("count", "stalling_share"),
    [(60, 0), *(pytest.param(500, share, marks=pytest.mark.slow) for share in (0, 0.3))],
)
def test_equal_sides_are_called_different_at_most_once_in_twenty(count, stalling_share):
    share = false_verdicts(count, stalling_share)
    print(f"{share:.1%} of {count} verdicts are false")
    assert share <= 0.05 + 2 * math.sqrt(0.05 * 0.95 / count)


def test_a_control_of_coupled_rates_has_their_middle():
    control = baselines.control_of(tiny({"training.lr_coupling": 0.5}), 1)
    assert [window.lr for window in schedule.resolve(control)] == pytest.approx([1e-3] * 3)


def test_only_the_papers_task_gets_the_papers_schedule():
    assert list(baselines.plain_curricula(SortingRecipe())) == ["paper schedule"]
    [(name, recipe)] = baselines.plain_curricula(load_space(ROOT / "search_spaces/parity.yaml").recipe_at({})).items()
    assert name == "even steps"
    assert [dials["bias"] for dials in schedule.dial_values(recipe)] == pytest.approx(
        [1, 0.215, 0.0464, 0.01], rel=0.01
    )


def test_a_control_has_the_budget_that_the_space_fixes():
    by_steps = load_space(ROOT / "search_spaces/addition.yaml")
    schedule_of_steps = by_steps.recipe_at({})
    assert schedule.total_steps(baselines.control_of(schedule_of_steps, 1, by_steps.cost_of)) == 1000

    by_flops = with_counted_flops(
        load_space(ROOT / "search_spaces/addition.yaml", {"curriculum": {"total_flops": 1e11}})
    )
    winner = by_flops.recipe_at({})
    control = read_recipe(baselines.control_of(winner, 1, by_flops.cost_of).to_dict())
    assert schedule.total_steps(control) < schedule.total_steps(winner)
    assert by_flops.cost_of(control) == pytest.approx(1e11, rel=0.02)


def test_overrides_change_resources_and_nothing_else(tmp_path):
    folder, _ = search(RunsFolder.at(tmp_path).sweeps / "digits", {"sweep.seed": 7}, lambda job: {"loss": 1.0})
    settings = _with_resources(folder, {"sweep": {"parallel": 3, "resources.cpus": 2}})
    assert (settings.parallel, settings.resources.cpus, settings.seed) == (3, 2, 7)
    for text, message in [("training.lr=1", "confirm cannot set training.lr"), ("sweep.parallel=0", "sweep.parallel")]:
        with pytest.raises(BadInput, match=message):
            sortsweep.confirm("digits", [text], runs=tmp_path)
