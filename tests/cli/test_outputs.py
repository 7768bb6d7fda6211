"""No command changes a file that it reads, or that the user did not name."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
import yaml
from driving import RATES, cli, space_file

import sortsweep
from benchmarks.common import command
from sortsweep.errors import BadInput


@pytest.fixture
def home(released_runs, tmp_path, monkeypatch):
    """The working directory. Its runs folder has the sweep `finished` and the training `model`."""
    home = tmp_path / "home"
    home.mkdir()
    shutil.move(released_runs, home / "runs")
    monkeypatch.chdir(home)
    space_file(home / "finished.yaml", RATES)
    np.save("in.npy", np.zeros((2, 4, 3), "f4"))
    np.savez("data.npz", mine=[1])
    (home / "link.html").symlink_to("runs/mlflow.db")
    return home


def file_contents(home):
    return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}


MODEL = "runs/trained/model"
REFUSED = [
    (lambda: sortsweep.best("finished", "finished.yaml"), "is a search space"),
    (lambda: sortsweep.best("finished", "runs/sweeps/finished/space.yaml"), "runs folder's own"),
    (lambda: sortsweep.best("finished", f"{MODEL}/recipe.yaml"), "runs folder's own"),
    (lambda: sortsweep.report("finished", "runs/mlflow.db"), r"not \.db"),
    (lambda: sortsweep.report("finished", "link.html"), "runs folder's own"),
    (lambda: sortsweep.report("finished", "page.docx"), r"writes \.html, \.htm, \.pdf files, not \.docx"),
    (lambda: sortsweep.report("finished", figures="out", figure_format="eps"), "--format needs"),
    (lambda: sortsweep.sort(MODEL, "in.npy", "in.npy"), "this command reads it"),
    (lambda: sortsweep.sort(MODEL, "in.npy", f"{MODEL}/model.safetensors"), r"not \.safetensors"),
    (lambda: sortsweep.evaluate(MODEL, output="maps.jpg"), r"not \.jpg"),
    (lambda: sortsweep.compare("finished", "model", output="finished.yaml"), r"not \.yaml"),
]


def test_inputs_and_stored_files_are_never_outputs(home):
    before = file_contents(home)
    for call, cause in REFUSED:
        with pytest.raises(BadInput, match=cause):
            call()
    assert file_contents(home) == before


def test_a_second_evaluation_replaces_the_picture_beside_its_arrays(home):
    sortsweep.evaluate(MODEL, output="again.npz")
    first_picture = (home / "again.png").read_bytes()
    second = sortsweep.evaluate(MODEL, {"task.sigma_min": 0.01}, output="again.npz")
    assert second["heatmap"] == str(home / "again.png")
    assert (home / "again.png").read_bytes() != first_picture
    assert sorted(path.name for path in home.glob("again*")) == ["again.npz", "again.png"]


def test_evaluate_writes_its_second_file_beside_the_named_one_and_overwrites_nothing(home):
    users_arrays = (home / "data.npz").read_bytes()
    results = [sortsweep.evaluate(MODEL, output=name) for name in ("data.png", "data.png", "data.pdf", "x.svg")]
    expected_names = ["data.maps1.npz", "data.maps1.npz", "data.maps1.npz", "x.npz"]
    assert [result["maps"] for result in results] == [str(home / name) for name in expected_names]
    assert (home / "data.npz").read_bytes() == users_arrays

    (home / "fig.png").write_text("mine")
    pictures = {sortsweep.evaluate(MODEL, output="fig.npz")["heatmap"] for _ in range(2)}
    assert pictures == {str(home / "fig.maps1.png")}
    assert (home / "fig.png").read_text() == "mine"

    assert (home / "data.png").read_bytes().startswith(b"\x89PNG")
    assert (home / "data.pdf").read_bytes().startswith(b"%PDF")
    assert (home / "x.svg").read_bytes().startswith(b"<?xm")


def test_standard_output_and_pipes_are_written_through(home):
    text = sortsweep.best("finished")["yaml"]
    assert cli("best", "finished", "-o", "/dev/stdout")[0] == text
    with (home / "log").open("w") as log:
        print("before", file=log, flush=True)
        subprocess.run(command("best", "finished", "-o", "/dev/stdout"), stdout=log, check=True)
    assert (home / "log").read_text() == f"before\n{text}"
    os.mkfifo("pipe")
    with subprocess.Popen(["cp", "pipe", "copy.npy"]):
        sortsweep.sort(MODEL, "in.npy", "pipe")
    assert np.load("copy.npy").shape == (2, 4, 3)


def test_a_recipe_reads_alike_in_both_yaml_versions_and_as_json(home):
    best = sortsweep.best("finished", "best.json")
    assert yaml.safe_load(best["yaml"]) == best["recipe"]
    assert json.loads((home / "best.json").read_text()) == best["recipe"] | {"x-verdict": best["verdict"]}


def test_every_figure_and_every_window_can_be_exported_with_its_data(home):
    written = sortsweep.report("finished", "report.pdf", figures="figures", figure_format="svg")["figures"]
    plots = {"confirmation", "leaders", "front", "schedules", "history", "score_by_training_lr"}
    file_names = {path.name for path in home.glob("figures/*")}
    assert {f"{plot}.{extension}" for plot in plots for extension in ("svg", "csv")} <= file_names
    assert len(written) == len(file_names)
    assert (home / "report.pdf").read_bytes().startswith(b"%PDF")

    trials = sortsweep.status("finished")["trials"]
    history = [row.split(",") for row in (home / "figures/history.csv").read_text().splitlines()[1:]]
    ranking_accuracies = [(trial["fresh"] or trial)["metrics"]["accuracy"] for trial in trials]
    assert [float(row[2]) for row in history] == ranking_accuracies

    out, _ = cli("status", "finished", "--windows", "--csv")
    header, *rows = out.splitlines()
    assert len(rows) == sum(trial["windows_trained"] + trial["windows_reused"] for trial in trials)
    assert header.startswith("trial,seed,state,window,")
    assert ",lambda,window_accuracy," in header
    assert header.endswith(",training.lr")
