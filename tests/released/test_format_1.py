"""A runs folder that the release wrote: a finished and confirmed sweep, an interrupted one, and a model."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from driving import cli, space_file, states
from released.record import ARRAY, BASE, FINISHED

import sortsweep
from benchmarks import audit
from sortsweep.tracking.database import open_database
from sortsweep.utils.folders import RunsFolder

STORED = json.loads(Path(__file__).with_name("stored.json").read_text())


def holds(found, old):
    """Whether all of `old` is in `found`, which may have more fields."""
    if isinstance(old, dict):
        return all(key in found and holds(found[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(found) == len(old) and all(map(holds, found, old))
    return found == old


def test_it_holds_no_path_of_a_real_machine(released_runs):
    content = b"".join(path.read_bytes() for path in released_runs.rglob("*") if path.is_file())
    assert set(re.findall(rb"file://(/\w+/\w+)", content)) == {b"/srv/example"}
    assert not re.search(rb"/(home|root|tmp|Users)/", content)


def test_status_and_best_are_what_they_were(released_runs):
    status = sortsweep.status("finished", runs=released_runs)
    assert holds(status, STORED["status of a sweep"] | {"folder": str(released_runs / "sweeps/finished")})
    assert (states(status), status["confirmed"]) == (["complete"] * 3 + ["pruned"], True)
    best = sortsweep.best("finished", runs=released_runs)
    assert holds(best, {key: value for key, value in STORED["best"].items() if key != "yaml"})
    assert states(sortsweep.status("interrupted", runs=released_runs)) == ["running"]
    audit.check_mlflow(released_runs, "finished")


def test_its_report_has_the_confirmation_and_the_maps(released_runs):
    report = sortsweep.report("finished", runs=released_runs)
    page = Path(report["report"]).read_text()
    assert report["attached"]
    assert f"{STORED['confirm']['candidates'][0]['mean']:.4f}" in page
    assert 'class="maps"' in page


def test_the_finished_sweep_is_extended(ray_cluster, released_runs):
    status = sortsweep.tune(BASE, FINISHED, trials=5, runs=released_runs)
    assert holds(status["trials"][:4], STORED["status of a sweep"]["trials"])
    assert status["trials"][4]["params"] == {"training.lr": 0.03}
    assert status["trials"][4]["state"] in ("complete", "pruned")
    audit.check_mlflow(released_runs, "finished")


def test_the_interrupted_sweep_goes_on(ray_cluster, released_runs):
    status = sortsweep.tune(released_runs / "sweeps/interrupted/space.yaml", runs=released_runs)
    assert states(status) == ["complete"]
    audit.check_mlflow(released_runs, "interrupted")
    audit.check_scores(released_runs, "interrupted")


def test_a_new_space_under_an_old_sweeps_name_gets_two_commands_that_work(released_runs, tmp_path):
    path = space_file(tmp_path / "finished.yaml", {})
    _, err = cli("tune", path, "--set", "training.optimizer=soap", "--runs", released_runs, status=2)
    old, new = (shlex.split(line)[1:] for line in err.splitlines() if line.startswith("  sortsweep tune"))
    assert json.loads(cli(*old, "--json")[0])["counts"]["pruned"] == 1
    started = json.loads(cli(*new, "--json")[0])
    assert (started["name"], states(started)) == ("finished-2", ["complete"])
    assert sortsweep.best("finished-2", runs=released_runs)["recipe"]["training"]["optimizer"] == "soap"


def test_its_model_sorts_and_scores_as_it_did(released_runs, tmp_path):
    import mlflow

    model = released_runs / "trained/model"
    np.save(tmp_path / "in.npy", ARRAY)
    sortsweep.sort(model, tmp_path / "in.npy", tmp_path / "out.npy")
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), STORED["sorted"], atol=1e-4)
    assert sortsweep.evaluate(model)["test"] == pytest.approx(STORED["train"]["test"], abs=2e-3)
    mlflow.set_tracking_uri(open_database(RunsFolder.at(released_runs)))
    logged = mlflow.pyfunc.load_model(STORED["train"]["mlflow_model_uri"])
    np.testing.assert_allclose(logged.predict(ARRAY), STORED["sorted"], atol=1e-4)


def test_cleaning_keeps_its_results(released_runs):
    assert sortsweep.clean(runs=released_runs)["windows_freed"] > 0
    assert holds(sortsweep.status("finished", runs=released_runs)["trials"], STORED["status of a sweep"]["trials"])
    assert sortsweep.clean("interrupted", runs=released_runs)["deleted_sweep"] == "interrupted"


@pytest.mark.parametrize("damaged", ["study.db", "space.yaml"])
def test_one_unreadable_sweep_does_not_break_the_others(released_runs, damaged):
    (released_runs / "sweeps/interrupted" / damaged).write_text("[")
    listed = sortsweep.status(runs=released_runs)
    assert [sweep["name"] for sweep in listed["sweeps"]] == ["finished"]
    assert damaged in listed["unreadable"]["interrupted"]
    cleaned = sortsweep.clean(runs=released_runs)
    assert (cleaned["windows_freed"] > 0, list(cleaned["unreadable"])) == (True, ["interrupted"])
    assert any(released_runs.glob("windows/*/*.partial"))  # it may be the damaged sweep's
    sortsweep.clean("interrupted", runs=released_runs)
    assert sortsweep.status(runs=released_runs)["unreadable"] == {}
