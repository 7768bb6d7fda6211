"""The functions whose results go into a paper: `confirm`, `report` and `reproduce`."""

import re
import statistics
from pathlib import Path

import pytest
from driving import RATES, cli, space
from support import ROOT, TINY, trained

import sortsweep
from benchmarks import audit
from sortsweep.config import schedule
from sortsweep.config.loading import load_recipe
from sortsweep.reports.csv_export import to_csv
from sortsweep.sorting.experiments import CONTROL, RESTARTS, SINGLE, Experiments
from sortsweep.sorting.schema import PAPER_LAMBDAS, SortingRecipe
from sortsweep.trainer.scoring import Evaluator


def recipes_of(proposals_by_arm):
    return [proposal.recipe for proposals in proposals_by_arm.values() for proposal in proposals]


def test_confirm_compares_the_winner_with_its_baselines_and_the_report_shows_it(ray_cluster, runs):
    name = "<i>&=x"  # The report must escape this.
    searched = space(RATES | {"curriculum.iterations": 4})
    sortsweep.tune(searched, trials=1, name=name, runs=runs)
    early_report = sortsweep.report(name, runs=runs)
    assert "data:image/png" in Path(early_report["report"]).read_text()

    status = sortsweep.tune(searched, trials=4, name=name, runs=runs)
    result = sortsweep.confirm(name, top=2, seeds=2, runs=runs)
    winner, second, control, even_steps = result["candidates"]
    assert {winner["name"], second["name"]} == {f"trial {number}" for number in status["ranking"][:2]}
    assert control["name"] == "control"
    assert even_steps["name"] == "even steps"
    assert result["uses_curriculum"] == (winner["validation"] > control["validation"])
    assert control["flops"] == even_steps["flops"] == winner["flops"]
    assert len(set(control["recipe"]["curriculum"]["lambdas"])) == 1
    assert control["recipe"]["curriculum"]["iterations"] == [4, 4, 4]
    assert even_steps["recipe"]["curriculum"]["iterations"] == [3, 3, 3, 3]
    assert result["seeds"] == [1000, 1001]

    # Each candidate's recipe replays to the accuracy that was reported for it.
    for candidate in result["candidates"]:
        recipe, _ = load_recipe(candidate["recipe"], {"seed": candidate["seeds"][-1]})
        tested = Evaluator(recipe, trained(recipe).model.eval()).test().summary()
        assert candidate["accuracies"][-1] == tested["accuracy"]
        assert candidate["mean"] == statistics.fmean(candidate["accuracies"])

    best = sortsweep.best(name, runs=runs)
    for curriculum, side in [(True, winner), (False, control)]:
        assert sortsweep.best(name, curriculum=curriculum, runs=runs)["recipe"] == side["recipe"] | {"seed": 0}
    winner = winner if result["uses_curriculum"] else control
    assert best["recipe"] == winner["recipe"] | {"seed": 0}
    assert best["uses_curriculum"] == result["uses_curriculum"]
    assert best["verdict"] in result["verdicts"]
    assert (runs / "sweeps" / name / "best.yaml").read_text() == best["yaml"]
    assert best["confirmed"] is True
    assert best["fresh"]["metrics"]["accuracy"] == pytest.approx(winner["validation"])
    out, _ = cli("status", name, "--runs", runs)
    _, _, score_text = out.partition("Score:")
    assert f"Test accuracy {winner['mean']:.4f}" in score_text
    assert sortsweep.status(name, runs=runs)["references"] == {
        "chance": 0.25,
        "control": control["mean"],
        "published": None,
    }

    # A second confirmation trains nothing.
    stored = audit.finished_windows(runs)
    assert sortsweep.confirm(name, ["sweep.parallel=1"], top=2, seeds=2, runs=runs) == result
    assert audit.finished_windows(runs) == stored

    report = sortsweep.report(name, runs=runs)
    page = Path(report["report"]).read_text()
    assert report["attached"]
    assert "even steps" in page
    assert "<i>" not in page
    addresses = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert {address[:10] for address in addresses} == {"data:image"}
    assert "Beside it stands the best of the other side" in page


