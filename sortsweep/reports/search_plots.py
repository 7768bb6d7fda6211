"""Plots of a whole search.

Each trial is drawn with the metrics that rank it, so a confirmed trial shows its mean on fresh seeds. Confirmed and
unfinished trials have markers of their own, and so have those without a score, which lie on the plot's worse edge.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sortsweep.config.objective import WORST, Objective
from sortsweep.config.ranges import Interval, Range
from sortsweep.reports import plotting
from sortsweep.reports.labels import label_points
from sortsweep.reports.plotting import BLUE, GREY, RED, Plot, data_row, known_score, new_figure, plottable, safe_label
from sortsweep.results import OverSeeds, Saving
from sortsweep.search import ranking
from sortsweep.search.trial import Trial
from sortsweep.utils.formatting import format_value

_CHARACTERS_PER_AXIS = 36
_MAX_CATEGORY_TICKS = 16
_MARKERS: dict[str, dict[str, Any]] = {
    "complete": {"c": BLUE},
    "fresh seeds": {"c": RED, "marker": "D"},
    "control": {"c": "#e08a00", "marker": "s"},
    "unfinished": {"c": GREY, "marker": "x"},
    "diverged": {"c": "black", "marker": "*"},
}
"""The marker for each kind of trial. The keys appear in the legend, and in the column `kind` of the CSV."""


def schedules(trials: Sequence[Trial], best: Trial | None, objective: Objective) -> Plot:
    """Plot every trial's dials against its cost so far."""
    dials = trials[0].recipe.task.all_dials()
    figure, panels = plotting.dial_panels(dials, height=3.1)
    colours = plotting.score_colours([_score(trial, objective) for trial in trials], objective)
    cost_name, cost_of = plotting.cost_axis(trial.windows for trial in trials)
    rows = []
    # Better trials are drawn later, so that they lie on top.
    for trial in sorted(trials, key=lambda trial: (trial is best, -_loss(trial, objective))):
        costs = [cost_of(window) for window in trial.windows]
        style: dict[str, Any] = {
            "color": colours.to_rgba(plottable([_score(trial, objective)]))[0],
            "linestyle": "-" if trial.state == "complete" else ":",
            "linewidth": 1.2,
        }
        if trial is best:
            style.update(linewidth=3.5, label=f"{trial.name}, the best")
        for axes, dial in zip(panels, dials, strict=True):
            values = [window.dials[dial.name] for window in trial.windows]
            axes.step([0, *costs], [values[0], *values], **style)
        for cost, window in zip(costs, trial.windows, strict=True):
            rows.append(data_row(_row(trial, objective, **{cost_name.lower(): cost}), window.dials))

    for axes, dial in zip(panels, dials, strict=True):
        values = [window.dials[dial.name] for trial in trials for window in trial.windows]
        plotting.set_scale_and_ticks(axes, "y", values, log=dial.log, whole=dial.whole)
    panels[-1].set_xlabel(cost_name)
    panels[-1].locator_params(axis="x", nbins=4)
    figure.colorbar(colours, ax=panels, label=plotting.score_label(objective))
    if best is not None:
        # Schedules end at the target, so the corner at the dial's easy end is empty.
        panels[0].legend(loc="lower right" if dials[0].target > dials[0].easy else "upper right")
    caption = (
        f"Each line is a trial's schedule, coloured by its {objective.metric}. Dotted lines are unfinished trials."
    )
    return Plot(figure, caption, rows)


def history(trials: Sequence[Trial], objective: Objective) -> Plot:
    """Plot the score against the trial's number."""
    figure, axes = new_figure(xlabel="trial")
    _scatter(axes, trials, [trial.number for trial in trials], objective)
    complete = sorted((trial for trial in trials if trial.state == "complete"), key=lambda trial: trial.number)
    if complete:
        better_of = np.fmax if objective.maximize else np.fmin
        best_so_far = better_of.accumulate(plottable([_score(trial, objective) for trial in complete]))
        axes.step([trial.number for trial in complete], best_so_far, where="post", color=GREY)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    caption = f"The {objective.metric} of each trial, in order. The line is the best {objective.metric} so far."
    return Plot(figure, caption, [_row(trial, objective) for trial in trials])


