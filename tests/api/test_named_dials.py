"""A task with named dials, and one with datasets, through the commands as a user runs them."""

import csv

import pytest
import torch
from driving import cli
from mlflow import MlflowClient
from support import ROOT, Heard, trained

import sortsweep
from sortsweep.config.loading import load_recipe
from sortsweep.utils.files import sqlite_uri

ECHO = '''
from pathlib import Path

import torch
from torch import nn


class Echo:
    """Keeps the dials of its latest batch in a file."""

    def __init__(self, latest):
        self.latest = Path(latest)

    def draw(self, count, generator, split, size, noise):
        self.latest.write_text(f"{size} {noise}")
        inputs = torch.randn(count, size, 1, generator=generator)
        return inputs + noise * torch.randn(count, size, 1, generator=generator), inputs

    def loss(self, outputs, targets):
        return (outputs - targets).square().mean()


class LoggedSgd(torch.optim.SGD):
    """Logs the rate and the dials of every step."""

    def __init__(self, params, lr, latest, log):
        super().__init__(params, lr)
        self.latest = Path(latest)
        self.log = log

    def step(self, closure=None):
        with open(self.log, "a") as log:
            print(self.param_groups[0]["lr"], self.latest.read_text(), file=log)
        super().step()


def build():
    return nn.Linear(1, 1)
'''


def test_a_plain_loop_under_a_schedule_takes_the_rates_and_dials_of_train(tmp_path):
    (tmp_path / "echo.py").write_text(ECHO)
    code = tmp_path / "echo.py"
    latest = str(tmp_path / "latest")
    dials = {"size": {"easy": 1, "target": 9}, "noise": {"easy": 0.01, "target": 1.0, "log": True}}
    recipe = {
        "task": {"factory": f"{code}:Echo", "args": {"latest": latest}, "dials": dials},
        "model": {"factory": f"{code}:build"},
        "training": {
            "batch_size": 5,
            "optimizer": f"{code}:LoggedSgd",
            "optimizer_args": {"latest": latest, "log": str(tmp_path / "log")},
        },
        "curriculum": {"windows": 3, "curve": {"noise": 2}, "total_steps": 45, "tilt": 2, "replay": 0.3},
        "evaluation": {"validation": 20, "per_pixel": 1},
    }
    trained(load_recipe(recipe)[0])

    schedule = sortsweep.Schedule.load(recipe)
    optimizer = torch.optim.SGD(torch.nn.Linear(1, 1).parameters())
    scheduler = schedule.lr_scheduler(optimizer)
    steps = []
    for step in schedule:
        steps.append(f"{optimizer.param_groups[0]['lr']} {step.dials['size']} {step.dials['noise']}")
        optimizer.step()
        scheduler.step()
    assert (tmp_path / "log").read_text().splitlines() == steps
    assert {step.dials["size"] for step in schedule[-10:]} == {1, 5, 9}  # The last window replays both earlier ones.


def test_addition_from_tune_to_a_trained_model(ray_cluster, runs, tmp_path):
    overrides = {
        "curriculum.total_steps": 12,
        "curriculum.start": 1,
        "model.args.width": {"values": [6, 8]},  # Four heads do not divide 6.
        "evaluation": {"validation": 50, "test": 50, "per_pixel": 1},
        "sweep.parallel": 1,
    }
    listener = Heard()
    status = sortsweep.tune(ROOT / "search_spaces/addition.yaml", overrides, trials=4, runs=runs, listener=listener)
    assert status["counts"]["complete"] == 4
    assert {trial["params"]["model.args.width"] for trial in status["trials"]} == {8}
    assert set(status["best_metrics"]) == {"loss", "accuracy", "parameters", "flops"}
    losses = [status["trials"][number]["metrics"]["loss"] for number in status["ranking"]]
    assert losses == sorted(losses)
    assert "λ" not in listener.text

    windows = sortsweep.dataframe("addition", windows=True, runs=runs).query("trial == 0")
    assert windows["digits"].iloc[[0, -1]].tolist() == [1, 6]
    step_flops = windows["flops"].diff().fillna(windows["flops"]) / windows["steps"].diff().fillna(windows["steps"])
    assert step_flops.iloc[-1] > 3 * step_flops.iloc[0]

    client = MlflowClient(sqlite_uri(runs / "mlflow.db"))
    run_id = status["trials"][0]["mlflow_run_id"]
    assert [row.value for row in client.get_metric_history(run_id, "window/digits")] == windows["digits"].tolist()
    assert len(client.list_artifacts(run_id, "heatmaps")) == 2 * len(windows)

    best_file = tmp_path / "best.yaml"
    sortsweep.best("addition", best_file, runs=runs)
    assert best_file.read_text().count("class Addition") == 1
    assert "sigma" not in best_file.read_text()
    sortsweep.best("addition", tmp_path / "schedule.csv", runs=runs)
    rows = list(csv.DictReader((tmp_path / "schedule.csv").read_text().splitlines()))
    assert [float(row["lr"]) for row in rows] == [step.lr for step in sortsweep.Schedule.load(best_file)]

    out, err = cli("train", best_file, "--runs", runs)
    assert f"loss {status['best_metrics']['loss']:.4f}" in out
    assert "(reused)" not in err
    assert "sortsweep sort" not in out
    further = sortsweep.evaluate(runs / "trained/best", {"task.dials.digits.target": 8}, allow_factory=True)
    assert further["metrics"]["loss"] != status["best_metrics"]["loss"]


@pytest.mark.slow
def test_noisy_digits_are_confirmed_beside_the_other_orders(ray_cluster, runs):
    overrides = {"curriculum.total_steps": 20, "curriculum.windows": 2}
    sortsweep.tune(ROOT / "search_spaces/noisy_digits.yaml", overrides, trials=2, runs=runs)
    confirmation = sortsweep.confirm("noisy_digits", top=1, seeds=2, runs=runs)
    names = [candidate["name"] for candidate in confirmation["candidates"]]
    assert names[1:] == ["control", "even steps", "hard first", "random order"]
    # The test set has 400 clean examples.
    assert all(round(400 * score, 6).is_integer() for score in confirmation["candidates"][0]["scores"])
    assert "With the hardest examples first" in (runs / "sweeps/noisy_digits/report.html").read_text()


@pytest.mark.quick
def test_a_task_needs_only_a_loss(ray_cluster, runs, tmp_path):
    source = (ROOT / "search_spaces/parity.py").read_text().replace("def metrics(", "def unused(")
    (tmp_path / "parity.py").write_text(source)
    space = (ROOT / "search_spaces/parity.yaml").read_text().replace(', objective: "max:margin"', "")
    (tmp_path / "parity.yaml").write_text(space)
    overrides = {"curriculum.total_steps": 6, "sweep.parallel": 1}
    status = sortsweep.tune(tmp_path / "parity.yaml", overrides, trials=2, runs=runs)
    assert status["objectives"] == ["min:loss"]
    assert status["best_metrics"]["loss"] == min(trial["metrics"]["loss"] for trial in status["trials"])
