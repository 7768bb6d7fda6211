"""A user's tasks, data and earlier results, through real Ray."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from driving import RATES, cli, project, space, states
from support import ROOT, TINY, Heard

import sortsweep
from benchmarks import audit
from sortsweep.errors import BadInput

pytestmark = pytest.mark.usefixtures("ray_cluster")
SHORT = {"curriculum.total_iterations": 6, "training.sequences": 256, "evaluation": TINY["evaluation"]}


def test_a_task_that_is_not_sorting_is_tuned_confirmed_and_reported(runs):
    status = sortsweep.tune(ROOT / "search_spaces/parity.yaml", SHORT | {"sweep.seeds": 2}, trials=3, runs=runs)
    margins = [status["trials"][number]["metrics"]["margin"] for number in status["ranking"]]
    assert (margins == sorted(margins, reverse=True), status["references"]["chance"]) == (True, None)
    audit.check_mlflow(runs, "parity")
    audit.check_scores(runs, "parity")
    confirmation = sortsweep.confirm("parity", top=1, seeds=2, runs=runs)
    assert confirmation["seeds"] == [2, 3]
    assert any("minus control, in test margin" in line for line in confirmation["verdicts"])
    assert 'class="maps"' in Path(sortsweep.report("parity", runs=runs)["report"]).read_text()
    out, _ = cli("train", runs / "sweeps/parity/best.yaml", "--runs", runs)
    np.save(runs / "in.npy", np.ones((7, 40, 1)))
    for line in out.partition("Next:\n")[2].splitlines():
        cli(*shlex.split(line)[1:], cwd=runs)
    assert np.load(runs / "out.npy").shape == (7,)


def test_the_shipped_rule(runs):
    status = sortsweep.tune(ROOT / "search_spaces/my_rule.yaml", SHORT, trials=2, runs=runs)
    assert (states(status), status["references"]["published"]) == (["complete"] * 2, None)
    audit.check_mlflow(runs, "my_rule")
    audit.check_scores(runs, "my_rule")


def test_a_factory_finds_its_modules_and_files_in_a_worker(runs, tmp_path):
    assert states(sortsweep.tune(space(project(tmp_path)), runs=runs)) == ["complete"]
    with pytest.raises(BadInput, match=r"model\.files\.parts/sizes\.py: the file was edited"):
        sortsweep.tune(space(project(tmp_path, width=6)), runs=runs)


def test_going_on_from_a_model_and_from_a_sweep_and_comparing(runs):
    first = sortsweep.tune(space(RATES), trials=5, name="first", runs=runs)
    wider, heard = space({"training.lr": {"min": 1e-4, "max": 1, "log": True}}), Heard()
    second = sortsweep.tune(wider, trials=4, name="second", from_sweep="first", runs=runs, listener=heard)
    assert [t["metrics"] for t in second["trials"][:3]] == [first["trials"][k]["metrics"] for k in first["ranking"][:3]]
    assert (second["compute"]["windows_trained"], "knows 2 more" in heard.text) == (3, True)

    model = sortsweep.train(runs / "sweeps/first/best.yaml", runs=runs)
    still = {"curriculum.lambdas": [1e-4], "training.lr": 1e-30, "seed": 5}
    assert sortsweep.train(TINY, still, init=model["model"], name="more", runs=runs)["test"] == model["test"]
    tuned = sortsweep.tune(space(still | {"model.init": Path(model["model"]).parent}), name="third", runs=runs)
    assert tuned["best_metrics"]["error"] == model["metrics"]["error"]
    with pytest.raises(BadInput, match=r"does not fit this model: the weight \S+ is \(8, 4\), and would be \(16, 4\)"):
        sortsweep.train(TINY, {"model.width": 16}, init=model["model"], runs=runs)

    worst = first["ranking"][-1]
    found = sortsweep.compare(f"first:{worst}", "first", "best", output=runs / "a.svg", runs=runs)
    assert found["ranking"] == [f"first:{first['best']}", "best", f"first:{worst}"]
    assert (list(found["entries"][0]["values"]), b"<svg" in (runs / "a.svg").read_bytes()) == (["training.lr"], True)
    sortsweep.train(TINY, {"task.sigma_min": 0.01}, name="easy", runs=runs)
    assert (
        "not ranked, because they are scored on different tasks (task.sigma_min)"
        in cli("compare", "easy", "first", "--runs", runs)[0]
    )


def test_a_sweep_on_recorded_data_follows_its_file_and_is_confirmed(runs, tmp_path):
    sequences = 0.2 * np.random.default_rng(0).normal(size=(2000, 4, 3)).astype("f4")
    np.savez(tmp_path / "old.npz", sequences=sequences, scores=sequences[..., 0])
    recorded = RATES | {"curriculum.lambdas": [0.2, 1e-4]}
    sortsweep.tune(TINY, recorded | {"task.data": tmp_path / "old.npz"}, trials=1, runs=runs)
    (tmp_path / "old.npz").rename(tmp_path / "new.npz")
    status = sortsweep.tune(TINY, recorded | {"task.data": tmp_path / "new.npz", "sweep.seeds": 2}, trials=1, runs=runs)
    assert [seed["state"] for seed in status["trials"][0]["seeds"]] == ["complete"] * 2
    paper = sortsweep.confirm("sweep", top=1, seeds=1, runs=runs)["candidates"][-1]["recipe"]
    assert (paper["task"]["data"], paper["curriculum"]["lambdas"][0]) == (str(tmp_path / "new.npz"), 0.2)