def front(trials: Sequence[Trial], objective: Objective) -> Plot:
    """Plot the score of complete trials against their FLOPs, with the Pareto front."""
    figure, axes = new_figure(xlabel="FLOPs")
    scored = [trial for trial in trials if _score(trial, objective) is not None]
    pareto_front = ranking.pareto_front(scored, [objective.name, "flops"])
    rows = [
        _row(trial, objective, flops=trial.ranking_metrics["flops"], on_front=trial in pareto_front) for trial in trials
    ]
    flops = [_flops(trial) for trial in trials]
    _scatter(axes, trials, flops, objective)

    left_to_right = sorted(pareto_front, key=lambda trial: (_flops(trial), -_loss(trial, objective), trial.number))
    front_flops = [_flops(trial) for trial in left_to_right]
    front_scores = plottable([_score(trial, objective) for trial in left_to_right])
    axes.step(front_flops, front_scores, where="post", color=GREY)

    spans_a_decade = min(flops) > 0 and max(flops) > 10 * min(flops)
    if spans_a_decade:
        axes.set_xscale("log")
    else:
        axes.locator_params(axis="x", nbins=4)
    axes.tick_params(axis="x", which="minor", labelbottom=False)  # These labels would run into each other.
    points = {str(trial.number): (_flops(trial), _score(trial, objective) or 0) for trial in pareto_front}
    label_points(axes, points)
    caption = (
        f"The {objective.metric} against compute. "
        "The line joins the Pareto front: no other trial beats those on both. They are numbered where there is room."
    )
    return Plot(figure, caption, rows)


def score_against_key(key: str, range_: Range, by_trial: Mapping[Trial, Any], objective: Objective) -> Plot:
    """Plot the score against the value of one searched key."""
    figure, axes = new_figure(height=2.6, xlabel=safe_label(key, max_length=44))
    trials = list(by_trial)
    values = list(by_trial.values())
    if isinstance(range_, Interval):
        _set_interval_axis(axes, range_, values)
        x_positions = values
    else:
        tried = [value for value in range_.values if value in values]
        if all(isinstance(value, int | float) for value in tried):
            tried.sort()
        _set_category_axis(figure, axes, tried)
        x_positions = [tried.index(value) for value in values]

    _scatter(axes, trials, x_positions, objective)
    rows = [_row(trial, objective, **{key: value}) for trial, value in by_trial.items()]
    return Plot(figure, f"The validation {objective.metric} against {key}.", rows)


def _set_interval_axis(axes: Axes, interval: Interval, values: Sequence[float]) -> None:
    axes.set_xscale("log" if interval.log else "linear")
    if not interval.log:
        axes.locator_params(axis="x", nbins=4, integer=isinstance(interval.low, int))
        return
    # The labels of minor ticks would run into each other.
    axes.tick_params(axis="x", which="minor", labelbottom=False)
    if max(values) < 100 * min(values):
        # The values are too close together for ticks at powers of ten.
        ticks = sorted({float(f"{tick:.2g}") for tick in np.geomspace(min(values), max(values), 3)})
        axes.set_xticks(ticks, [format_value(tick) for tick in ticks])
        axes.minorticks_off()


def _set_category_axis(figure: Figure, axes: Axes, categories: Sequence[Any]) -> None:
    labels = [safe_label(format_value(category), max_length=18) for category in categories]
    # Each label gets an equal part of the axis, so the longest decides whether they fit side by side.
    crowded = (max(len(label) for label in labels) + 1) * len(labels) > _CHARACTERS_PER_AXIS
    stride = math.ceil(len(labels) / _MAX_CATEGORY_TICKS)
    axes.set_xticks(range(0, len(labels), stride), labels[::stride], rotation=90 if crowded else 0)
    axes.set_xlim(-0.5, len(categories) - 0.5)
    if crowded:
        figure.set_figheight(figure.get_figheight() + 0.08 * max(len(label) for label in labels))


def importances(shares: Mapping[str, float]) -> Plot:
    """Plot the share of the ranking that each searched key explains."""
    figure, axes = new_figure(height=1 + 0.28 * len(shares), xlabel="share of the ranking explained")
    keys = sorted(shares, key=lambda key: shares[key])
    bars = axes.barh(range(len(keys)), [shares[key] for key in keys], color=BLUE)
    axes.set_yticks(range(len(keys)), [safe_label(key.partition(".")[2], max_length=20) for key in keys])
    axes.locator_params(axis="x", nbins=4)
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.margins(x=0.15)
    caption = (
        "How much of the trials' ranking each one explains by itself. Pruned and diverged trials rank last. "
        "They can overlap, so the shares need not add up to 1."
    )
    rows = [{"key": key, "importance": shares[key]} for key in reversed(keys)]
    return Plot(figure, caption, rows)


