"""A sweep as MLflow shows it, and bringing that up to date from outside a launch."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from sortsweep.config.identity import training_identity
from sortsweep.config.schema import Recipe
from sortsweep.errors import SortsweepError, without_password
from sortsweep.listener import Listener
from sortsweep.runner.status import sweep_status
from sortsweep.search.samplers import sampler_class
from sortsweep.search.study import FILE_NAME, Study
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Trial
from sortsweep.store.windows import FolderStore
from sortsweep.tracking import descriptions
from sortsweep.tracking.database import resolve_tracking_uri
from sortsweep.tracking.recorder import Recorder, read_ids
from sortsweep.tracking.view import PARENT, RunView, saved_views
from sortsweep.utils import files
from sortsweep.utils.folders import RunsFolder

if TYPE_CHECKING:
    from sortsweep.reports.page import Report
    from sortsweep.tracking.experiment import Experiment


def views(folder: SweepFolder, runs: RunsFolder, state: str) -> list[RunView]:
    """The parent's, then every training's, as they stand while none is running."""
    trials = folder.trials()
    status = sweep_status(folder, trials)
    searched = [*sampler_class(folder.space.sweep.sampler).extra_params, *folder.space.ranges]
    parent = RunView(
        PARENT,
        folder.name,
        state,
        note=descriptions.sweep_description(status, runs.root),
        pages=saved_views(folder.space.sweep.score, searched),
    )
    return [parent, *(RunView.of(trial, job, True, folder.space.sweep.score) for trial in trials for job in trial.jobs)]


def build_report(folder: SweepFolder, runs: RunsFolder, running: bool = False) -> "Report":
    from sortsweep.reports.page import Report  # matplotlib, which need not delay a sweep's start

    status = sweep_status(folder, trials := folder.trials())
    return Report(folder, trials, {**status, "running": running}, FolderStore(runs.windows), runs.root)


def attachments(folder: SweepFolder, runs: RunsFolder, report: "Report | None" = None) -> dict[str, bytes]:
    """The parent run's artifacts. The report is also written into the sweep's folder."""
    report = report or build_report(folder, runs)
    files.write(folder.report_file, report.html)
    return _files(folder) | {
        f"plots/{name}.png": report.png(name) for name in report.plots if not name.startswith("maps")
    }


def _files(folder: SweepFolder) -> dict[str, bytes]:
    return {
        path.name: path.read_bytes()
        for path in (folder.space_file, folder.best_file, folder.report_file)
        if path.exists()
    }


def current_attachments(folder: SweepFolder, runs: RunsFolder) -> dict[str, bytes]:
    """Draws nothing if the report is newer than the study."""
    report, study = folder.report_file, folder.path / FILE_NAME
    return (
        _files(folder)
        if report.exists() and report.stat().st_mtime >= study.stat().st_mtime
        else attachments(folder, runs)
    )


def publish(
    folder: SweepFolder, runs: RunsFolder, uri: str | None, listener: Listener, content: Callable[[], dict[str, bytes]]
) -> bool:
    """Wherever the sweep was logged; `content` gives artifacts for its parent. A failure is only a warning.

    A running sweep gets only the artifacts, since it logs the rest itself.
    """
    if not (folder.path / FILE_NAME).exists():
        return False
    logged, uri, sent = read_ids(folder.path), resolve_tracking_uri(uri, runs), []
    if logged.experiment and (uri and without_password(uri)) != logged.uri:
        uri = logged.uri
    with Study(folder.path) as study:
        recorder = Recorder(runs, uri, folder.name, study.uid, folder.path, listener)
        state = "interrupted" if any(job.state == "running" for job in study.jobs.values()) else "complete"

    def attach(experiment: "Experiment") -> None:
        experiment.attach(PARENT, content())
        sent.append(True)

    if (lock := files.try_lock(folder.path / files.LOCK_NAME)) is None:
        recorder.close(attach)
        return bool(sent)
    with lock:
        for view in views(folder, runs, state):
            recorder.show(view)
        recorder.close(attach)
    return bool(sent)


def find_source_trial(recipes: list[Recipe], runs: RunsFolder) -> tuple[SweepFolder, Trial] | None:
    """The trial that is one of these trainings, in the newest sweep that has one."""
    wanted = set(map(training_identity, recipes))
    for folder in SweepFolder.all(runs):
        with suppress(SortsweepError):
            for trial in folder.trials():
                if trial.recipe.task == recipes[0].task and training_identity(trial.schedule) in wanted:
                    return folder, trial
    return None
