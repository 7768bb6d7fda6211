"""Jobs that fail, and workers that die or hang, while the rest of the sweep continues."""

import os
import re
import signal
import threading
import time

import optuna
import pytest
from driving import faulty, space, states, wait_until
from support import Heard, tiny

import sortsweep
from benchmarks import audit
from sortsweep.config.schema import Sweep
from sortsweep.engine.job_output import FIRST_LINES, LAST_LINES
from sortsweep.errors import SortsweepError
from sortsweep.runner.session import Session
from sortsweep.search.study import Study
from sortsweep.search.trial import Proposal
from sortsweep.utils.files import sqlite_uri
from sortsweep.utils.folders import RunsFolder

pytestmark = pytest.mark.usefixtures("ray_cluster")


def with_faults(folder, *faults, **args):
    """Return a space with one trial for each of these faults of `faulty.py`, in this order."""
    in_order = {"sweep.start_from": [{"model.args.fault": fault} for fault in faults]}
    return space(faulty(folder, fault={"values": list(faults)}, **args) | in_order)


def test_failed_trials_are_marked_and_can_be_retried(runs, tmp_path):
    mixed = with_faults(tmp_path, "none", "nan", "error", "memory")
    status = sortsweep.tune(mixed, trials=4, runs=runs)
    assert states(status) == ["complete", "failed", "failed", "failed"]
    reasons = ["diverged (NaN) in window 2", "ValueError: =a fault", "out of memory"]
    for trial, reason in zip(status["trials"][1:], reasons, strict=True):
        assert trial["reason"].startswith(reason)
    assert status["ranking"] == [0]
    study = optuna.load_study(study_name=None, storage=sqlite_uri(runs / "sweeps/sweep/study.db"))
    assert study.trials[1].value == 0.25  # A trial that diverged scores chance.
    assert study.trials[2].state.name == "FAIL"
    audit.check_mlflow(runs, "sweep")

    (tmp_path / "fixed").touch()
    assert sortsweep.tune(mixed, trials=4, runs=runs)["trials"] == status["trials"]
    assert states(sortsweep.tune(mixed, trials=4, retry_failed=True, runs=runs)) == ["complete"] * 4
    audit.check_mlflow(runs, "sweep")
    audit.check_scores(runs, "sweep")


NOISY_SOURCE = """
import sys, warnings
import torch

class Task:
    def draw(self, count, generator, split, length):
        inputs = torch.randn(count, length, 3, generator=generator)
        return inputs, inputs
    def loss(self, predictions, targets):
        return (predictions - targets).square().mean((1, 2))
    def metrics(self, predictions, targets):
        return {"accuracy": (predictions * targets > 0).float().mean((1, 2))}

class Model(torch.nn.Linear):
    def __init__(self, role):
        super().__init__(3, 3)
        print("building", role)
        self.role = role
        self.steps = 0
    def forward(self, inputs):
        self.steps += self.training
        if self.training and self.steps == 12:
            warnings.warn("the same warning")
            for number in range(100_000 if self.role == "flood" else 1):
                print(self.role, "line", number)
            print("last words of", self.role, end="", file=sys.stderr)
            if self.role == "crash":
                raise ValueError("crashed")
        return super().forward(inputs)
"""


def test_what_a_trial_prints_reaches_the_log_under_its_name(runs, tmp_path):
    source = tmp_path / "noisy.py"
    source.write_text(NOISY_SOURCE)
    roles = ["flood", "calm", "crash"]
    noisy = {
        "task": {"factory": f"{source}:Task", "dials": {"length": {"easy": 1, "target": 4}}},
        "model": {"factory": f"{source}:Model", "args": {"role": {"values": roles}}},
        "curriculum": {"windows": 3, "total_steps": 24},
        "evaluation": {"validation": 200, "test": 200, "per_pixel": 1},
        "sweep": {
            "start_from": [{"model.args.role": role} for role in roles],
            "parallel": 1,  # One worker then runs all the trials.
        },
    }
    status = sortsweep.tune(noisy, name="sweep", trials=3, runs=runs)
    assert states(status) == ["complete", "complete", "failed"]

    log = (runs / "sweeps/sweep/sweep.log").read_text()
    for number, role in enumerate(roles):
        assert set(re.findall(rf"^(trial \d): .*\b{role}\b", log, re.MULTILINE)) == {f"trial {number}"}
        for line in (f"building {role}", f"{role} line 0", f"last words of {role}"):
            assert f"trial {number}: {line}\n" in log
        assert re.search(rf"^trial {number}: .*UserWarning: the same warning", log, re.MULTILINE)
    assert "trial 0: flood line 99999\n" in log
    assert re.search(r"trial 0: \[\d+ lines are left out", log)
    assert log.count("trial 0: ") == FIRST_LINES + LAST_LINES + 2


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
    listener = Heard()
    unreliable = with_faults(tmp_path, "die", "hang")
    status = sortsweep.tune(unreliable, {"sweep.stall_seconds": 20}, runs=runs, listener=listener)
    assert states(status) == ["complete", "complete"]
    assert "died" in listener.text
    assert "was silent for 20 s" in listener.text
    # Each job logs 10 steps before its fault, and 14 when it resumes, since its first window is not trained again.
    assert len((tmp_path / "steps").read_text().splitlines()) == 2 * (10 + 14)
    audit.check_mlflow(runs, "sweep")
    audit.check_scores(runs, "sweep")


