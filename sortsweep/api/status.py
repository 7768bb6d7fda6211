"""`status`: reading a sweep, also while it runs."""

from typing import overload

from sortsweep.errors import BadInput, SortsweepError
from sortsweep.results import Status, Sweeps, WindowRow
from sortsweep.runner.status import brief_status, sweep_status
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Trial
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder, StrPath


@overload
def status(sweep: StrPath, *, windows: bool = ..., runs: StrPath = ...) -> Status: ...
@overload
def status(sweep: None = None, *, windows: bool = ..., runs: StrPath = ...) -> Sweeps: ...
def status(sweep: StrPath | None = None, *, windows: bool = False, runs: StrPath = DEFAULT_RUNS) -> Status | Sweeps:
    """A sweep's trials, in order of number, and with `windows` each one's; without a name, a line on each sweep."""
    runs_folder = RunsFolder.at(runs)
    if sweep is not None:
        trials = (folder := SweepFolder.find(runs_folder, sweep)).trials()
        found = sweep_status(folder, trials)
        return {**found, "windows": [row for trial in trials for row in _rows(trial)]} if windows else found
    if windows:
        raise BadInput("--windows needs a sweep's name")
    result: Sweeps = {"sweeps": [], "unreadable": {}}
    for folder in SweepFolder.all(runs_folder):
        try:
            result["sweeps"].append(brief_status(folder, folder.trials()))
        except SortsweepError as error:
            result["unreadable"][folder.name] = str(error)
    return result


def _rows(trial: Trial) -> list[WindowRow]:
    return [
        {
            "trial": trial.number,
            "seed": job.recipe.seed,
            "state": job.state,
            "window": window.number,
            "lambda": window.lam,
            "iterations": window.iterations,
            "lr": window.lr,
            "steps": window.steps,
            "window_accuracy": window.window["accuracy"],
            "window_error": window.window["error"],
            "seconds": window.seconds,
            "reused": window.reused,
            "metrics": window.metrics,
            "params": trial.proposal.params,
        }
        for job in trial.jobs
        for window in job.windows
    ]
