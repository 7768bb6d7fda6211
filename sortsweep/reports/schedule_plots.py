"""Plots that follow trainings window by window."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from sortsweep.config.dials import Dial, DialValues
from sortsweep.config.objective import Objective
from sortsweep.reports import plotting
from sortsweep.reports.plotting import GREY, Plot, data_row, known_score, new_figure, plottable, safe_label
from sortsweep.results import Compared
from sortsweep.search.trial import Trial
from sortsweep.store.windows import WindowResult

_POINTS_PER_CURVE = 240
_MAX_TRIAL_TICKS = 32


def schedules(trials: Sequence[Trial], objective: Objective) -> Plot:
    """Plot each dial and the learning rate against the step. The first trial gets a thick line, on top."""
    dials = trials[0].recipe.task.all_dials()
    # A user's loop keeps its own curve of the rate, which is not known here.
    has_rates = not trials[0].recipe.preset.is_own_loop
    figure, panels = plotting.dial_panels(dials, height=4.2 if has_rates else 2.8, extra_panels=has_rates)
    dial_axes = panels[: len(dials)]
    rate_axes = panels[-1]
    rows = []
    for rank, trial in enumerate(trials):
        curve = _sample_schedule(trial)
        steps = [point.step for point in curve]
        score = known_score(objective.read(trial.ranking_metrics))
        style: dict[str, Any] = {
            "linewidth": 2.6 if rank == 0 else 1.2,
            "zorder": -rank,
            "label": f"{trial.number}: {plotting.short_score(score)}",
        }
        for axes, dial in zip(dial_axes, dials, strict=True):
            axes.plot(steps, [point.dials[dial.name] for point in curve], **style)
        if has_rates:
            rate_axes.plot(steps, [point.rate for point in curve], **style)
        for point in curve:
            rows.append(
                data_row(
                    {"trial": trial.number, "step": point.step},
                    point.dials,
                    last={"rate": point.rate} if has_rates else {},
                )
            )

    for axes, dial in zip(dial_axes, dials, strict=True):
        values = [window.dials[dial.name] for trial in trials for window in trial.windows]
        plotting.set_scale_and_ticks(axes, "y", values, log=dial.log, whole=dial.whole)
    rate_axes.set_xlabel("step")
    if has_rates:
        rate_axes.set_ylabel("learning rate")
    rate_axes.locator_params(axis="x", nbins=5)
    rate_axes.spines[["top", "right"]].set_visible(False)
    peak_rates = [window.lr or 0 for trial in trials for window in trial.windows]
    if has_rates and max(peak_rates) > 30 * min(peak_rates):
        rate_axes.set(yscale="log", ylim=(min(peak_rates) / 10, 2 * max(peak_rates)))
    handles, labels = rate_axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=3, frameon=False, handlelength=1)
    caption = (
        f"The best trials' {', '.join(dial.label for dial in dials)}{' and learning rate' * has_rates} at each step. "
        f"The legend gives each trial's number and validation {objective.metric}."
    )
    return Plot(figure, caption, rows)


@dataclass(frozen=True)
class _SchedulePoint:
    step: int
    dials: DialValues
    rate: float


def _sample_schedule(trial: Trial) -> list[_SchedulePoint]:
    """The dials and the learning rate at evenly spaced steps, including the first and last step of each window."""
    points = []
    total_steps = trial.windows[-1].steps
    first_step = 0
    for planned, window in zip(trial.first_job.plan, trial.windows, strict=False):
        length = window.steps - first_step
        count = max(_POINTS_PER_CURVE * length // total_steps, 2)
        offsets = np.unique(np.linspace(0, length - 1, count).astype(int))
        for offset in offsets.tolist():
            rate = planned.piece.rate(planned.lr or 0, offset)
            points.append(_SchedulePoint(first_step + offset, window.dials, rate))
        first_step = window.steps
    return points


@dataclass
class _TreeNode:
    """A window in the tree of windows."""

    window: WindowResult
    parent: WindowResult | None
    trial_positions: list[int]
    """The positions on the y axis of the trials that use this window."""

    @property
    def y(self) -> float:
        """A shared window is drawn midway between its trials."""
        return float(np.mean(self.trial_positions))


def tree(trials: Sequence[Trial], objective: Objective) -> Plot:
    """Plot which windows the trials share, as a tree that grows from left to right."""
    dials = trials[0].recipe.task.all_dials()
    # Ordering by schedule puts trials that start with the same windows next to each other.
    ordered = sorted(trials, key=lambda trial: [_easiest_first(window, dials) for window in trial.windows])
    nodes = _tree_nodes(ordered)

    segments = []
    line_widths = []
    scores = []
    rows: list[dict[str, Any]] = []
    for key, node in nodes.items():
        start = (0, node.y) if node.parent is None else (node.parent.steps, nodes[node.parent.key].y)
        segments.append((start, (node.window.steps, node.y)))
        line_widths.append(min(len(node.trial_positions), 4) ** 0.8)
        score = known_score(objective.read(node.window.metrics))
        scores.append(score)
        place = {"window": key, "parent": None if node.parent is None else node.parent.key, "step": node.window.steps}
        scores_by_name = plotting.score_columns(node.window.metrics, objective, score)
        numbers = [ordered[position].number for position in node.trial_positions]
        rows.append(data_row(place, node.window.dials, scores_by_name, last={"trials": numbers}))

    figure, axes = new_figure(height=min(1.6 + 0.16 * len(trials), 7), xlabel="step", ylabel="trial")
    axes.add_collection(LineCollection(segments, colors=GREY, linewidths=line_widths))
    colours = plotting.score_colours(scores, objective)
    end_steps = [node.window.steps for node in nodes.values()]
    axes.scatter(end_steps, [node.y for node in nodes.values()], c=colours.to_rgba(plottable(scores)), s=18, zorder=3)
    _set_trial_and_step_ticks(axes, [str(trial.number) for trial in ordered])
    figure.colorbar(colours, ax=axes, label=plotting.score_label(objective))

    shared = sum(len(node.trial_positions) > 1 for node in nodes.values())
    caption = (
        "Each dot is the end of a window. Trials whose schedules start with the same windows share them: "
        f"here, {shared} of {len(nodes)}."
    )
    return Plot(figure, caption, rows)


def _set_trial_and_step_ticks(axes: Axes, trial_labels: Sequence[str]) -> None:
    stride = math.ceil(len(trial_labels) / _MAX_TRIAL_TICKS)
    axes.set_yticks(range(0, len(trial_labels), stride), trial_labels[::stride])
    axes.locator_params(axis="x", nbins=4)


def _easiest_first(window: WindowResult, dials: Sequence[Dial]) -> tuple[list[float], int, str]:
    """A key that orders windows by their difficulty, and then by where they end."""
    difficulties = [window.dials[dial.name] * (1 if dial.target > dial.easy else -1) for dial in dials]
    return difficulties, window.steps, window.key


def _tree_nodes(trials: Sequence[Trial]) -> dict[str, _TreeNode]:
    """One node for each distinct window, by the window's key."""
    nodes: dict[str, _TreeNode] = {}
    for position, trial in enumerate(trials):
        parent = None
        for window in trial.windows:
            earlier_positions = nodes[window.key].trial_positions if window.key in nodes else []
            nodes[window.key] = _TreeNode(window, parent, [*earlier_positions, position])
            parent = window
    return nodes


