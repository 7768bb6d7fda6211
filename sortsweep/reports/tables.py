"""The tables of the terminal and the notebook: a general one, the running jobs and the leaderboard."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Table

from sortsweep.config.dials import dial_label, format_dial_value
from sortsweep.config.objective import NOT_SCORES, WORST, Objective
from sortsweep.results import Dialled, RunningTrial, TrialSummary, best_known_metrics
from sortsweep.utils.formatting import format_params, format_precision_limit, format_score, format_value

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


def dial_headers(windows: Sequence[Dialled]) -> list[str]:
    """The header of each dial's column. The windows are of one task."""
    return [dial_label(name) for name in windows[0]["dials"]] if windows else []


def dial_cells(window: Dialled) -> list[str]:
    return [format_dial_value(value) for value in window["dials"].values()]


def score_names(objective: Objective, all_metrics: Iterable[Mapping[str, Any]]) -> list[str]:
    """The objective's metric, and then each other score that has a value in any of `all_metrics`."""
    names = [name for metrics in all_metrics for name, value in metrics.items() if value is not None]
    return list(dict.fromkeys([objective.metric, *(name for name in names if name not in NOT_SCORES)]))


def has_diverged(score: float | None) -> bool:
    """Whether the score of a finished training, or a mean over seeds, is missing or stands in for a missing one."""
    # A mean divides the worst score by the number of seeds.
    return score is None or abs(score) >= WORST / 1e6


def final_score(score: float | None) -> str:
    """Format the score of a finished training, or a mean over seeds."""
    return "diverged" if has_diverged(score) else format_score(score)


def running(jobs: Sequence[RunningTrial]) -> Table:
    """The jobs that are training, for the live display. There is at least one."""
    rows: list[list[Any]] = []
    for job in jobs[:_MAX_RUNNING_ROWS]:
        score = None if job["score"] is None else format_score(job["score"])
        rows.append([job["name"], f"{job['window']}/{job['windows']}", *dial_cells(job), score])
    if len(jobs) > _MAX_RUNNING_ROWS:
        rows.append([f"and {len(jobs) - _MAX_RUNNING_ROWS} more"])
    return table(["running", "window", *dial_headers(jobs), f"target {jobs[0]['metric']} so far"], rows, brief=True)


def leaderboard(
    trials: Sequence[TrialSummary], objective: Objective, brief: bool = False, interrupted: bool = False
) -> Table:
    """One row for each trial, in the given order. The objective's metric comes before the other scores.

    A `brief` leaderboard has only the scores, for the live display. If the sweep is `interrupted`, nothing is training,
    so trials whose stored state is `running` are shown as paused.
    """
    # Only a finished window shows which metrics the task has.
    scored = [trial for trial in trials if trial["windows_trained"] + trial["windows_reused"]]
    all_metrics = [best_known_metrics(trial)[0] for trial in scored]
    _, *other_scores = score_names(objective, all_metrics)
    with_limit = any(metrics.get("precision_limit") is not None for metrics in all_metrics)
    # A header on two lines leaves room for the params in a terminal of 80 columns.
    limit_header = ["precision\nlimit"] if with_limit else []
    with_flops = any(metrics["flops"] for metrics in all_metrics)
    score_headers = [objective.metric, "seeds", *other_scores, *limit_header, *["FLOPs"] * with_flops]

    def score_cells(trial: TrialSummary) -> list[Any]:
        metrics, seeds = best_known_metrics(trial)
        if trial["unfinished"] and objective.read(metrics) is None:
            return [None] * len(score_headers)
        score = final_score(objective.read(metrics))
        if trial["unfinished"]:
            score += UNFINISHED_MARK
            seeds = ""
        others = [_other_score(name, metrics.get(name)) for name in other_scores]
        limit = [format_precision_limit(metrics)] if with_limit else []
        return [score, seeds, *others, *limit, *[f"{metrics['flops']:.1e}"] * with_flops]

    if brief:
        best_rows = [[trial["number"], *score_cells(trial)] for trial in trials]
        return table(["best trials", *score_headers], best_rows, brief=True)

    with_schedules = len({trial["schedule"] for trial in trials}) > 1
    rows = []
    for trial in trials:
        state = trial["state"]
        if interrupted and state == "running":
            state = "paused"
        windows = f"{trial['windows_trained'] + trial['windows_reused']}/{trial['windows_planned']}"
        params = _params_cell(trial, with_schedules)
        if state == "failed":
            params = f"{trial['reason']}; {params}"
        rows.append([trial["number"], state, *score_cells(trial), windows, params])
    last_header = "schedule and params" if with_schedules else "params"
    return table(["trial", "state", *score_headers, "windows", last_header], rows)


def _params_cell(trial: TrialSummary, with_schedule: bool) -> str:
    """A trial's schedule on one line, and its searched values on the next."""
    choices = format_params(trial["params"])
    if with_schedule:
        return f"{trial['schedule']}\n{choices}".rstrip()
    return choices or trial["name"]


def _other_score(name: str, score: float | None) -> str | None:
    """The cell of a score that is not the objective. It has three digits, to leave room for the params."""
    if has_diverged(score):
        return None
    return format_score(score) if name == "accuracy" or abs(score or 0) >= 100 else format_value(score)
