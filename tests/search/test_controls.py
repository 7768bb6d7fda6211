"""How `confirm` tunes its control and spends its seeds. The study is real, and the scores are made up."""

import math
import random

import pytest
from search.test_objectives import DIGITS, MadeUpTraining, layers_from, search
from support import ROOT, tiny

import sortsweep
from sortsweep.api.confirm import _cost_of, _fresh_seeds, _with_resources
from sortsweep.config import schedule
from sortsweep.config.loading import load_recipe, load_space
from sortsweep.config.objective import Objective
from sortsweep.config.schema import Recipe
from sortsweep.errors import BadInput
from sortsweep.runner.confirmation import confirm_leaders
from sortsweep.search import baselines, racing, ranking
from sortsweep.search.rate_search import finish_searches
from sortsweep.search.study import Study
from sortsweep.search.trial import Job, Proposal, Trial
from sortsweep.utils.folders import RunsFolder

LOSS = Objective("min:loss")
SEEDS = [1000, 1001, 1002, 1003, 1004]


def searched(tmp_path, winner, loss_at):
    """The finished search of each kind of control. `loss_at(rate)` is None for a rate that diverges."""

    def scores_of(job):
        loss = loss_at(job.plan[0].lr)
        return None if loss is None else {"loss": loss}

    searches = baselines.control_searches(winner, LOSS)
    sweep = load_space(DIGITS).sweep
    with Study.create(tmp_path, "rates", sweep.objectives) as study:
        training = MadeUpTraining(study, scores_of)
        finish_searches(list(searches.values()), lambda proposals: training.run_list(proposals, sweep, ""))
    return searches


def confirmed(tmp_path, control_loss, **options):
    """Confirm three close leaders, whose loss is 0.2. Returns the result, and the number of jobs in its study."""

    def scores_of(job):
        loss = 0.3 if job.name.startswith("even steps") else 0.2
        if job.recipe.curriculum.control:
            loss = control_loss(job, math.log2(job.plan[0].lr / 1e-3))
        return {"loss": loss + random.Random(job.name).gauss(0, 0.002)}

    folder, _ = search(tmp_path, layers_from(range(3)), scores_of)
    leaders = ranking.rank_trials(folder.trials(), [LOSS.name])
    with Study.create(folder.confirmation_folder, "confirm", [LOSS.name]) as study:
        training = MadeUpTraining(study, scores_of)
        result = confirm_leaders(training, folder, leaders, SEEDS, **options)
        assert confirm_leaders(training, folder, leaders, SEEDS, **options) == result
        return result, len(study.jobs)


@pytest.mark.parametrize("best_rate", [4e-4, 3e-3, 6e-3, 5e-2])
def test_nearly_equal_listed_rates_do_not_narrow_the_search(tmp_path, best_rate):
    winner = tiny({"curriculum.lrs": [6.05e-3, 6.1e-3, 6.1e-3]})
    for found in searched(tmp_path, winner, lambda rate: abs(math.log(rate / best_rate))).values():
        assert best_rate / 1.42 < found.ranked_jobs()[0].plan[0].lr < best_rate * 1.42
        assert found.ranked_jobs()[0] in found.jobs[1:-1]
        assert found.open_sides() == []


@pytest.mark.parametrize(
    ("loss_at", "rungs", "open_sides"),
    [
        (lambda rate: None, [-5, -4, -3, -2, -1, 0, 1], ["lower"]),
        (lambda rate: 1 / rate, [-1, 0, 1, 2, 3, 4, 5], ["higher"]),
        (lambda rate: 1.0, [-3, -1, 0, 1, 3], ["lower", "higher"]),
        (lambda rate: 0.5 if rate == 0.01 / 8 else 1.0, [-4, -3, -2, -1, 0, 1, 3], []),
    ],
    ids=["all diverge", "no best", "all tie", "a best beyond a tie"],
)
def test_the_rates_that_a_search_tries(tmp_path, loss_at, rungs, open_sides):
    found = searched(tmp_path, tiny(), loss_at)["one long window"]
    assert [job.plan[0].lr for job in found.jobs] == [0.01 * 2**rung for rung in rungs]
    assert found.open_sides() == open_sides


def test_a_winner_with_coupled_rates_has_controls_across_their_range():
    searches = baselines.control_searches(tiny({"training.lr_coupling": 0.5}), LOSS)
    assert list(searches) == ["the same windows", "the same windows at one rate", "one long window"]
    rates = [proposal.recipe.training.lr for proposal in searches["one long window"].ask()]
    assert rates == pytest.approx([1.25e-4, 1e-3, 8e-3])


