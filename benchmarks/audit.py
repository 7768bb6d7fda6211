"""Checks that must hold for a finished sweep, whatever happened to it on the way. The soak and the tests use them."""

import uuid
from collections import Counter
from pathlib import Path
from typing import Any

import psutil

import sortsweep
from benchmarks.common import NoStore
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Job, all_jobs
from sortsweep.tracking.database import open_database
from sortsweep.utils.folders import RunsFolder

_MARK_VARIABLE = "SORTSWEEP_AUDIT_MARK"
_MLFLOW_STATUS = {"complete": "FINISHED", "failed": "FAILED", "pruned": "KILLED"}


def new_mark() -> dict[str, str]:
    """Return environment variables for a command. Its descendants inherit them, so they can be found after it ends."""
    # Without SPT_NOENV, Ray's process titles would overwrite the environment.
    return {_MARK_VARIABLE: uuid.uuid4().hex, "SPT_NOENV": "1"}


def marked_processes(mark: dict[str, str]) -> list[psutil.Process]:
    marked = []
    for process in psutil.process_iter(["environ"]):
        environment = process.info["environ"] or {}
        if environment.get(_MARK_VARIABLE) == mark[_MARK_VARIABLE]:
            marked.append(process)
    return marked


def survivors(mark: dict[str, str], patience: float) -> list[psutil.Process]:
    """Wait up to `patience` seconds for the marked processes to end, and return those that are left."""
    psutil.wait_procs(marked_processes(mark), patience)
    return marked_processes(mark)


def check_mlflow(runs: Path, name: str, uri: str | None = None) -> None:
    """Check that MLflow has one parent run and one run for each job, all ended, and has every window exactly once."""
    from mlflow import MlflowClient

    status = sortsweep.status(name, runs=runs)
    client = MlflowClient(uri or open_database(RunsFolder.at(runs)))
    runs_by_id = {run.info.run_id: run for run in client.search_runs([status["mlflow_experiment_id"]])}
    parent_id = status["mlflow_run_id"]
    job_run_ids = [seed["mlflow_run_id"] for trial in status["trials"] for seed in trial["seeds"]]
    assert set(runs_by_id) == {parent_id, *job_run_ids}
    assert runs_by_id[parent_id].info.status == "FINISHED"

    for job, run_id in zip(_jobs(runs, name), job_run_ids, strict=True):
        run = runs_by_id[run_id]
        assert run.info.status == _MLFLOW_STATUS[job.state]
        assert run.data.tags["mlflow.parentRunId"] == parent_id
        assert run.data.tags["sortsweep.state"] == job.state
        _check_metrics(client, run, job)
        _check_heatmaps(client, run_id, job)


def _check_metrics(client: Any, run: Any, job: Job) -> None:
    run_id = run.info.run_id
    for key in run.data.metrics:
        rows_per_step = Counter(row.step for row in client.get_metric_history(run_id, key))
        assert max(rows_per_step.values()) == 1, key
    history = sorted((row.step, row.value) for row in client.get_metric_history(run_id, "target/accuracy"))
    assert history == [(window.number, window.metrics["accuracy"]) for window in job.windows]


def _check_heatmaps(client: Any, run_id: str, job: Job) -> None:
    steps = list(range(1, len(job.windows) + 1))
    heatmaps = {file.path for file in client.list_artifacts(run_id, "heatmaps")}
    assert heatmaps == {f"heatmaps/window_{step:02}.{suffix}" for step in steps for suffix in ("png", "npz")}

    # MLflow names a logged image `KEY+step+STEP+...`. Step 0 is the untrained model.
    images = [file.path for file in client.list_artifacts(run_id, "images") if file.path.endswith(".png")]
    image_steps = sorted(int(path.split("+")[2]) for path in images)
    assert image_steps == ([0, *steps] if steps else [])


def check_scores(runs: Path, name: str) -> None:
    """Check that every window of every complete job has the scores of a fresh training."""
    from sortsweep.trainer.curriculum import CurriculumRun
    from sortsweep.trainer.runtime import choose_runtime

    for job in _jobs(runs, name):
        if job.state == "complete":
            fresh_windows = CurriculumRun(job.recipe, choose_runtime(job.recipe, threads=1), NoStore()).run()
            assert [window.metrics for window in job.windows] == [window.metrics for window in fresh_windows], job.name


def finished_windows(runs: Path) -> dict[str, tuple[int, int]]:
    """Return a stamp for each stored window. The stamp changes if the window is trained again."""
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in runs.glob("windows/*/*.record")}


def _jobs(runs: Path, name: str) -> list[Job]:
    return all_jobs(SweepFolder.find(RunsFolder.at(runs), name).trials())