@pytest.mark.slow
def test_a_worker_that_hangs_while_it_builds_its_model_is_replaced(runs, tmp_path):
    listener = Heard()
    hanging = space(faulty(tmp_path, fault="hang_in_build") | {"sweep.stall_seconds": 20})
    assert states(sortsweep.tune(hanging, runs=runs, listener=listener)) == ["complete"]
    assert (tmp_path / "hang_in_build").exists()
    assert "was silent for 20 s" in listener.text


def test_rounds_and_diverged_jobs_keep_their_workers(runs, tmp_path):
    def proposals(*points):
        recipes = [tiny(faulty(tmp_path, fault=fault, point=point, pause=0.02)) for fault, point in points]
        return [Proposal(recipe, label=f"job {recipe.model.args}") for recipe in recipes]

    sweep = Sweep.model_validate({"parallel": 2, "resources": {"cpus": 0.5}})
    with Session(RunsFolder.at(runs), Heard()) as session, session.open(runs / "rounds", "rounds"):
        # Each of the first two jobs waits for the other, so both workers are up when they end.
        jobs = session.run_list(proposals(("meet", 0), ("meet", 1)), sweep, "first")
        jobs += session.run_list(proposals(("nan", 2)), sweep, "second")
        jobs += session.run_list(proposals(("meet", 3), ("meet", 4)), sweep, "third")
    assert [job.state for job in jobs] == ["complete", "complete", "failed", "complete", "complete"]
    assert jobs[2].diverged
    workers = (tmp_path / "workers").read_text().split()
    assert len(workers) == 5
    assert set(workers[:2]) == set(workers[3:])


@pytest.mark.slow
@pytest.mark.parametrize(("presses", "pause"), [(1, 1), (2, 0)])
def test_ctrl_c_ends_a_round_and_its_tuner(runs, tmp_path, presses, pause):
    """The first Ctrl-C lets a slow job save. The second does not wait for a job that is stuck."""

    def press():
        # A job that is not stuck yet would stop at the first Ctrl-C, and the second would hit pytest.
        wait_until((tmp_path / ("workers" if presses == 1 else "held")).exists)
        for _ in range(presses):
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.5)

    proposal = Proposal(tiny(faulty(tmp_path, fault="held", pause=pause)))
    session = Session(RunsFolder.at(runs), Heard())
    with pytest.raises(KeyboardInterrupt), session, session.open(runs / "rounds", "rounds"):
        threading.Thread(target=press, daemon=True).start()
        session.run_list([proposal], Sweep(), "only")
    (tmp_path / "fixed").touch()
    assert session.study.jobs[0].state == "running"
    assert "tune" not in [thread.name for thread in threading.enumerate()]
    assert any(runs.glob("windows/*/*.partial")) == (presses == 1)


@pytest.mark.slow
def test_a_trial_that_always_kills_its_worker_fails(runs, tmp_path):
    status = sortsweep.tune(with_faults(tmp_path, "none", "always_die", at=3), runs=runs)
    assert states(status) == ["complete", "failed"]
    assert "3 times in a row" in status["trials"][1]["reason"]


def test_a_change_of_the_training_code_gives_a_warning(runs):
    sortsweep.tune(space({}), runs=runs)
    with Study(runs / "sweeps/sweep") as study:
        study.set_code("0123456789ab")
    listener = Heard()
    sortsweep.tune(space({}), runs=runs, listener=listener)
    assert "training code has changed" in listener.text
