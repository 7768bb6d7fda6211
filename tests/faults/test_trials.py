"""Faults inside a sweep."""

import optuna
import pytest
from driving import faulty, space, states
from support import Heard

import sortsweep
from benchmarks import audit
from sortsweep.errors import SortsweepError
from sortsweep.search.study import Study
from sortsweep.utils.files import sqlite_uri

pytestmark = pytest.mark.usefixtures("ray_cluster")


def with_faults(folder, *faults, **args):
    first = {"sweep.start_from": [{"model.args.fault": fault} for fault in faults]}
    return space(faulty(folder, fault={"values": list(faults)}, **args) | first)


def test_failed_trials_are_marked_and_can_be_retried(runs, tmp_path):
    mixed = with_faults(tmp_path, "none", "nan", "error", "memory")
    status = sortsweep.tune(mixed, trials=4, runs=runs)
    assert states(status) == ["complete", "failed", "failed", "failed"]
    reasons = ["diverged (NaN) in window 2", "ValueError: =a fault", "out of memory"]
    assert all(t["reason"].startswith(reason) for t, reason in zip(status["trials"][1:], reasons, strict=True))
    assert status["ranking"] == [0]
    told = optuna.load_study(study_name=None, storage=sqlite_uri(runs / "sweeps/sweep/study.db")).trials
    assert (told[1].value, told[2].state.name) == (0.25, "FAIL")  # chance
    audit.check_mlflow(runs, "sweep")

    (tmp_path / "mended").touch()
    assert sortsweep.tune(mixed, trials=4, runs=runs)["trials"] == status["trials"]
    assert states(sortsweep.tune(mixed, trials=4, retry_failed=True, runs=runs)) == ["complete"] * 4
    audit.check_mlflow(runs, "sweep")
    audit.check_scores(runs, "sweep")


def test_a_sweep_in_which_nothing_works_stops_early(runs, tmp_path):
    hopeless = space(faulty(tmp_path, fault="error", at=3, point={"min": 0, "max": 99}))
    with pytest.raises(SortsweepError, match=r"the first \d+ trials all failed: ValueError"):
        sortsweep.tune(hopeless, trials=100, runs=runs)
    assert len(sortsweep.status("sweep", runs=runs)["trials"]) < 100
    with pytest.raises(SortsweepError, match="has finished yet"):
        sortsweep.best("sweep", runs=runs)
    sortsweep.report("sweep", tmp_path / "page.html", runs=runs)
    page = (tmp_path / "page.html").read_text()
    assert "&lt;b&gt;the model" in page
    assert "<b>the model" not in page


@pytest.mark.slow
def test_killed_and_hung_workers(runs, tmp_path):
    heard = Heard()
    status = sortsweep.tune(
        with_faults(tmp_path, "die", "hang"), {"sweep.stall_seconds": 10}, runs=runs, listener=heard
    )
    assert states(status) == ["complete", "complete"]
    assert "died" in heard.text and "was silent for 10 s" in heard.text
    assert len((tmp_path / "steps").read_text().splitlines()) == 2 * (10 + 14)  # the first window only once
    audit.check_mlflow(runs, "sweep")
    audit.check_scores(runs, "sweep")


@pytest.mark.slow
def test_a_trial_that_always_kills_its_worker_fails(runs, tmp_path):
    status = sortsweep.tune(with_faults(tmp_path, "none", "always_die", at=3), runs=runs)
    assert states(status) == ["complete", "failed"]
    assert "3 times in a row" in status["trials"][1]["reason"]


def test_a_change_of_the_training_code_is_told(runs):
    sortsweep.tune(space({}), runs=runs)
    with Study(runs / "sweeps/sweep") as study:
        study.set_code("0123456789ab")
    heard = Heard()
    sortsweep.tune(space({}), runs=runs, listener=heard)
    assert "training code has changed" in heard.text