def intervals(candidates: Sequence[OverSeeds], objective: Objective, split: str = "test") -> Plot:
    """Plot each candidate's test score on every seed, with the mean and its confidence interval."""
    figure, axes = new_figure(height=1 + 0.4 * len(candidates), xlabel=plotting.score_label(objective, split))
    rows = []
    labels = []
    for y, candidate in enumerate(candidates):
        scores = plottable(candidate["scores"])
        axes.scatter(scores, [y] * len(scores), c=BLUE, alpha=0.5, s=22)
        # Without the score of every seed, there is no mean.
        if not np.isnan(scores).any():
            axes.scatter([scores.mean()], [y], c=RED, marker="|", s=300)
            if candidate["interval"]:
                axes.plot(candidate["interval"], [y, y], color=RED)
        label = safe_label(candidate["name"], max_length=48)
        labels.append(f"{label}\n({candidate['diverged']} diverged)" if candidate["diverged"] else label)
        for score in candidate["scores"]:
            rows.append(data_row({"name": candidate["name"]}, scores={objective.metric: known_score(score)}))
    axes.set_yticks(range(len(candidates)), labels)
    axes.set_ylim(len(candidates) - 0.5, -0.5)
    axes.grid(axis="x", alpha=0.3)
    axes.locator_params(axis="x", nbins=4)
    caption = "Each dot is one fresh seed. The red marks are the mean and its 95% interval."
    return Plot(figure, caption if objective.maximize else f"{caption} Lower is better.", rows)


def saving(measured: Saving, objective: Objective, split: str) -> Plot:
    """Plot the score of both sides against their compute."""
    control = measured["control"]
    unit: Literal["flops", "steps"] = "flops" if measured["flops"] else "steps"
    figure, axes = new_figure(xlabel=unit.replace("flops", "FLOPs"), ylabel=plotting.score_label(objective, split))
    rows = []
    for name, points, colour in [("curriculum", measured["curriculum"], BLUE), ("control", [control], RED)]:
        costs = [float(point[unit]) for point in points]
        axes.plot(costs, plottable([point["score"] for point in points]), "o-", color=colour, label=name)
        rows += [{"side": name, **point} for point in points]
    axes.axhline(plottable(control["score"]).item(), color=RED, linestyle=":")
    axes.set_xscale("log")
    ticks = [float(point[unit]) for point in measured["curriculum"]]
    axes.set_xticks(ticks, [f"{tick:.2g}" if unit == "flops" else f"{tick:,.0f}" for tick in ticks])
    axes.minorticks_off()
    axes.legend(frameon=False)
    caption = (
        "Each dot is the mean of whole trainings on the fresh seeds. "
        "The saving is read where the curriculum's line meets the control's score."
    )
    return Plot(figure, caption, rows)


def _score(trial: Trial, objective: Objective) -> float | None:
    """The trial's score, if it has one. Of a diverged trial's metrics, only an accuracy is meaningful."""
    if trial.diverged and objective.metric != "accuracy":
        return None
    return known_score(objective.read(trial.ranking_metrics))


def _loss(trial: Trial, objective: Objective) -> float:
    score = _score(trial, objective)
    return WORST if score is None else objective.signed(score)


def _flops(trial: Trial) -> float:
    return float(trial.ranking_metrics["flops"])


def _kind(trial: Trial, objective: Objective) -> str:
    """The trial's key in `_MARKERS`."""
    if _score(trial, objective) is None:
        return "diverged"
    if trial.state != "complete":
        return "unfinished"
    if not trial.uses_curriculum:
        return "control"
    return "fresh seeds" if trial.fresh else "complete"


def _row(trial: Trial, objective: Objective, /, **columns: Any) -> dict[str, Any]:
    """A row with the columns that every plot of trials has, and then `columns`."""
    fixed = {"trial": trial.number, "kind": _kind(trial, objective)}
    scores = plotting.score_columns(trial.ranking_metrics, objective, _score(trial, objective))
    return data_row(fixed, scores=scores, last=columns)


def _scatter(axes: Axes, trials: Sequence[Trial], x_positions: Sequence[float], objective: Objective) -> None:
    """Draw a marker for each trial, and a legend unless all trials are of the kind `complete`."""
    kinds = [_kind(trial, objective) for trial in trials]
    scores = [_score(trial, objective) for trial in trials]
    for kind, marker in _MARKERS.items():
        indices = [index for index in range(len(trials)) if kinds[index] == kind]
        if not indices:
            continue
        x = [x_positions[index] for index in indices]
        if kind == "diverged":
            worse_edge = [0 if objective.maximize else 1] * len(x)
            on_edge: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False, "linestyle": ""}
            axes.plot(x, worse_edge, label=kind, zorder=3, **on_edge, **marker)
        else:
            axes.scatter(x, plottable([scores[index] for index in indices]), label=kind, s=24, zorder=3, **marker)
    plotting.set_score_axis(axes, scores, objective)
    if set(kinds) != {"complete"}:
        layout: dict[str, Any] = {
            "ncols": 3 if len(set(kinds)) > 4 else 4,
            "columnspacing": 0.4,
            "handletextpad": 0,
            "handlelength": 1.4,
        }
        axes.figure.legend(loc="outside upper center", frameon=False, **layout)
