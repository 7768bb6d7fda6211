"""A few trainings, window by window."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from sortsweep.reports.plotting import GREY, WIDTH, Plot, new_figure, safe_label
from sortsweep.results import Compared
from sortsweep.search.trial import Trial
from sortsweep.store.windows import WindowResult

_POINTS = 240


def _curve(trial: Trial) -> list[dict[str, float]]:
    rows, start = [], 0
    for planned, window in zip(trial.first_job.plan, trial.windows, strict=False):
        count = max(_POINTS * (window.steps - start) // trial.windows[-1].steps, 2)
        for step in np.unique(np.linspace(0, window.steps - start - 1, count).astype(int)).tolist():
            rate = planned.piece.rate(planned.lr, step)
            rows.append({"trial": trial.number, "step": start + step, "lambda": window.lam, "rate": rate})
        start = window.steps
    return rows


def schedules(trials: Sequence[Trial]) -> Plot:
    figure, rows = Figure(figsize=(WIDTH, 4.2), layout="constrained"), []
    panels = figure.subplots(2, sharex=True)
    for place, trial in enumerate(trials):
        rows += (curve := _curve(trial))
        style = {
            "lw": 1.2 if place else 2.6,
            "zorder": -place,
            "label": f"{trial.number}: {trial.ranking_metrics['accuracy']:.3f}",
        }
        for axes, name in zip(panels, ("lambda", "rate"), strict=True):
            axes.plot([row["step"] for row in curve], [row[name] for row in curve], **style)
    peaks = [window.lr for trial in trials for window in trial.windows]
    panels[0].set(ylabel="λ", yscale="log")
    panels[1].set(xlabel="step", ylabel="learning rate")
    if max(peaks) > 30 * min(peaks):
        panels[1].set(yscale="log", ylim=(min(peaks) / 10, 2 * max(peaks)))
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False, handlelength=1
    )
    return Plot(figure, "The leading trials' λ and rate at each step.", rows)


def tree(trials: Sequence[Trial]) -> Plot:
    """A window lies midway between the trials that have it."""
    ordered = sorted(trials, key=lambda trial: [(-w.lam, w.steps, w.key) for w in trial.windows])
    users: dict[str, list[int]] = {}
    edges: dict[str, tuple[WindowResult | None, WindowResult]] = {}
    for place, trial in enumerate(ordered):
        for parent, window in zip([None, *trial.windows], trial.windows, strict=False):
            users.setdefault(window.key, []).append(place)
            edges[window.key] = (parent, window)
    height = {key: float(np.mean(places)) for key, places in users.items()}
    figure, axes = new_figure(min(1.6 + 0.16 * len(trials), 7), xlabel="step", ylabel="trial")
    starts = [
        (parent.steps if parent else 0, height[parent.key if parent else key]) for key, (parent, _) in edges.items()
    ]
    ends = [(window.steps, height[key]) for key, (_, window) in edges.items()]
    scores = [window.metrics["accuracy"] for _, window in edges.values()]
    norm, widths = Normalize(min(scores) - 1e-3, max(scores)), [min(len(users[key]), 4) ** 0.8 for key in edges]
    axes.add_collection(LineCollection(list(zip(starts, ends, strict=True)), colors=GREY, linewidths=widths))
    axes.scatter(*zip(*ends, strict=True), c=colormaps["viridis_r"](norm(scores)), s=18, zorder=3)  # type: ignore[misc]
    stride = -(-len(ordered) // 32)
    axes.set_yticks(range(0, len(ordered), stride), [str(trial.number) for trial in ordered[::stride]])
    figure.colorbar(ScalarMappable(norm, "viridis_r"), ax=axes, label="validation accuracy")
    rows = [
        {
            "window": key,
            "parent": parent and parent.key,
            "step": w.steps,
            "lambda": w.lam,
            "accuracy": w.metrics["accuracy"],
        }
        | {"trials": [ordered[place].number for place in users[key]]}
        for key, (parent, w) in edges.items()
    ]
    shared = sum(len(places) > 1 for places in users.values())
    return Plot(figure, f"The tree of windows: each dot is one's end. Trials share {shared} of the {len(users)}.", rows)


def side_by_side(windows: Mapping[str, Sequence[WindowResult]], entries: Sequence[Compared]) -> Plot:
    (figure, axes), rows = new_figure(3.6, xlabel="FLOPs", ylabel="validation accuracy"), []
    for entry in entries:
        points = [(float(w.metrics["flops"]), w.metrics["accuracy"]) for w in windows[entry["name"]]]
        [line] = axes.plot(*zip(*points, strict=True), ".-", label=safe_label(entry["name"], 20))
        if interval := entry["interval"]:
            spread = [[entry["mean"] - interval[0]], [interval[1] - entry["mean"]]]
            axes.errorbar(points[-1][0], entry["mean"], spread, fmt="D", capsize=4, color=line.get_color())
        rows += [{"name": entry["name"], "flops": flops, "accuracy": accuracy} for flops, accuracy in points]
    axes.grid(alpha=0.3)
    axes.set_title("one seed's windows; ◆ the mean of several", fontsize=10)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return Plot(figure, "Accuracy on the target after each window.", rows)
