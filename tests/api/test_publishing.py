"""confirm, report and reproduce."""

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
from sortsweep.config.schema import PAPER_LAMBDAS, Recipe
from sortsweep.paper.experiments import CONTROL, RESTARTS, SINGLE, Experiments
from sortsweep.reports.csv_export import to_csv
from sortsweep.tasks.scoring import Evaluator


def test_confirm_and_its_report(ray_cluster, runs):
    name, searched = "<i>&=x", space(RATES | {"curriculum.iterations": 4})
    sortsweep.tune(searched, trials=1, name=name, runs=runs)
    assert "data:image/png" in Path(sortsweep.report(name, runs=runs)["report"]).read_text()
    status = sortsweep.tune(searched, trials=4, name=name, runs=runs)
    result = sortsweep.confirm(name, top=2, seeds=2, runs=runs)
    winner, second, control, paper = result["candidates"]
    assert {winner["name"], second["name"]} == {f"trial {number}" for number in status["ranking"][:2]}
    assert (control["name"], paper["name"]) == ("control", "paper schedule")
    assert winner["validation"] >= second["validation"]
    assert control["flops"] == paper["flops"] == winner["flops"]
    assert control["recipe"]["curriculum"]["control"]
    assert control["recipe"]["curriculum"]["iterations"] in ([4, 4, 4], [12])
    assert paper["recipe"]["curriculum"]["lambdas"] == list(PAPER_LAMBDAS)
    assert 0 not in result["seeds"]
    for candidate in result["candidates"]:
        recipe, _ = load_recipe(candidate["recipe"], {"seed": result["seeds"][1]})
        tested = Evaluator(recipe, trained(recipe).model.eval()).test().summary()
        assert candidate["accuracies"][1] == tested["accuracy"]
        assert candidate["mean"] == statistics.fmean(candidate["accuracies"])
    best = sortsweep.best(name, runs=runs)
    assert (f"trial {best['trial']}", best["confirmed"]) == (winner["name"], True)
    assert best["fresh"]["metrics"]["accuracy"] == pytest.approx(winner["validation"])
    assert f"Test accuracy {winner['mean']:.4f}" in cli("status", name, "--runs", runs)[0].partition("Score:")[2]
    assert sortsweep.status(name, runs=runs)["references"] == {
        "chance": 0.25,
        "control": control["mean"],
        "published": None,
    }

    stored = audit.finished_windows(runs)
    assert sortsweep.confirm(name, top=2, seeds=2, runs=runs) == result
    assert audit.finished_windows(runs) == stored

    report = sortsweep.report(name, runs=runs)
    page = Path(report["report"]).read_text()
    assert report["attached"]
    assert "paper schedule" in page
    assert "<i>" not in page
    assert [source[:10] for source in re.findall(r'(?:src|href)="([^"]*)"', page)] == ["data:image"] * 10
    assert "The control has the same seed, windows and rates" in page


def test_text_in_a_csv_is_no_formula():
    assert to_csv({"trials": [{"reason": "=1+1", "params": {"x": -1}}]}) == "reason,x\n'=1+1,-1\n"


def test_the_paper_scale_is_the_papers_setting():
    experiments = Experiments("paper")
    assert experiments.curriculum("transformer").recipe == Recipe()
    assert [schedule.total_steps(proposal.recipe) for proposal in experiments.alone("cnn")] == [150_000] * 10
    assert experiments.reference().recipe == load_recipe(ROOT / "recipes/paper_reference.yaml")[0]
    assert {schedule.total_steps(p.recipe) for arm in experiments.ablation().values() for p in arm} == {765_000}
    assert experiments.published["transformer"][-1] == 0.728


def test_the_cpu_scale_compares_schedules_fairly_on_the_papers_task():
    experiments = Experiments("cpu")
    arms = experiments.arms()
    assert all((r.task, r.model.stem, r.model.head) == (Recipe().task, "mlp", "vectors") for r in arms.values())
    assert len({(budget, schedule.total_steps(recipe)) for (budget, _), recipe in arms.items()}) == 2
    assert schedule.lambdas(arms[1, RESTARTS]) == list(PAPER_LAMBDAS)
    assert {window.lam for window in schedule.resolve(arms[1, CONTROL])} == {1e-4}
    chose = {(p.recipe.seed, p.recipe.task.direction) for arm in experiments.rate_search().values() for p in arm}
    report = {(p.recipe.seed, p.recipe.task.direction) for arm in experiments.schedules(arms).values() for p in arm}
    assert (chose, report) == ({(0, 0)}, {(k, k) for k in range(1, 6)})
    small, _ = load_recipe(ROOT / "recipes/paper_small.yaml")
    assert schedule.with_explicit_lists(small) in [proposal.recipe for proposal in experiments.rate_search()[1, SINGLE]]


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
    assert set(result["figures"]) == {
        "figure_2",
        "figure_4",
        "figure_5",
        "figure_6",
        "ablation",
        *["schedules"] * (scale == "cpu"),
    }
    assert all(Path(path).read_bytes().startswith(b"\x89PNG") for path in result["figures"].values())
    assert [len(arm["accuracies"]) for arm in result["ablation"]] == [5 if scale == "cpu" else 3] * 4
    assert len({arm["flops"] for arm in result["ablation"]}) == 1
    assert result["by_lambda"][0]["published"] == 0.994
    assert [len(arm["accuracies"]) for arm in result["schedules"]] == [5] * 6 * (scale == "cpu")
    for arm in result["schedules"]:
        assert arm["lr"] == max(arm["rate_search"], key=lambda tried: tried["validation"])["lr"]