@pytest.mark.parametrize(
    ("overrides", "kinds"), [({}, 1), ({"training.keep_optimizer": False}, 2), ({"training.lr_schedule": "hold"}, 2)]
)
def test_kinds_of_control_that_are_the_same_training_are_trained_once(overrides, kinds):
    winner = tiny(baselines.ONE_SCHEDULE | {"curriculum.iterations": 10} | overrides)
    assert len(baselines.control_searches(winner, LOSS)) == kinds


def test_only_the_papers_task_gets_the_papers_schedule():
    assert list(baselines.plain_curricula(Recipe())) == ["paper schedule"]
    [(name, recipe)] = baselines.plain_curricula(load_space(ROOT / "search_spaces/parity.yaml").recipe_at({})).items()
    assert name == "even steps"
    assert schedule.lambdas(recipe) == pytest.approx([1, 0.215, 0.0464, 0.01], rel=0.01)


def test_baselines_get_the_winners_flops_where_easy_windows_are_cheaper():
    space = load_space(ROOT / "search_spaces/addition.yaml")
    lists = {"dials": {"digits": [1, 6]}, "steps": [700, 300]}
    winner, _ = load_recipe(space.recipe_at({}), {"curriculum": lists})
    controls = [found.recipe for found in baselines.control_searches(winner, LOSS, _cost_of).values()]
    for baseline in [*controls, *baselines.plain_curricula(winner, _cost_of).values()]:
        assert schedule.total_steps(baseline) < 950
        assert _cost_of(baseline) == pytest.approx(_cost_of(winner), rel=0.01)
    assert [baselines.is_control_of(control, winner) for control in controls] == [True, False]


def test_a_clear_case_stops_at_three_seeds(tmp_path):
    result, jobs = confirmed(tmp_path, lambda job, rung: 0.5 + abs(rung + 1) / 10)
    assert result["trainings"] == jobs == 21
    assert result["seeds"] == SEEDS[:3]
    assert [len(candidate["scores"]) for candidate in result["candidates"]] == [3, 2, 2, 3, 3]
    assert not any(candidate["difference"]["within_noise"] for candidate in result["candidates"][3:])
    assert result["candidates"][3]["recipe"]["training"]["lr"] == 5e-4
    assert result["control_is_tuned"]


def test_all_seeds_can_be_asked_for(tmp_path):
    result, _ = confirmed(tmp_path, lambda job, rung: 0.5 + abs(rung) / 10, all_seeds=True)
    assert [len(candidate["scores"]) for candidate in result["candidates"]] == [5] * 5


def test_a_rate_that_was_lucky_in_the_search_loses_to_a_steady_one(tmp_path):
    def control_loss(job, rung):
        if rung == 0:
            return 0.3 if job.recipe.seed in (0, 1001) else 0.6
        return 0.33 if rung == -1 else 0.7

    result, _ = confirmed(tmp_path, control_loss)
    assert result["candidates"][3]["mean"] == pytest.approx(0.33, abs=0.01)


def test_a_control_that_stalls_at_the_first_rates_is_tried_further_away(tmp_path):
    result, _ = confirmed(tmp_path, lambda job, rung: 0.25 if rung == -3 else 0.9 + abs(rung) / 100)
    assert result["candidates"][3]["mean"] == pytest.approx(0.25, abs=0.01)


def test_a_budget_of_other_steps_is_reported(tmp_path):
    def cost_of(recipe):
        return sum(window.steps * window.dials["digits"] for window in schedule.resolve(recipe))

    result, _ = confirmed(tmp_path, lambda job, rung: 0.5 + abs(rung) / 10, cost_of=cost_of)
    assert "Budgets are matched in FLOPs: control has 233 steps" in " ".join(result["verdicts"])


@pytest.mark.parametrize("seed", [0, 2**63 - 500])
def test_the_longest_race_takes_no_fresh_seed(seed):
    with pytest.raises(BadInput):
        load_space(DIGITS, {"sweep.seeds": 1001})
    recipe = Recipe(seed=seed)
    trial = Trial([Job(0, Proposal(recipe))])
    while len(trial.jobs) < 1000:
        trial.jobs.append(Job(-len(trial.jobs), racing.next_seed(trial)))
    assert {job.recipe.seed for job in trial.jobs}.isdisjoint(_fresh_seeds(recipe, 1000))


def test_overrides_change_resources_and_nothing_else(tmp_path):
    folder, _ = search(RunsFolder.at(tmp_path).sweeps / "digits", {"sweep.seed": 7}, lambda job: {"loss": 1.0})
    settings = _with_resources(folder, {"sweep": {"parallel": 3, "resources.cpus": 2}})
    assert (settings.parallel, settings.resources.cpus, settings.seed) == (3, 2, 7)
    for text, message in [("training.lr=1", "confirm cannot set training.lr"), ("sweep.parallel=0", "sweep.parallel")]:
        with pytest.raises(BadInput, match=message):
            sortsweep.confirm("digits", [text], runs=tmp_path)