def test_text_in_a_csv_is_not_read_as_a_formula():
    assert to_csv({"trials": [{"reason": "=1+1", "params": {"x": -1}}]}) == "reason,x\n'=1+1,-1\n"


def test_the_paper_scale_is_the_papers_setting():
    experiments = Experiments("paper")
    assert experiments.curriculum("transformer").recipe == SortingRecipe()
    assert [schedule.total_steps(proposal.recipe) for proposal in experiments.alone("cnn")] == [150_000] * 10
    reference, _ = load_recipe(ROOT / "recipes/paper_reference.yaml")
    assert experiments.reference().recipe == reference
    assert {schedule.total_steps(recipe) for recipe in recipes_of(experiments.ablation())} == {765_000}
    assert experiments.published["transformer"][-1] == 0.728


def test_the_cpu_scale_compares_schedules_fairly_on_the_papers_task():
    experiments = Experiments("cpu")
    arms = experiments.arms()
    for recipe in arms.values():
        assert recipe.task == SortingRecipe().task
        assert recipe.model.stem == "mlp"
        assert recipe.model.head == "vectors"
    assert len({(budget, schedule.total_steps(recipe)) for (budget, _), recipe in arms.items()}) == 2
    assert [dials["lambda"] for dials in schedule.dial_values(arms[1, RESTARTS])] == list(PAPER_LAMBDAS)
    assert {window.dials["lambda"] for window in schedule.resolve(arms[1, CONTROL])} == {1e-4}

    # The seed and direction that choose the learning rates are not among those that give the reported scores.
    first_rates = {arm: search.ask() for arm, search in experiments.rate_searches().items()}
    for_tuning = {(recipe.seed, recipe.task.direction) for recipe in recipes_of(first_rates)}
    for_reporting = {(recipe.seed, recipe.task.direction) for recipe in recipes_of(experiments.schedules(arms))}
    assert for_tuning == {(0, 0)}
    assert for_reporting == {(seed, seed) for seed in range(1, 6)}

    small, _ = load_recipe(ROOT / "recipes/paper_small.yaml")
    assert schedule.with_explicit_lists(small) in [proposal.recipe for proposal in first_rates[1, SINGLE]]


@pytest.mark.slow
@pytest.mark.parametrize("scale", ["cpu", "paper"])
def test_reproduce_draws_every_figure(ray_cluster, runs, scale):
    shrunk = {
        "model": {"width": 4, "layers": 1, "ff_width": 4},
        "training": {"batch_size": 8, "sequences": 8},
        "curriculum.iterations": 1,
        "curriculum.windows": 2,
        "evaluation": TINY["evaluation"],
    }
    result = sortsweep.reproduce(scale, shrunk, runs=runs)
    expected_figures = {"figure_2", "figure_4", "figure_5", "figure_6", "ablation"}
    if scale == "cpu":
        expected_figures.add("schedules")
    assert set(result["figures"]) == expected_figures
    assert all(Path(path).read_bytes().startswith(b"\x89PNG") for path in result["figures"].values())
    assert [len(arm["accuracies"]) for arm in result["ablation"]] == [5 if scale == "cpu" else 3] * 4
    assert len({arm["flops"] for arm in result["ablation"]}) == 1
    assert result["by_lambda"][0]["published"] == 0.994
    schedule_arms = 6 if scale == "cpu" else 0
    assert [len(arm["accuracies"]) for arm in result["schedules"]] == [5] * schedule_arms
    for arm in result["schedules"]:
        scores = {tried["lr"]: tried["validation"] for tried in arm["rate_search"]}
        best_score = scores[arm["lr"]]
        assert best_score == max(scores.values())
        worse_rates = [lr for lr, score in scores.items() if score < best_score]
        assert arm["is_tuned"] == (min(worse_rates, default=1) < arm["lr"] < max(worse_rates, default=0))
