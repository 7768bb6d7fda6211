"""Tables, messages and exports for a task with named dials, a minimised objective and awkward names of metrics."""

import csv
import io
from pathlib import Path

import pytest
from driving import cli
from hypothesis import given
from hypothesis import strategies as st
from made_up import made_up_sweep, made_up_windows, two_dial_file
from rich.console import Console
from support import tiny

import sortsweep
from sortsweep.cli import messages
from sortsweep.config.loading import load_recipe
from sortsweep.config.objective import WORST
from sortsweep.config.yaml_io import to_yaml
from sortsweep.errors import BadInput
from sortsweep.reports import tables
from sortsweep.reports.csv_export import status_rows, to_csv
from sortsweep.utils import files


def scores(loss, top):
    return {"state": 3.0, "loss": loss, "[b]val/top-1": top, "=sum": 4.0}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The sweeps `low` and `high` have the same trials. The loss prefers trial 1, and the other objective trial 0."""
    runs = tmp_path_factory.mktemp("runs")
    trials = [scores(0.5, top=0.9), scores(0.00018, top=0.7), None, "waiting"]
    made_up_sweep(runs, "low", "min:loss", trials)
    made_up_sweep(runs, "high", "max:[b]val/top-1", trials)
    return runs


def shown(lines):
    """The lines as the terminal shows them, with single spaces between the cells."""
    console = Console(file=io.StringIO(), markup=False, width=200)
    for line in lines:
        console.print(line)
    return [" ".join(line.split()) for line in console.file.getvalue().splitlines() if "─" not in line]


def made_up_training(runs, name, recipe, final_scores):
    folder = runs / "trained" / name
    folder.mkdir(parents=True)
    (folder / "recipe.yaml").write_text(to_yaml(recipe.to_dict()))
    windows = [window.to_dict() for window in made_up_windows(recipe, final_scores)]
    files.write_json(folder / "result.json", {"metrics": windows[-1]["metrics"], "windows": windows})


def test_the_leaderboard_starts_with_the_objective_and_shows_names_as_text(runs):
    out, _ = cli("status", "high", "--runs", runs)
    assert shown([out])[:5] == [
        "trial state [b]val/top-1 seeds state loss =sum FLOPs windows params",
        "0 complete 0.9000 1 3 0.5 4 2.0e+03 2/2 lr=0.01",
        "1 complete 0.7000 1 3 0.00018 4 4.0e+03 2/2 lr=0.02",
        "2 failed diverged 1 0.0e+00 0/2 =NaN in window 1; lr=0.03",
        "3 paused 0/2 lr=0.04",
    ]
    assert not [word for word in ("accuracy", "precision", "λ", "iteration") if word in out]


def test_a_minimised_objective_leads_with_its_lowest_value(runs):
    assert shown(messages.status(sortsweep.status("low", runs=runs)))[1].startswith("1 complete 0.00018 1")


def test_the_list_of_sweeps_gives_each_its_own_objective(runs):
    assert sorted(shown(messages.sweeps(sortsweep.status(runs=runs)))) == [
        "high 3/20 [b]val/top-1 0.9000 (trial 0)",
        "low 3/20 loss 0.00018 (trial 1)",
        "sweep trials best score",
    ]


def test_windows_show_each_dial(runs):
    assert shown(messages.windows(sortsweep.status("low", windows=True, runs=runs)))[:3] == [
        "trial seed window digits noise last step peak lr window loss target loss",
        "0 0 1 1 0 15 0.01 0.2500 0.5000",
        "0 0 2 6 0.25 30 0.01 0.2500 0.5000",
    ]
    job = {"name": "trial 0", "window": 1, "windows": 2, "dials": {"digits": 3}, "metric": "loss", "score": None}
    assert shown([tables.running([job])]) == ["running window digits target loss so far", "trial 0 1/2 3"]


def test_check_counts_in_steps(tmp_path):
    lines = shown(messages.check(sortsweep.check(two_dial_file(tmp_path)), Path("a.yaml")))
    assert lines[-3:] == ["window digits noise steps peak lr", "1 1 0 15 0.001", "2 6 0.25 15 0.001"]


def test_confirm_shows_the_objective_and_seeds_that_diverged():
    winner = {"name": "trial 1", "validation": 0.17, "mean": 0.18, "interval": [2e-5, 0.3], "scores": [0.17, 0.19]}
    control = {"name": "control", "validation": WORST / 2, "mean": WORST / 2, "interval": [-WORST, WORST]}
    candidates = [winner | {"diverged": 0}, control | {"scores": [0.5, WORST], "diverged": 1}]
    result = {"sweep": "low", "objective": "min:loss", "candidates": candidates, "verdicts": [], "split": "test"}
    assert shown(messages.confirm(result, Path("runs")))[1:4] == [
        "candidate loss loss 95% interval each seed",
        "trial 1 0.1700 0.1800 2e-05 to 0.3000 0.1700 0.1900",
        "control (1 diverged) diverged diverged 0.5000 diverged",
    ]


def test_only_a_sorting_model_is_told_to_sort():
    result = {
        "model": "m",
        "mlflow_model_uri": None,
        "metrics": {"f1": 0.5, "loss": 2.0, "flops": 1},
        "test": {"loss": 3.0},
    }
    lines = shown(messages.train(result | {"sorts": False, "needs_allow_factory": ["evaluate", "load_model"]}))
    assert lines[:2] == ["Validation: loss 2.0000, f1 0.5000", "Test: loss 3.0000"]
    assert lines[-3:] == [
        "sortsweep evaluate m --allow-factory",
        "Or, in Python:",
        "model = sortsweep.load_model('m', allow_factory=True)",
    ]
    lines = shown(messages.train(result | {"sorts": True, "needs_allow_factory": []}))
    assert lines[-1] == "sortsweep sort m in.npy -o out.npy"


def test_best_refuses_in_the_objectives_terms(runs):
    with pytest.raises(BadInput, match="has no metric `accuracy`, and its objective is min:loss"):
        sortsweep.best("low", min_accuracy=0.5, runs=runs)
    with pytest.raises(BadInput, match=r"has loss 0.00018 at 4e\+03 FLOPs, loss 0.5000 at 2e\+03 FLOPs"):
        sortsweep.best("low", max_flops=1, runs=runs)
    diverged = sortsweep.best("low", runs / "diverged.yaml", trial=2, runs=runs)
    assert "diverged, so it has no final score" in messages.best(diverged, runs)[1]


def test_best_writes_the_schedule_as_csv_and_suggests_no_training(runs, tmp_path):
    result = sortsweep.best("low", tmp_path / "schedule.csv", runs=runs)
    rows = list(csv.DictReader(io.StringIO((tmp_path / "schedule.csv").read_text())))
    assert [row["digits"] for row in rows] == ["1"] * 15 + ["6"] * 15
    wrote, score, verdict = messages.best(result, runs)
    assert verdict.startswith("Verdict: Not known yet.")
    assert wrote.startswith("Wrote the schedule of trial 1")
    assert score.startswith("On 1 seed, it has validation loss 0.00018, state 3.0000")


def test_compare_ranks_by_the_first_sweeps_objective_and_lists_a_trial_once(runs):
    result = sortsweep.compare("low", "low:1", "high", runs=runs)
    assert result["objective"] == "min:loss"
    assert [entry["mean"] for entry in result["entries"]] == [0.00018, 0.5]
    assert result["ranking"] == ["low:1", "high:0"]
    assert "Ranked by validation loss, best first: low:1, high:0." in shown(messages.compare(result))
    assert sortsweep.compare("high:1", "low:0", runs=runs)["ranking"] == ["low:0", "high:1"]
    assert sortsweep.compare("low:0", "low", "low:1", runs=runs)["ranking"] == ["low:1", "low:0"]
    with pytest.raises(BadInput, match="all stand for low:1"):
        sortsweep.compare("low", "low:1", runs=runs)


def test_compare_falls_back_to_the_loss_and_refuses_entries_that_share_no_metric(runs):
    made_up_training(runs, "plain", load_recipe(two_dial_file(runs))[0], {"loss": 0.1})
    result = sortsweep.compare("high", "plain", runs=runs)
    assert result["objective"] == "min:loss"
    assert result["ranking"] == ["plain", "high:0"]
    made_up_training(runs, "sorter", tiny(), {"accuracy": 0.5, "error": 0.5})
    with pytest.raises(BadInput, match=r"no metric in common.*plain has loss; sorter has accuracy, error"):
        sortsweep.compare("plain", "sorter", runs=runs)


def test_a_metric_does_not_overwrite_a_column_of_the_csv(runs):
    rows = list(csv.DictReader(io.StringIO(to_csv(sortsweep.status("low", runs=runs)))))
    assert [row["state"] for row in rows] == ["complete", "complete", "failed", "running"]
    assert [row["metrics.state"] for row in rows] == ["3.0", "3.0", "", ""]
    assert [row["seeds"] for row in rows] == ["1", "1", "1", "0"]
    assert rows[0]["'=sum"] == "4.0"
    assert "accuracy" not in rows[0]


def test_the_list_of_sweeps_has_a_column_for_the_running_flag_and_one_for_the_running_trials(runs):
    rows = status_rows(sortsweep.status(runs=runs))
    assert [(row["running"], row["running_trials"]) for row in rows] == [(False, 1), (False, 1)]


AWKWARD_NAMES = ["state", "digits", "loss", "window_loss", "training.lr", "metrics.state", "dials.state", "fresh_seeds"]


@given(st.lists(st.sampled_from(AWKWARD_NAMES), unique=True))
def test_every_value_of_a_window_gets_a_column_of_its_own(names):
    metrics = {name: 10 + index for index, name in enumerate(names)}
    window_scores = {name: 20 + index for index, name in enumerate(names)}
    window = {"state": 0, "iterations": 9, "dials": {"digits": 1, "state": 2}, "params": {"training.lr": 3}}
    [row] = status_rows({"windows": [window | {"metrics": metrics, "window_scores": window_scores}]})
    assert sorted(row.values()) == [0, 1, 2, 3, 9, *metrics.values(), *window_scores.values()]
    assert [row["state"], row["digits"], row["dials.state"], row["training.lr"]] == [0, 1, 2, 3]


def test_a_dataframe_has_the_rows_of_the_csv_with_numbers_and_plain_text(runs):
    trials = sortsweep.dataframe("low", runs=runs)
    assert list(trials["loss"].isna()) == [False, False, True, True]
    assert trials["loss"].idxmin() == 1
    assert trials["reason"][2] == "=NaN in window 1"
    kinds = {name: trials[name].dtype.kind for name in ("number", "=sum", "metrics.state", "training.lr", "unfinished")}
    assert kinds == {"number": "i", "=sum": "f", "metrics.state": "f", "training.lr": "f", "unfinished": "b"}
    assert trials["mlflow_run_id"].dtype == "str"

    windows = sortsweep.dataframe("low", windows=True, runs=runs)
    assert windows["digits"].tolist() == [1, 6, 1, 6]
    assert windows["window_loss"][0] == 0.25
    assert "lambda" not in windows.columns


def test_a_released_sweep_keeps_its_columns(released_runs):
    windows = sortsweep.dataframe("finished", windows=True, runs=released_runs)
    assert " ".join(windows.columns).startswith(
        "trial seed state window iterations lr steps seconds reused lambda window_accuracy window_error accuracy error"
    )
    assert windows["precision_limit"].dtype.kind == "f"
