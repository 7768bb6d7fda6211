"""A search at a glance. Trials have their best known score, and one that was cut short is marked."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from sortsweep.config.ranges import Interval, Range
from sortsweep.reports.plotting import BLUE, GREY, RED, Plot, accuracy_axis, new_figure, safe_label
from sortsweep.search import ranking
from sortsweep.search.trial import Trial
from sortsweep.utils.formatting import format_value

_MARKS: dict[str, dict[str, Any]] = {
    "complete": {"c": BLUE},
    "fresh seeds": {"c": RED, "marker": "D"},
    "unfinished": {"c": GREY, "marker": "x"},
}


def _row(trial: Trial) -> dict[str, Any]:
    kind = "unfinished" if trial.state != "complete" else "fresh seeds" if trial.fresh else "complete"
    return {"trial": trial.number, "kind": kind, "accuracy": trial.ranking_metrics["accuracy"]}


def _scatter(axes: Axes, rows: Sequence[Mapping[str, Any]], places: Sequence[float], metric: str = "accuracy") -> None:
    for kind, style in _MARKS.items():
        if points := [(x, row[metric]) for x, row in zip(places, rows, strict=True) if row["kind"] == kind]:
            axes.scatter(*zip(*points, strict=True), label=kind, s=24, zorder=3, **style)  # type: ignore[misc]
    if metric == "accuracy":
        accuracy_axis(axes, [row["accuracy"] for row in rows])
    axes.set_ylabel(f"validation {safe_label(metric)}")
    if {row["kind"] for row in rows} != {"complete"}:
        axes.figure.legend(loc="outside upper center", ncols=3, frameon=False, columnspacing=0.6, handletextpad=0)


def schedules(trials: Sequence[Trial], best: Trial | None) -> Plot:
    figure, axes = new_figure(xlabel="FLOPs", ylabel="λ", yscale="log")
    scores, rows = [trial.ranking_metrics["accuracy"] for trial in trials], []
    norm = Normalize(min(scores) - 1e-3, max(scores))
    for trial in sorted(trials, key=lambda trial: (trial is best, trial.ranking_metrics["accuracy"])):
        style = {"lw": 3.5, "label": f"{trial.name}, the best"} if trial is best else {"lw": 1.2}
        flops, lambdas = [float(w.metrics["flops"]) for w in trial.windows], [w.lam for w in trial.windows]
        colour = colormaps["viridis_r"](float(norm(trial.ranking_metrics["accuracy"])))
        axes.step(
            [0, *flops], [lambdas[0], *lambdas], color=colour, ls="-" if trial.state == "complete" else ":", **style
        )
        rows += [_row(trial) | {"flops": spent, "lambda": lam} for spent, lam in zip(flops, lambdas, strict=True)]
    figure.colorbar(ScalarMappable(norm, "viridis_r"), ax=axes, label="validation accuracy")
    if best is not None:
        axes.legend(loc="upper right")
    return Plot(figure, "Every schedule, coloured by its score. Dotted ones are unfinished.", rows)


def history(trials: Sequence[Trial]) -> Plot:
    (figure, axes), rows = new_figure(xlabel="trial"), [_row(trial) for trial in trials]
    _scatter(axes, rows, [trial.number for trial in trials])
    if complete := [(row["trial"], row["accuracy"]) for row in rows if row["kind"] != "unfinished"]:
        numbers, scores = zip(*sorted(complete), strict=True)
        axes.step(numbers, np.maximum.accumulate(scores), where="post", color=GREY)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    return Plot(figure, "The search history, with the best so far.", rows)


def front(complete: Sequence[Trial]) -> Plot:
    (figure, axes), best = new_figure(xlabel="FLOPs"), ranking.pareto_front(complete, ["accuracy", "flops"])
    rows = [_row(trial) | {"flops": trial.ranking_metrics["flops"], "on_front": trial in best} for trial in complete]
    _scatter(axes, rows, spent := [float(row["flops"]) for row in rows])
    points = sorted((float(row["flops"]), row["accuracy"], row["trial"]) for row in rows if row["on_front"])
    axes.step([p[0] for p in points], [p[1] for p in points], where="post", color=GREY)
    for flops, accuracy, number in points:
        axes.annotate(str(number), (flops, accuracy), xytext=(-3, 4), textcoords="offset points", ha="right")
    axes.set_xscale("log" if max(spent) > 10 * min(spent) > 0 else "linear")
    return Plot(figure, "Accuracy against compute, with the trials that none beats in both.", rows)


def score_against_key(key: str, range_: Range, trials: Sequence[Trial], metric: str = "accuracy") -> Plot:
    (figure, axes), values = (
        new_figure(2.6, xlabel=safe_label(key, 44)),
        [trial.proposal.params[key] for trial in trials],
    )
    if isinstance(range_, Interval):
        axes.set_xscale("log" if range_.log else "linear")
        if not range_.log:
            axes.locator_params(axis="x", integer=isinstance(range_.low, int))
        elif range_.high < 20 * range_.low:  # too narrow for powers of ten
            ticks = [float(f"{tick:.2g}") for tick in np.geomspace(range_.low, range_.high, 4)]
            axes.set_xticks(ticks, [format_value(tick) for tick in ticks])
            axes.minorticks_off()
    else:
        tried = [value for value in range_.values if value in values]
        tried = sorted(tried) if all(isinstance(value, int | float) for value in tried) else tried
        labels = [safe_label(format_value(value), 18) for value in tried]
        axes.set_xticks(range(len(tried)), labels, rotation=30 if len("".join(labels)) > 30 else 0)
        axes.set_xlim(-0.5, len(tried) - 0.5)
    scores = [
        np.nan if trial.diverged and metric != "accuracy" else dict(trial.ranking_metrics).get(metric, np.nan)
        for trial in trials
    ]
    rows = [_row(t) | {metric: score, key: value} for t, score, value in zip(trials, scores, values, strict=True)]
    _scatter(axes, rows, values if isinstance(range_, Interval) else [tried.index(value) for value in values], metric)
    return Plot(figure, f"Score against {key}.", rows)


def importances(shares: Mapping[str, float]) -> Plot:
    figure, axes = new_figure(1 + 0.28 * len(shares), xlabel="share of the ranking explained")
    names = sorted(shares, key=lambda name: shares[name])
    bars = axes.barh(range(len(names)), [shares[name] for name in names], color=BLUE)
    axes.set_yticks(range(len(names)), [safe_label(name.partition(".")[2], 20) for name in names])
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.margins(x=0.15)
    caption = "How much each key alone explains, with pruned and diverged trials ranked last. Keys may overlap."
    return Plot(figure, caption, [{"key": name, "importance": shares[name]} for name in reversed(names)])


def intervals(found: Mapping[str, tuple[Sequence[float], Sequence[float] | None]]) -> Plot:
    """For each name, the accuracy of every seed and the interval of their mean."""
    figure, axes = new_figure(1 + 0.4 * len(found), xlabel="test accuracy")
    for y, (values, interval) in enumerate(found.values()):
        axes.scatter(values, [y] * len(values), c=BLUE, alpha=0.5, s=22)
        axes.scatter([np.mean(values)], [y], c=RED, marker="|", s=300)
        if interval:
            axes.plot(interval, [y, y], color=RED)
    axes.set_yticks(range(len(found)), list(found))
    axes.set_ylim(len(found) - 0.5, -0.5)
    axes.grid(axis="x", alpha=0.3)
    rows = [{"name": name, "accuracy": value} for name, (values, _) in found.items() for value in values]
    return Plot(figure, "Each fresh seed, and the mean with its 95% interval.", rows)