def side_by_side(
    windows: Mapping[str, Sequence[WindowResult]], entries: Sequence[Compared], objective: Objective
) -> Plot:
    """Plot the score against the cost for `compare`. `windows` maps each entry's name to the windows of one seed."""
    cost_name, cost_of = plotting.cost_axis(windows.values())
    figure, axes = new_figure(height=3.6, xlabel=cost_name, ylabel=plotting.score_label(objective))
    rows = []
    all_scores = []
    for entry in entries:
        name = entry["name"]
        costs = [cost_of(window) for window in windows[name]]
        scores = [known_score(objective.read(window.metrics)) for window in windows[name]]
        [line] = axes.plot(costs, plottable(scores), ".-", label=safe_label(name, max_length=20))
        mean = known_score(entry["mean"])
        if entry["interval"] and mean is not None:
            low, high = entry["interval"]
            axes.errorbar(costs[-1], mean, [[mean - low], [high - mean]], fmt="D", capsize=4, color=line.get_color())
        for cost, score in zip(costs, scores, strict=True):
            rows.append(data_row({"name": name, cost_name.lower(): cost}, scores={objective.metric: score}))
        all_scores += scores
    if plotting.needs_log_scale(all_scores, objective):
        axes.set_yscale("log")
    axes.grid(alpha=0.3)
    axes.set_title("Lines show one seed, ◆ the mean over seeds", fontsize=10)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return Plot(figure, f"The target {objective.metric} after each window.", rows)
