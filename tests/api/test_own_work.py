"""Sweeps on a user's own tasks, models, data and earlier results, on a real Ray cluster."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from driving import ONE_WORKER, RATES, cli, project, serial_space, space, states
from support import ROOT, TINY, Heard

import sortsweep
from benchmarks import audit
from sortsweep.errors import BadInput

pytestmark = pytest.mark.usefixtures("ray_cluster")
SHORT = ONE_WORKER | {"curriculum.total_iterations": 6, "training.sequences": 256, "evaluation": TINY["evaluation"]}


@pytest.mark.slow
def test_a_task_that_is_not_sorting_is_tuned_confirmed_and_reported(runs):
    overrides = ONE_WORKER | {"curriculum.total_steps": 12, "evaluation": TINY["evaluation"], "sweep.seeds": 2}
    status = sortsweep.tune(ROOT / "search_spaces/parity.yaml", overrides, trials=3, runs=runs)
    margins = [status["trials"][number]["metrics"]["margin"] for number in status["ranking"]]
    assert margins == sorted(margins, reverse=True)
    assert status["references"]["chance"] is None
    audit.check_mlflow(runs, "parity")
    audit.check_scores(runs, "parity")

    confirmation = sortsweep.confirm("parity", top=1, seeds=2, runs=runs)
    assert confirmation["seeds"] == [1000, 1001]
    assert confirmation["candidates"][-1]["name"] == "even steps"
    assert "Test margin" in " ".join(confirmation["verdicts"])
    report = sortsweep.report("parity", runs=runs)
    assert 'class="maps"' in Path(report["report"]).read_text()

    # The commands that `train` suggests run as they are printed.
    out, _ = cli("train", runs / "sweeps/parity/best.yaml", "--runs", runs)
    _, _, suggestions = out.partition("Next:\n")
    commands, _, python = suggestions.partition("Or, in Python:\n")
    assert "sortsweep sort" not in commands
    for line in commands.splitlines():
        _, *arguments = shlex.split(line)
        cli(*arguments, cwd=runs)
    names = {"sortsweep": sortsweep}
    exec(python.strip(), names)
    assert names["model"].predict(np.ones((7, 40), dtype="float32")).shape == (7,)


def test_the_shipped_sorting_rule_is_tuned_without_a_published_reference(runs):
    status = sortsweep.tune(ROOT / "search_spaces/my_rule.yaml", SHORT, trials=2, runs=runs)
    assert states(status) == ["complete"] * 2
    assert status["references"]["published"] is None
    audit.check_mlflow(runs, "my_rule")
    audit.check_scores(runs, "my_rule")


def test_a_factory_finds_its_modules_and_files_in_a_worker(runs, tmp_path):
    status = sortsweep.tune(space(project(tmp_path)), runs=runs)
    assert states(status) == ["complete"]
    with pytest.raises(BadInput, match=r"model\.files\.parts/sizes\.py: the file was edited"):
        sortsweep.tune(space(project(tmp_path, width=6)), runs=runs)


@pytest.mark.slow
def test_new_work_starts_from_a_sweep_or_a_model_and_is_compared(runs):
    # A sweep that starts from another repeats its three best trials, and has to train only the fourth.
    first = sortsweep.tune(serial_space(RATES), trials=5, name="first", runs=runs)
    wider = serial_space({"training.lr": {"min": 1e-4, "max": 1, "log": True}})
    listener = Heard()
    second = sortsweep.tune(wider, trials=4, name="second", from_sweep="first", runs=runs, listener=listener)
    best_metrics = [first["trials"][number]["metrics"] for number in first["ranking"][:3]]
    assert [trial["metrics"] for trial in second["trials"][:3]] == best_metrics
    assert second["compute"]["windows_trained"] == 3
    assert "knows 2 more" in listener.text

    # At a learning rate of almost zero, a training that starts from a model keeps that model's scores.
    model = sortsweep.train(runs / "sweeps/first/best.yaml", runs=runs)
    frozen = {"curriculum.lambdas": [1e-4], "training.lr": 1e-30, "seed": 5}
    continued = sortsweep.train(TINY, frozen, init=model["model"], name="more", runs=runs)
    assert continued["test"] == model["test"]
    tuned = sortsweep.tune(space(frozen | {"model.init": Path(model["model"]).parent}), name="third", runs=runs)
    assert tuned["best_metrics"]["error"] == model["metrics"]["error"]
    with pytest.raises(BadInput, match=r"does not fit this model: the weight \S+ is \(8, 4\), and would be \(16, 4\)"):
        sortsweep.train(TINY, {"model.width": 16}, init=model["model"], runs=runs)

    worst = first["ranking"][-1]
    comparison = sortsweep.compare(f"first:{worst}", "first", "best", output=runs / "a.svg", runs=runs)
    assert comparison["ranking"] == [f"first:{first['best']}", "best", f"first:{worst}"]
    assert list(comparison["entries"][0]["values"]) == ["training.lr"]
    assert b"<svg" in (runs / "a.svg").read_bytes()

    sortsweep.train(TINY, {"task.sigma_min": 0.01}, name="easy", runs=runs)
    out, _ = cli("compare", "easy", "first", "--runs", runs)
    assert "not ranked, because they are scored on different tasks (task.sigma_min)" in out


@pytest.mark.slow
def test_a_sweep_on_recorded_data_follows_its_file_and_is_confirmed(runs, tmp_path):
    sequences = 0.2 * np.random.default_rng(0).normal(size=(2000, 4, 3)).astype("f4")
    np.savez(tmp_path / "old.npz", sequences=sequences, scores=sequences[..., 0])
    recorded = ONE_WORKER | RATES | {"curriculum.lambdas": [0.2, 1e-4]}
    sortsweep.tune(TINY, recorded | {"task.data": tmp_path / "old.npz"}, trials=1, runs=runs)

    (tmp_path / "old.npz").rename(tmp_path / "new.npz")
    status = sortsweep.tune(TINY, recorded | {"task.data": tmp_path / "new.npz", "sweep.seeds": 2}, trials=1, runs=runs)
    assert [seed["state"] for seed in status["trials"][0]["seeds"]] == ["complete"] * 2

    confirmation = sortsweep.confirm("sweep", top=1, seeds=1, runs=runs)
    even_steps = confirmation["candidates"][-1]["recipe"]
    assert even_steps["task"]["data"] == str(tmp_path / "new.npz")
    assert even_steps["curriculum"]["lambdas"][0] == 0.2
