"""Plots of a whole search.

Each trial is drawn with the metrics that rank it, so a confirmed trial shows its mean on fresh seeds. Confirmed and
unfinished trials have markers of their own.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

from sortsweep.config.ranges import Interval, Range
from sortsweep.reports.plotting import (
    ACCURACY_COLORMAP,
    BLUE,
    GREY,
    RED,
    Plot,
    accuracy_norm,
    new_figure,
    safe_label,
    set_accuracy_axis,
)
from sortsweep.results import OverSeeds
from sortsweep.search import ranking
from sortsweep.search.trial import Trial
from sortsweep.utils.formatting import format_value

_MARKERS: dict[str, dict[str, Any]] = {
    "complete": {"c": BLUE},
    "fresh seeds": {"c": RED, "marker": "D"},
    "unfinished": {"c": GREY, "marker": "x"},
}
"""The marker for each kind of trial. The keys appear in the legend, and in the column `kind` of the CSV."""


def schedules(trials: Sequence[Trial], best: Trial | None) -> Plot:
    """Plot every trial's λ against its FLOPs so far."""
    figure, axes = new_figure(xlabel="FLOPs", ylabel="λ", yscale="log")
    norm = accuracy_norm([_accuracy(trial) for trial in trials])
    rows = []
    # Better trials are drawn later, so that they lie on top.
    for trial in sorted(trials, key=lambda trial: (trial is best, _accuracy(trial))):
        flops = [float(window.metrics["flops"]) for window in trial.windows]
        lambdas = [window.lam for window in trial.windows]
        style: dict[str, Any] = {
            "color": colormaps[ACCURACY_COLORMAP](float(norm(_accuracy(trial)))),
            "linestyle": "-" if trial.state == "complete" else ":",
            "linewidth": 1.2,
        }
        if trial is best:
            style.update(linewidth=3.5, label=f"{trial.name}, the best")
        axes.step([0, *flops], [lambdas[0], *lambdas], **style)
        for flops_so_far, lam in zip(flops, lambdas, strict=True):
            rows.append(_row(trial) | {"flops": flops_so_far, "lambda": lam})
    figure.colorbar(ScalarMappable(norm, ACCURACY_COLORMAP), ax=axes, label="validation accuracy")
    if best is not None:
        axes.legend(loc="upper right")
    caption = "Each line is a trial's schedule, coloured by its accuracy. Dotted lines are unfinished trials."
    return Plot(figure, caption, rows)


def history(trials: Sequence[Trial]) -> Plot:
    """Plot accuracy against the trial's number."""
    figure, axes = new_figure(xlabel="trial")
    rows = [_row(trial) for trial in trials]
    _scatter(axes, rows, [trial.number for trial in trials])
    complete = sorted((trial for trial in trials if trial.state == "complete"), key=lambda trial: trial.number)
    if complete:
        best_so_far = np.maximum.accumulate([_accuracy(trial) for trial in complete])
        axes.step([trial.number for trial in complete], best_so_far, where="post", color=GREY)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    return Plot(figure, "The accuracy of each trial, in order. The line is the best accuracy so far.", rows)


def front(trials: Sequence[Trial]) -> Plot:
    """Plot the accuracy of complete trials against their FLOPs, with the Pareto front."""
    figure, axes = new_figure(xlabel="FLOPs")
    pareto_front = ranking.pareto_front(trials, ["accuracy", "flops"])
    rows = [
        _row(trial) | {"flops": trial.ranking_metrics["flops"], "on_front": trial in pareto_front} for trial in trials
    ]
    flops = [float(row["flops"]) for row in rows]
    _scatter(axes, rows, flops)

    front_rows = [row for row in rows if row["on_front"]]
    front_rows.sort(key=lambda row: (float(row["flops"]), row["accuracy"], row["trial"]))
    front_flops = [float(row["flops"]) for row in front_rows]
    axes.step(front_flops, [row["accuracy"] for row in front_rows], where="post", color=GREY)
    for row in front_rows:
        point = (float(row["flops"]), row["accuracy"])
        axes.annotate(str(row["trial"]), point, xytext=(-3, 4), textcoords="offset points", ha="right")

    spans_a_decade = min(flops) > 0 and max(flops) > 10 * min(flops)
    axes.set_xscale("log" if spans_a_decade else "linear")
    caption = "Accuracy against compute. The numbered trials are the Pareto front: no other trial beats them on both."
    return Plot(figure, caption, rows)


def score_against_key(key: str, range_: Range, trials: Sequence[Trial], metric: str = "accuracy") -> Plot:
    """Plot `metric` against the value of one searched key."""
    figure, axes = new_figure(height=2.6, xlabel=safe_label(key, max_length=44))
    values = [trial.proposal.params[key] for trial in trials]
    if isinstance(range_, Interval):
        _set_interval_axis(axes, range_)
        x_positions = values
    else:
        tried = [value for value in range_.values if value in values]
        if all(isinstance(value, int | float) for value in tried):
            tried.sort()
        _set_category_axis(axes, tried)
        x_positions = [tried.index(value) for value in values]

    rows = []
    for trial, value in zip(trials, values, strict=True):
        rows.append(_row(trial) | {metric: _score(trial, metric), key: value})
    _scatter(axes, rows, x_positions, metric)
    return Plot(figure, f"Each trial's validation {metric} against its value of {key}.", rows)


