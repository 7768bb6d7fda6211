"""What must hold of a finished sweep, whatever happened to it on the way. The soak and the tests both ask."""

import uuid
from collections import Counter
from pathlib import Path

import psutil

import sortsweep
from benchmarks.common import NoStore
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Trial
from sortsweep.tracking.database import open_database
from sortsweep.utils.folders import RunsFolder

_MARK = "SORTSWEEP_AUDIT_MARK"


def new_mark() -> dict[str, str]:
    """Variables for a command. Its descendants inherit them, and so can be found after it has gone."""
    return {_MARK: uuid.uuid4().hex, "SPT_NOENV": "1"}  # or Ray's process titles would overwrite the environment


def marked_processes(mark: dict[str, str]) -> list[psutil.Process]:
    return [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get(_MARK) == mark[_MARK]]


def survivors(mark: dict[str, str], patience: float) -> list[psutil.Process]:
    psutil.wait_procs(marked_processes(mark), patience)
    return marked_processes(mark)


def _jobs(runs: Path, name: str) -> list[Trial]:
    return [job for trial in SweepFolder.find(RunsFolder.at(runs), name).trials() for job in trial.jobs]


def check_mlflow(runs: Path, name: str, uri: str | None = None) -> None:
    """One parent, one run a trial, none running, and each window's rows and pictures exactly once."""
    from mlflow import MlflowClient

    status, folder = sortsweep.status(name, runs=runs), RunsFolder.at(runs)
    client = MlflowClient(uri or open_database(folder))
    logged = {run.info.run_id: run for run in client.search_runs([status["mlflow_experiment_id"]])}
    run_ids = [seed["mlflow_run_id"] for trial in status["trials"] for seed in trial["seeds"]]
    assert set(logged) == {status["mlflow_run_id"], *run_ids}
    assert logged[status["mlflow_run_id"]].info.status == "FINISHED"
    for trial, run_id in zip(_jobs(runs, name), run_ids, strict=True):
        steps = list(range(1, len(trial.windows) + 1))
        run = logged[run_id]
        assert run.info.status == {"complete": "FINISHED", "failed": "FAILED", "pruned": "KILLED"}[trial.state]
        assert run.data.tags["mlflow.parentRunId"] == status["mlflow_run_id"]
        assert run.data.tags["sortsweep.state"] == trial.state
        for key in run.data.metrics:
            assert max(Counter(row.step for row in client.get_metric_history(run_id, key)).values()) == 1, key
        history = sorted((row.step, row.value) for row in client.get_metric_history(run_id, "target/accuracy"))
        assert history == [(window.number, window.metrics["accuracy"]) for window in trial.windows]
        maps = {file.path for file in client.list_artifacts(run_id, "heatmaps")}
        assert maps == {f"heatmaps/window_{step:02}.{ending}" for step in steps for ending in ("png", "npz")}
        images = [file.path for file in client.list_artifacts(run_id, "images") if file.path.endswith(".png")]
        assert sorted(int(path.split("+")[2]) for path in images) == ([0, *steps] if steps else [])


def check_scores(runs: Path, name: str) -> None:
    """Every window of every complete trial has the scores of a fresh training."""
    from sortsweep.training.curriculum import CurriculumRun
    from sortsweep.training.runtime import choose_runtime

    for trial in _jobs(runs, name):
        if trial.state == "complete":
            fresh = CurriculumRun(trial.recipe, choose_runtime(trial.recipe, threads=1), NoStore()).run()
            assert [window.metrics for window in trial.windows] == [window.metrics for window in fresh], trial.name


def finished_windows(runs: Path) -> dict[str, tuple[int, int]]:
    """A stamp of each stored window that changes if it is trained again."""
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in runs.glob("windows/*/*.record")}
