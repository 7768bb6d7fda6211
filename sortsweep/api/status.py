"""`status`: read a sweep's results, or list the sweeps."""

from typing import cast, overload

from sortsweep.errors import BadInput, SortsweepError
from sortsweep.results import Status, Sweeps, WindowRow
from sortsweep.runner.status import brief_status, sweep_status
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Job, Trial
from sortsweep.store.windows import WindowResult
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder, StrPath


@overload
def status(sweep: StrPath, *, windows: bool = ..., runs: StrPath = ...) -> Status: ...
@overload
def status(sweep: None = None, *, windows: bool = ..., runs: StrPath = ...) -> Sweeps: ...
def status(sweep: StrPath | None = None, *, windows: bool = False, runs: StrPath = DEFAULT_RUNS) -> Status | Sweeps:
    """Read a sweep's trials and their ranking, or list all sweeps. This also works while a sweep is running.

    Example:
        >>> status = sortsweep.status("lambda")
        >>> status["trials"][status["best"]]["params"]

    Args:
        sweep: The sweep's name, or the file that it was started from. Without it, all sweeps are listed.
        windows: Whether to add a row for each finished window of each job. This needs `sweep`.
        runs: The runs folder.

    Returns:
        For one sweep, its `trials` in order of number, their `ranking`, the `best` one's number and a `summary` in
        sentences; `sortsweep.results.Status` has every field. Without `sweep`, a brief status for each of the
        `sweeps`, and the error of each `unreadable` one.

    Raises:
        BadInput: There is no such sweep, or `windows` is given without one.
    """
    runs_folder = RunsFolder.at(runs)
    if sweep is None:
        if windows:
            raise BadInput("--windows needs a sweep's name")
        return _list_sweeps(runs_folder)

    folder = SweepFolder.find(runs_folder, sweep)
    trials = folder.trials()
    result = sweep_status(folder, trials)
    if windows:
        result["windows"] = [
            _window_row(trial, job, window) for trial in trials for job in trial.jobs for window in job.windows
        ]
    return result


def _list_sweeps(runs: RunsFolder) -> Sweeps:
    result: Sweeps = {"sweeps": [], "unreadable": {}}
    for folder in SweepFolder.all(runs):
        try:
            trials = folder.trials()
            result["sweeps"].append(brief_status(folder, trials, folder.answer(trials)))
        except SortsweepError as error:
            result["unreadable"][folder.name] = str(error)
    return result


def _window_row(trial: Trial, job: Job, window: WindowResult) -> WindowRow:
    row = {
        "trial": trial.number,
        "seed": job.recipe.seed,
        "state": job.state,
        "window": window.number,
        "dials": dict(window.dials),
        "iterations": window.iterations,
        "lr": window.lr,
        "steps": window.steps,
        "window_scores": window.window,
        "seconds": window.seconds,
        "reused": window.reused,
        "metrics": window.metrics,
        "params": trial.proposal.shown_params,
    }
    return cast(WindowRow, row)
