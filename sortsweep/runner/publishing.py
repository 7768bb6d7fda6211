"""What MLflow shows of a whole sweep, and how commands that train nothing bring it up to date."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from sortsweep.config import choices
from sortsweep.config.identity import training_identity
from sortsweep.config.schema import Recipe
from sortsweep.errors import SortsweepError
from sortsweep.listener import Listener
from sortsweep.results import Status
from sortsweep.runner.status import sweep_status
from sortsweep.search.study import FILE_NAME, Study
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Job, Trial
from sortsweep.store.windows import FolderStore
from sortsweep.tracking import metric_keys
from sortsweep.tracking.database import resolve_tracking_uri
from sortsweep.tracking.descriptions import sweep_description
from sortsweep.tracking.pages import sweep_pages
from sortsweep.tracking.recorder import Destination, Outcome, read_ids, track
from sortsweep.tracking.view import PARENT, RunView, job_view
from sortsweep.utils import files
from sortsweep.utils.folders import RunsFolder

if TYPE_CHECKING:
    from sortsweep.reports.page import Report
    from sortsweep.tracking.experiment import Experiment

_LIVE_RANKS = 10
"""While a sweep runs, this many places of MLflow's table are exact. Keeping all exact would rewrite most runs often."""


def publish(
    folder: SweepFolder, runs: RunsFolder, uri: str | None, listener: Listener, content: Callable[[], dict[str, bytes]]
) -> bool:
    """Bring a sweep's runs up to date, and attach the files that `content` gives to its parent run.

    Returns whether the files were attached. If MLflow fails, the user gets only a warning.
    """
    if not (folder.path / FILE_NAME).exists():
        return False
    uri = _where_logged(folder, resolve_tracking_uri(uri, runs))
    with Study(folder.path) as study:
        destination = Destination(runs, uri, experiment_name=folder.name, group=study.uid, folder=folder.path)
        has_unfinished_jobs = any(job.state == "running" for job in study.jobs.values())

    lock = files.try_lock(folder.path / files.LOCK_NAME)
    attached = False

    def views(outcome: Outcome) -> list[RunView]:
        # A running sweep holds the lock and logs its runs itself, so it gets only the artifacts.
        if lock is None:
            return []
        # Nothing was trained, so this command cannot know whether the sweep's last launch ended in an error.
        parent, *jobs = sweep_views(folder, runs, outcome.state)
        return [replace(parent, keeps_bad_ending=True), *jobs]

    def attach(experiment: "Experiment") -> None:
        nonlocal attached
        experiment.attach(PARENT, content())
        attached = True

    with lock or nullcontext(), track(destination, listener, final_views=views, final_tasks=[attach]) as recorder:
        recorder.work_remains = has_unfinished_jobs
    return attached


def _where_logged(folder: SweepFolder, uri: str | None) -> str | None:
    """The tracking URI that the sweep was logged to. `uri` wins if it is the same place, since it has the password."""
    ids = read_ids(folder.path)
    if ids.experiment and not ids.are_from(uri):
        return ids.uri
    return uri


def sweep_views(folder: SweepFolder, runs: RunsFolder, state: str) -> list[RunView]:
    """The view of the parent run, in `state`, and then that of every job, as they stand while no job is training."""
    trials = folder.trials()
    status = sweep_status(folder, trials)
    if state == "complete" and trials and all(trial.state == "failed" for trial in trials):
        state = "failed"
    ranks = _ranks(status)
    objective = folder.space.sweep.main_objective
    jobs = [
        job_view(trial, job, objective=objective, interrupted=True, rank=ranks.get(trial.number))
        for trial in trials
        for job in trial.jobs
    ]
    return [_parent_view(folder, runs, status, state), *jobs]


def views_after_job(folder: SweepFolder, runs: RunsFolder, study: Study, job: Job) -> list[RunView]:
    """The views that change in a running sweep when `job` ends: the leaders' places, and the parent's answer."""
    trials = list(study.trials.values())
    status = sweep_status(folder, trials)
    ranks = _ranks(status)
    # The trial just behind the leaders may have been one of them until now.
    changed = {job.trial_number, *status["ranking"][: _LIVE_RANKS + 1]}
    objective = folder.space.sweep.main_objective
    views = [
        job_view(trial, trial.first_job, objective=objective, rank=ranks.get(trial.number))
        for trial in trials
        if trial.number in changed
    ]
    return [*views, _parent_view(folder, runs, status, "running")]


def _ranks(status: Status) -> dict[int, int]:
    return {number: rank for rank, number in enumerate(status["ranking"], start=1)}


def _parent_view(folder: SweepFolder, runs: RunsFolder, status: Status, state: str) -> RunView:
    space = folder.space
    recipe = space.recipe_at({})
    # A command that trains nothing also holds the sweep's lock.
    status["running"] = state == "running"
    return RunView(
        id=PARENT,
        name=folder.name,
        state=state,
        note=sweep_description(status, runs.root, was_interrupted=state == "interrupted"),
        pages=sweep_pages(
            space.sweep.main_objective,
            choices.outermost(space.ranges),
            recipe.task.all_dials(),
            metric_keys.STEPS if recipe.preset.is_own_loop else metric_keys.FLOPS,
        ),
    )


def build_report(folder: SweepFolder, runs: RunsFolder, running: bool = False) -> "Report":
    """The sweep's report. The caller says whether the sweep is `running`, since the caller may hold its lock."""
    # This module imports matplotlib, which need not delay the start of a sweep.
    from sortsweep.reports.page import Report

    trials = folder.trials()
    status = sweep_status(folder, trials)
    status["running"] = running
    return Report(folder, trials, status, FolderStore(runs.windows), runs.root)


def attachments(folder: SweepFolder, runs: RunsFolder, report: "Report | None" = None) -> dict[str, bytes]:
    """The parent run's artifacts, keyed by path. The report is also written into the sweep's folder."""
    if report is None:
        report = build_report(folder, runs)
    files.write(folder.report_file, report.html)
    content = _files_in_folder(folder)
    for name in report.shown_plots:
        if not name.startswith("maps"):  # The runs of the jobs have the heatmaps.
            content[f"plots/{name}.png"] = report.png(name)
    return content


def current_attachments(folder: SweepFolder, runs: RunsFolder) -> dict[str, bytes]:
    """The parent run's artifacts. If the saved report is up to date, no plot is drawn or returned."""
    report = folder.report_file
    study = folder.path / FILE_NAME
    if report.exists() and report.stat().st_mtime >= study.stat().st_mtime:
        return _files_in_folder(folder)
    return attachments(folder, runs)


def _files_in_folder(folder: SweepFolder) -> dict[str, bytes]:
    paths = (folder.space_file, folder.best_file, folder.report_file)
    return {path.name: path.read_bytes() for path in paths if path.exists()}


def find_source_trial(recipes: list[Recipe], runs: RunsFolder) -> tuple[SweepFolder, Trial] | None:
    """Find a trial that trained one of `recipes`, in the newest sweep that has one. Damaged sweeps are skipped."""
    identities = {training_identity(recipe) for recipe in recipes}
    for folder in SweepFolder.all(runs):
        with suppress(SortsweepError):
            for trial in folder.trials():
                if trial.recipe.task == recipes[0].task and training_identity(trial.recipe_as_run) in identities:
                    return folder, trial
    return None