def _set_interval_axis(axes: Axes, interval: Interval) -> None:
    axes.set_xscale("log" if interval.log else "linear")
    if not interval.log:
        axes.locator_params(axis="x", integer=isinstance(interval.low, int))
    elif interval.high < 20 * interval.low:
        # The range is too narrow for ticks at powers of ten.
        ticks = [float(f"{tick:.2g}") for tick in np.geomspace(interval.low, interval.high, 4)]
        axes.set_xticks(ticks, [format_value(tick) for tick in ticks])
        axes.minorticks_off()


def _set_category_axis(axes: Axes, categories: Sequence[Any]) -> None:
    labels = [safe_label(format_value(category), max_length=18) for category in categories]
    crowded = sum(len(label) for label in labels) > 30
    axes.set_xticks(range(len(categories)), labels, rotation=30 if crowded else 0)
    axes.set_xlim(-0.5, len(categories) - 0.5)


def importances(shares: Mapping[str, float]) -> Plot:
    """Plot the share of the ranking that each searched key explains."""
    figure, axes = new_figure(height=1 + 0.28 * len(shares), xlabel="share of the ranking explained")
    keys = sorted(shares, key=lambda key: shares[key])
    bars = axes.barh(range(len(keys)), [shares[key] for key in keys], color=BLUE)
    keys_without_section = [key.partition(".")[2] for key in keys]
    axes.set_yticks(range(len(keys)), [safe_label(key, max_length=20) for key in keys_without_section])
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.margins(x=0.15)
    caption = (
        "How much of the trials' ranking each key explains by itself. Pruned and diverged trials rank last. "
        "Keys can overlap, so the shares need not add up to 1."
    )
    rows = [{"key": key, "importance": shares[key]} for key in reversed(keys)]
    return Plot(figure, caption, rows)


def intervals(candidates: Sequence[OverSeeds]) -> Plot:
    """Plot each candidate's test accuracy on every seed, with the mean and its confidence interval."""
    figure, axes = new_figure(height=1 + 0.4 * len(candidates), xlabel="test accuracy")
    rows = []
    for y, candidate in enumerate(candidates):
        accuracies = candidate["accuracies"]
        axes.scatter(accuracies, [y] * len(accuracies), c=BLUE, alpha=0.5, s=22)
        axes.scatter([np.mean(accuracies)], [y], c=RED, marker="|", s=300)
        if candidate["interval"]:
            axes.plot(candidate["interval"], [y, y], color=RED)
        for accuracy in accuracies:
            rows.append({"name": candidate["name"], "accuracy": accuracy})
    axes.set_yticks(range(len(candidates)), [candidate["name"] for candidate in candidates])
    axes.set_ylim(len(candidates) - 0.5, -0.5)
    axes.grid(axis="x", alpha=0.3)
    return Plot(figure, "Each dot is one fresh seed. The red marks are the mean and its 95% interval.", rows)


def _accuracy(trial: Trial) -> float:
    return trial.ranking_metrics["accuracy"]


def _score(trial: Trial, metric: str) -> Any:
    """The trial's value of `metric`, or NaN to leave it out. Of a diverged trial, only the accuracy is meaningful."""
    if trial.diverged and metric != "accuracy":
        return np.nan
    return dict(trial.ranking_metrics).get(metric, np.nan)


def _row(trial: Trial) -> dict[str, Any]:
    """The columns that every plot of trials has."""
    if trial.state != "complete":
        kind = "unfinished"
    elif trial.fresh:
        kind = "fresh seeds"
    else:
        kind = "complete"
    return {"trial": trial.number, "kind": kind, "accuracy": _accuracy(trial)}


def _scatter(
    axes: Axes, rows: Sequence[Mapping[str, Any]], x_positions: Sequence[float], metric: str = "accuracy"
) -> None:
    """Draw a marker for each row, and a legend unless all trials are of the kind `complete`."""
    for kind, marker in _MARKERS.items():
        indices = [index for index, row in enumerate(rows) if row["kind"] == kind]
        if indices:
            x = [x_positions[index] for index in indices]
            y = [rows[index][metric] for index in indices]
            axes.scatter(x, y, label=kind, s=24, zorder=3, **marker)
    if metric == "accuracy":
        set_accuracy_axis(axes, [row["accuracy"] for row in rows])
    axes.set_ylabel(f"validation {safe_label(metric)}")
    if {row["kind"] for row in rows} != {"complete"}:
        axes.figure.legend(loc="outside upper center", ncols=3, frameon=False, columnspacing=0.6, handletextpad=0)
