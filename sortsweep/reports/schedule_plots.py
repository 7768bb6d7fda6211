"""Plots that follow trainings window by window."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from sortsweep.reports.plotting import ACCURACY_COLORMAP, GREY, WIDTH, Plot, accuracy_norm, new_figure, safe_label
from sortsweep.results import Compared
from sortsweep.search.trial import Trial
from sortsweep.store.windows import WindowResult

_POINTS_PER_CURVE = 240
_MAX_TRIAL_TICKS = 32


def schedules(trials: Sequence[Trial]) -> Plot:
    """Plot λ and the learning rate against the step. The first trial gets a thick line, on top of the others."""
    figure = Figure(figsize=(WIDTH, 4.2), layout="constrained")
    lambda_axes, rate_axes = figure.subplots(2, sharex=True)
    rows = []
    for rank, trial in enumerate(trials):
        curve = _sample_schedule(trial)
        steps = [point["step"] for point in curve]
        style = {
            "linewidth": 2.6 if rank == 0 else 1.2,
            "zorder": -rank,
            "label": f"{trial.number}: {trial.ranking_metrics['accuracy']:.3f}",
        }
        lambda_axes.plot(steps, [point["lambda"] for point in curve], **style)
        rate_axes.plot(steps, [point["rate"] for point in curve], **style)
        rows.extend(curve)

    lambda_axes.set(ylabel="λ", yscale="log")
    rate_axes.set(xlabel="step", ylabel="learning rate")
    peak_rates = [window.lr for trial in trials for window in trial.windows]
    if max(peak_rates) > 30 * min(peak_rates):
        rate_axes.set(yscale="log", ylim=(min(peak_rates) / 10, 2 * max(peak_rates)))
    handles, labels = lambda_axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=3, frameon=False, handlelength=1)
    caption = (
        "The λ and the learning rate of the best trials at each step. "
        "The legend gives each trial's number and validation accuracy."
    )
    return Plot(figure, caption, rows)


def _sample_schedule(trial: Trial) -> list[dict[str, float]]:
    """The λ and the learning rate at evenly spaced steps, including the first and last step of each window."""
    points = []
    total_steps = trial.windows[-1].steps
    first_step = 0
    for planned, window in zip(trial.first_job.plan, trial.windows, strict=False):
        length = window.steps - first_step
        count = max(_POINTS_PER_CURVE * length // total_steps, 2)
        offsets = np.unique(np.linspace(0, length - 1, count).astype(int))
        for offset in offsets.tolist():
            rate = planned.piece.rate(planned.lr, offset)
            points.append({"trial": trial.number, "step": first_step + offset, "lambda": window.lam, "rate": rate})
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


def tree(trials: Sequence[Trial]) -> Plot:
    """Plot which windows the trials share, as a tree that grows from left to right."""
    # Sorting by schedule puts trials that start with the same windows next to each other.
    ordered = sorted(trials, key=lambda trial: [(-window.lam, window.steps, window.key) for window in trial.windows])
    nodes = _tree_nodes(ordered)

    segments = []
    line_widths = []
    rows: list[dict[str, Any]] = []
    for key, node in nodes.items():
        start = (0, node.y) if node.parent is None else (node.parent.steps, nodes[node.parent.key].y)
        segments.append((start, (node.window.steps, node.y)))
        line_widths.append(min(len(node.trial_positions), 4) ** 0.8)
        rows.append(
            {
                "window": key,
                "parent": None if node.parent is None else node.parent.key,
                "step": node.window.steps,
                "lambda": node.window.lam,
                "accuracy": node.window.metrics["accuracy"],
                "trials": [ordered[position].number for position in node.trial_positions],
            }
        )

    figure, axes = new_figure(height=min(1.6 + 0.16 * len(trials), 7), xlabel="step", ylabel="trial")
    axes.add_collection(LineCollection(segments, colors=GREY, linewidths=line_widths))
    accuracies = [row["accuracy"] for row in rows]
    norm = accuracy_norm(accuracies)
    colours = colormaps[ACCURACY_COLORMAP](norm(accuracies))
    axes.scatter([row["step"] for row in rows], [node.y for node in nodes.values()], c=colours, s=18, zorder=3)
    stride = math.ceil(len(ordered) / _MAX_TRIAL_TICKS)
    axes.set_yticks(range(0, len(ordered), stride), [str(trial.number) for trial in ordered[::stride]])
    figure.colorbar(ScalarMappable(norm, ACCURACY_COLORMAP), ax=axes, label="validation accuracy")

    shared = sum(len(node.trial_positions) > 1 for node in nodes.values())
    caption = (
        "Each dot is the end of a window. Trials whose schedules start with the same windows share them: "
        f"here, {shared} of {len(nodes)}."
    )
    return Plot(figure, caption, rows)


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


def side_by_side(windows: Mapping[str, Sequence[WindowResult]], entries: Sequence[Compared]) -> Plot:
    """Plot accuracy against FLOPs for `compare`. `windows` maps each entry's name to the windows of one seed."""
    figure, axes = new_figure(height=3.6, xlabel="FLOPs", ylabel="validation accuracy")
    rows = []
    for entry in entries:
        name = entry["name"]
        flops = [float(window.metrics["flops"]) for window in windows[name]]
        accuracies = [window.metrics["accuracy"] for window in windows[name]]
        [line] = axes.plot(flops, accuracies, ".-", label=safe_label(name, max_length=20))
        if entry["interval"]:
            low, high = entry["interval"]
            mean = entry["mean"]
            axes.errorbar(flops[-1], mean, [[mean - low], [high - mean]], fmt="D", capsize=4, color=line.get_color())
        for flops_so_far, accuracy in zip(flops, accuracies, strict=True):
            rows.append({"name": name, "flops": flops_so_far, "accuracy": accuracy})
    axes.grid(alpha=0.3)
    axes.set_title("Lines show one seed, ◆ the mean over seeds", fontsize=10)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return Plot(figure, "The target accuracy after each window.", rows)
