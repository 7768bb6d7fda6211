"""Files of the runs folder that are lost or damaged, and weights that outgrow `sweep.max_disk`."""

import shlex
import subprocess

import pytest
from driving import RATES, serial_space, space, states
from support import Heard

import sortsweep
from benchmarks import audit
from sortsweep.errors import BadInput, SortsweepError

pytestmark = pytest.mark.usefixtures("ray_cluster")
GRID = serial_space({"training.lr": {"values": [0.01, 0.02]}})


def truncate_to_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def test_a_sweep_recovers_from_each_damaged_file(runs):
    first = sortsweep.tune(GRID, runs=runs)
    folder = runs / "sweeps/sweep"

    for damage in (lambda path: path.unlink(), lambda path: path.write_text(""), lambda path: path.write_text("[")):
        damage(folder / "space.yaml")
        with pytest.raises(BadInput, match=r"(?s)space\.yaml.*original file writes it again"):
            sortsweep.status("sweep", runs=runs)
        with pytest.raises(
            BadInput, match=r"space\.yaml is missing or damaged, and the sweep's trials are not of this"
        ):
            sortsweep.tune(GRID, {"task.sigma_min": 1e-3}, runs=runs)
    assert sortsweep.tune(GRID, runs=runs)["trials"] == first["trials"]

    truncate_to_half(runs / "mlflow.db")
    listener = Heard()
    sortsweep.tune(GRID, runs=runs, listener=listener)
    assert "mlflow.db was damaged" in listener.text
    assert len(list(runs.glob("mlflow.damaged-*.db"))) == 1
    audit.check_mlflow(runs, "sweep")

    truncate_to_half(folder / "study.db")
    with pytest.raises(SortsweepError, match=r"study\.db is damaged") as refusal:
        sortsweep.tune(GRID, runs=runs)
    suggested_command = str(refusal.value).splitlines()[-1]
    subprocess.run(shlex.split(suggested_command), check=True)
    again = sortsweep.tune(GRID, runs=runs)
    assert again["best_metrics"] == first["best_metrics"]
    assert again["compute"]["windows_trained"] == 0


def test_clean_spares_another_sweep_that_was_given_the_same_experiment_id(runs):
    old = sortsweep.tune(space({}), name="a", runs=runs)
    (runs / "mlflow.db").unlink()
    assert sortsweep.tune(space({}), name="b", runs=runs)["mlflow_experiment_id"] == old["mlflow_experiment_id"]
    sortsweep.clean("a", runs=runs)
    audit.check_mlflow(runs, "b")


@pytest.mark.slow
def test_max_disk_keeps_the_weights_most_likely_to_be_used(runs):
    tree = serial_space({"curriculum.lambdas": [1, {"values": [0.3, 0.1, 0.03]}, 1e-4]})
    sortsweep.tune(tree, trials=1, runs=runs)
    size = max(path.stat().st_size for path in runs.glob("windows/*/*.weights"))
    status = sortsweep.tune(tree, {"sweep.max_disk": f"{4 * size}B"}, trials=3, runs=runs)
    assert states(status) == ["complete"] * 3
    kept = {path.stem for path in runs.glob("windows/*/*.weights")}
    windows = sortsweep.train(runs / "sweeps/sweep/best.yaml", runs=runs)["windows"]
    assert len(kept) == 4
    assert {windows[0]["key"], windows[-1]["key"]} <= kept


def test_max_disk_holds_even_if_a_running_trial_needs_more(runs):
    listener = Heard()
    status = sortsweep.tune(space({"sweep.max_disk": "100B"}), runs=runs, listener=listener)
    assert states(status) == ["complete"]
    assert not any(runs.glob("windows/*/*.weights"))
    assert listener.text.count("sweep.max_disk has no room") == 1


@pytest.mark.slow
def test_the_estimate_of_the_disk_is_near_what_a_sweep_stores(runs):
    wide = serial_space(RATES | {"model.width": 256, "training.keep_optimizer": True, "sweep.trials": 2})
    sortsweep.tune(wide, runs=runs)
    stored = sum(path.stat().st_size for path in runs.rglob("*") if path.is_file())
    assert sortsweep.check(wide, estimate=True)["estimate"]["disk_bytes"] == pytest.approx(stored, rel=0.3)
