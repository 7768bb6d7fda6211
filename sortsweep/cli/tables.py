"""The terminal's tables: a general one, the running jobs and the leaderboard."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table

from sortsweep.results import RunningTrial, TrialSummary, best_known_metrics, task_metric_names
from sortsweep.utils.formatting import format_params, format_precision_limit, format_value

UNFINISHED_MARK = "*"
_MAX_RUNNING_ROWS = 8


def table(headers: Sequence[str], rows: Iterable[Sequence[Any]], brief: bool = False) -> Table:
    """Build a table in which None is an empty cell. Only the last column wraps, and a `brief` table cuts it off."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers[:-1]:
        result.add_column(header, no_wrap=True)
    result.add_column(headers[-1], overflow="ellipsis" if brief else "fold")
    for row in rows:
        cells = ["" if value is None else format_value(value) for value in row]
        result.add_row(*cells)
    return result


def running(jobs: Sequence[RunningTrial]) -> Table:
    """The jobs that are training, for the live display."""
    rows: list[list[Any]] = []
    for job in jobs[:_MAX_RUNNING_ROWS]:
        accuracy = None if job["accuracy"] is None else f"{job['accuracy']:.4f}"
        rows.append([job["name"], f"{job['window']}/{job['windows']}", job["lambda"], accuracy])
    if len(jobs) > _MAX_RUNNING_ROWS:
        rows.append([f"and {len(jobs) - _MAX_RUNNING_ROWS} more"])
    return table(["running", "window", "λ", "target accuracy so far"], rows, brief=True)


def leaderboard(trials: Sequence[TrialSummary], brief: bool = False, interrupted: bool = False) -> Table:
    """One row for each trial, in the given order.

    A `brief` leaderboard has only the scores, for the live display. If the sweep is `interrupted`, nothing is training,
    so trials whose stored state is `running` are shown as paused.
    """
    task_metrics = list(dict.fromkeys(name for trial in trials for name in task_metric_names(trial["metrics"])))
    # A header on two lines leaves room for the params in a terminal of 80 columns.
    score_headers = ["accuracy", "seeds", *task_metrics, "error", "precision\nlimit", "FLOPs"]
    if brief:
        best_rows = [[trial["number"], *_score_cells(trial, task_metrics)] for trial in trials]
        return table(["best trials", *score_headers], best_rows, brief=True)

    rows = []
    for trial in trials:
        state = trial["state"]
        if interrupted and state == "running":
            state = "paused"
        windows = f"{trial['windows_trained'] + trial['windows_reused']}/{trial['windows_planned']}"
        params = format_params(trial["params"]) or trial["name"]
        if state == "failed":
            params = f"{trial['reason']}; {params}"
        rows.append([trial["number"], state, *_score_cells(trial, task_metrics), windows, params])
    return table(["trial", "state", *score_headers, "windows", "params"], rows)


def _score_cells(trial: TrialSummary, task_metrics: Sequence[str]) -> list[Any]:
    """The cells under the leaderboard's score headers. They are empty until the trial has finished a window."""
    metrics, seeds = best_known_metrics(trial)
    task_cells = [metrics.get(name) for name in task_metrics]
    if metrics["accuracy"] is None:
        return [None, None, *task_cells, None, None, None]
    accuracy = f"{metrics['accuracy']:.4f}"
    if trial["unfinished"]:
        accuracy += UNFINISHED_MARK
        seeds = ""
    return [accuracy, seeds, *task_cells, metrics["error"], format_precision_limit(metrics), f"{metrics['flops']:.1e}"]
