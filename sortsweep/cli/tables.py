"""Results as tables."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table

from sortsweep.results import RunningTrial, TrialSummary, believed, own_metrics
from sortsweep.utils.formatting import format_params, format_precision_limit, format_value

UNFINISHED = "*"


def table(headers: Sequence[str], rows: Iterable[Sequence[Any]], brief: bool = False) -> Table:
    """Only the last column wraps; in a `brief` table it is cut instead."""
    found = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers[:-1]:
        found.add_column(header, no_wrap=True)
    found.add_column(headers[-1], overflow="ellipsis" if brief else "fold")
    for row in rows:
        found.add_row(*("" if cell is None else format_value(cell) for cell in row))
    return found


def running(trials: Sequence[RunningTrial], most: int = 8) -> Table:
    rows: list[list[Any]] = [
        [t["name"], f"{t['window']}/{t['windows']}", t["lambda"], t["accuracy"] and f"{t['accuracy']:.4f}"]
        for t in trials[:most]
    ]
    more = [[f"and {len(trials) - most} more"]] if len(trials) > most else []
    return table(["running", "window", "λ", "accuracy so far"], rows + more, brief=True)


def leaderboard(trials: Sequence[TrialSummary], brief: bool = False, interrupted: bool = False) -> Table:
    rows, own = [], list(dict.fromkeys(name for trial in trials for name in own_metrics(trial["metrics"])))
    for trial in trials:
        (metrics, seeds), state = believed(trial), trial["state"]
        scores: list[Any] = [None] * 5
        if metrics["accuracy"] is not None:
            accuracy = f"{metrics['accuracy']:.4f}{UNFINISHED * trial['unfinished']}"
            seeds = "" if trial["unfinished"] else seeds
            scores = [accuracy, seeds, metrics["error"], format_precision_limit(metrics), f"{metrics['flops']:.1e}"]
        scores[2:2] = [metrics.get(name) for name in own]
        windows = f"{trial['windows_trained'] + trial['windows_reused']}/{trial['windows_planned']}"
        text = format_params(trial["params"]) or trial["name"]
        if state == "failed":
            text = f"{trial['reason']}; {text}"
        state = "paused" if interrupted and state == "running" else state
        rows.append([trial["number"], *scores] if brief else [trial["number"], state, *scores, windows, text])
    scores = ["accuracy", "seeds", *own, "error", "limit", "FLOPs"]
    return table(["best", *scores] if brief else ["trial", "state", *scores, "windows", "params"], rows, brief)
