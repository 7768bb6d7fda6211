"""Commands that are interrupted, killed or suspended, and commands that run side by side."""

import json
import os
import signal
import time
from contextlib import suppress

import psutil
import pytest
from driving import RATES, cli, faulty, finish, space_file, start, states, wait_until
from support import fresh_metrics

import sortsweep
from benchmarks import audit
from benchmarks.soak import soak
from sortsweep.config.loading import load_recipe
from sortsweep.engine import cluster
from sortsweep.tracking import ui
from sortsweep.utils.folders import RunsFolder
from sortsweep.utils.process import Interrupts

pytestmark = pytest.mark.slow


def steps(folder):
    """Return how many training steps the models of `faulty.py` have logged."""
    log = folder / "steps"
    return len(log.read_text().splitlines()) if log.exists() else 0


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_same_command_goes_on(runs, tmp_path, sent):
    path = space_file(tmp_path / "night.yaml", faulty(tmp_path, pause=0.1, point={"min": 0, "max": 2}))
    mark = audit.new_mark()
    process = start("tune", path, "--runs", runs, env=mark)
    wait_until(lambda: steps(tmp_path) > 24)
    process.send_signal(sent)
    finish(process, -sent if sent == signal.SIGKILL else 130)
    assert audit.survivors(mark, patience=5) == []
    assert "running" in states(sortsweep.status("night", runs=runs))

    stored = audit.finished_windows(runs)
    assert states(json.loads(cli("tune", path, "--runs", runs, "--json")[0])) == ["complete"] * 3
    assert stored.items() <= audit.finished_windows(runs).items()
    audit.check_mlflow(runs, "night")
    audit.check_scores(runs, "night")


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_ray_starts_is_an_interruption(runs, tmp_path, sent):
    mark = audit.new_mark()
    process = start("tune", space_file(tmp_path / "night.yaml", RATES), "--runs", runs, env=mark)
    wait_until(lambda: "gcs_server" in str(audit.marked_processes(mark)))
    process.send_signal(sent)
    assert "Interrupted" in finish(process, 130)[1]
    assert audit.survivors(mark, patience=5) == []


def test_ray_leaves_sigterm_to_sortsweep():
    with pytest.raises(KeyboardInterrupt), Interrupts() as interrupts, cluster.connect(None):
        signal.raise_signal(signal.SIGTERM)
        seconds_to_abort = signal.alarm(0)  # Ray's handler would have set an alarm.
    assert interrupts.requested
    assert seconds_to_abort == 0


def test_kills_during_the_first_start_lose_nothing(tmp_path):
    soak(tmp_path, kills=3, trials=2, seed=1, longest=12)


def test_train_resumes_within_a_window(runs, tmp_path):
    overrides = faulty(tmp_path, pause=0.1) | {"curriculum": {"windows": 1, "iterations": 15}}
    arguments = ("train", space_file(tmp_path / "r.yaml", overrides), "--device", "cpu", "--runs", runs, "--json")
    process = start(*arguments)
    wait_until(lambda: steps(tmp_path) > 20)
    process.terminate()
    finish(process, 130)
    result = json.loads(cli(*arguments)[0])
    assert steps(tmp_path) == 60 - 4  # Each of the two models leaves its first two steps out of the log.
    assert result["metrics"] == fresh_metrics(load_recipe(tmp_path / "r.yaml")[0])


def test_two_sweeps_run_beside_the_ui_and_clean(runs, tmp_path):
    slow = RATES | faulty(tmp_path, fault="held", pause=0.1) | {"sweep.trials": 6}
    paths = [space_file(tmp_path / f"{name}.yaml", slow) for name in ("one", "two")]
    with ui.serve_runs(RunsFolder.at(runs), ui.free_port(5300)):
        processes = [start("tune", path, "--runs", runs) for path in paths]
        wait_until(lambda: steps(tmp_path) and (runs / "sweeps/one/study.db").exists())
        assert "already running" in cli("tune", paths[0], "--runs", runs, status=2)[1]
        assert "already running" in cli("clean", "--sweep", "one", "--yes", "--runs", runs, status=2)[1]
        assert sortsweep.report("one", runs=runs)["report"].endswith("report.html")
        (tmp_path / "fixed").touch()
        # `clean` runs over and over until both sweeps have ended.
        wait_until(lambda: sortsweep.clean(runs=runs) and all(process.poll() is not None for process in processes))
    for process, name in zip(processes, ("one", "two"), strict=True):
        finish(process)
        assert states(sortsweep.status(name, runs=runs)) == ["complete"] * 6
        audit.check_mlflow(runs, name)
    audit.check_scores(runs, "two")


def restore_sighup():
    """Under `nohup`, the command would inherit an ignored SIGHUP."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture
def start_slow_sweep(runs, tmp_path):
    """A function that starts a sweep in its own process group, and returns once its job is in its second window."""

    def begin(*options):
        path = space_file(tmp_path / "slow.yaml", faulty(tmp_path, pause=0.4))
        process = start("tune", path, *options, "--runs", runs, start_new_session=True, preexec_fn=restore_sighup)
        wait_until(lambda: steps(tmp_path) > 8 or process.poll() is not None)
        return process

    return begin


def test_closing_the_terminal_saves_the_window_in_progress(start_slow_sweep, runs):
    process = start_slow_sweep()
    for _ in range(2):  # The shell sends one SIGHUP, and the kernel another.
        os.killpg(process.pid, signal.SIGHUP)
        time.sleep(0.05)
    finish(process, 130)
    assert any(runs.glob("windows/*/*.partial"))


def signal_all(processes, sent):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(sent)


def test_a_suspended_sweep_whose_output_is_closed_continues(start_slow_sweep, runs):
    process = start_slow_sweep("--set", "sweep.stall_seconds=8")
    process.stdout.close()
    process.stderr.close()
    driver = psutil.Process(process.pid)
    family = [driver, *driver.children(recursive=True)]
    signal_all(family, signal.SIGSTOP)
    time.sleep(10)  # This is longer than `stall_seconds`.
    signal_all(family, signal.SIGCONT)
    assert process.wait(200) == 0
    assert states(sortsweep.status("slow", runs=runs)) == ["complete"]
    assert "was silent" not in (runs / "sweeps/slow/sweep.log").read_text()
