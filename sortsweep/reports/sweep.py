"""A sweep at a glance."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import FuncNorm
from matplotlib.figure import Figure

BLUE, RED, GREY = "#2166ac", "#d6402d", "#8a8a8a"
_NINES = (lambda a: -np.log10(1.001 - np.minimum(a, 1.0009)), lambda x: 1.001 - 10.0 ** -np.asarray(x))
_NINES_TICKS = [0.1, 0.5, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999]


@dataclass(frozen=True)
class TrialCurve:
    number: int
    complete: bool
    accuracy: float
    """At its last window."""
    lambdas: Sequence[float]
    flops: Sequence[float]
    """At each window's end."""


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()


def _figure(height: float = 3.8, **labels: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(7, height), layout="constrained")
    axes = figure.subplots()
    axes.set(**labels)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _accuracy_axis(axes: Axes, values: Sequence[float]) -> None:
    """Stretched towards 1, where the leaders differ."""
    axes.set_yscale("function", functions=_NINES)
    axes.set_yticks(_NINES_TICKS, [f"{tick:g}" for tick in _NINES_TICKS])
    low, high = _NINES[0](np.array([min(values), max(values)]))
    axes.set_ylim(_NINES[1](low - 0.2), _NINES[1](min(high + 0.2, 3.1)))
    axes.set_ylabel("validation accuracy")
    axes.grid(axis="y", alpha=0.3)


def schedules(trials: Sequence[TrialCurve], best: int | None) -> Figure:
    figure, axes = _figure(xlabel="FLOPs", ylabel="λ", yscale="log")
    norm = FuncNorm(_NINES, vmin=0.0, vmax=max(0.9, *(trial.accuracy for trial in trials)))
    for trial in sorted(trials, key=lambda trial: (trial.number == best, trial.accuracy)):
        style = {"lw": 3.5, "label": f"trial {best}, the best"} if trial.number == best else {"lw": 1.2}
        colour = colormaps["viridis_r"](float(norm(trial.accuracy)))
        steps = [0, *trial.flops], [trial.lambdas[0], *trial.lambdas]
        axes.step(*steps, color=colour, ls="-" if trial.complete else ":", **style)
    bar = figure.colorbar(ScalarMappable(norm, "viridis_r"), ax=axes, label="validation accuracy", format="%g")
    bar.set_ticks([tick for tick in _NINES_TICKS if tick <= (norm.vmax or 1)])
    if best is not None:
        axes.legend(loc="upper right")
    return figure


def history(trials: Sequence[TrialCurve]) -> Figure:
    figure, axes = _figure(xlabel="trial")
    for complete, style in (
        (True, {"c": BLUE, "label": "complete"}),
        (False, {"c": GREY, "label": "cut short"}),
    ):
        if points := [(trial.number, trial.accuracy) for trial in trials if trial.complete == complete]:
            axes.scatter(*zip(*points, strict=True), marker="o" if complete else "x", **style)  # type: ignore[arg-type]
            if complete:
                numbers, scores = zip(*sorted(points), strict=True)
                axes.step(numbers, np.maximum.accumulate(scores), where="post", color=RED, label="best so far")
    _accuracy_axis(axes, [trial.accuracy for trial in trials])
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def front(trials: Sequence[TrialCurve], on_front: Sequence[int]) -> Figure:
    figure, axes = _figure(xlabel="FLOPs")
    axes.scatter([trial.flops[-1] for trial in trials], [trial.accuracy for trial in trials], c=BLUE)
    best = sorted((trial.flops[-1], trial.accuracy, trial.number) for trial in trials if trial.number in on_front)
    axes.step([p[0] for p in best], [p[1] for p in best], "o-", where="post", color=RED, label="Pareto front")
    for flops, accuracy, number in best:
        axes.annotate(str(number), (flops, accuracy), xytext=(-4, 6), textcoords="offset points", ha="right")
    spent = [trial.flops[-1] for trial in trials]
    if max(spent) > 10 * min(spent) > 0:
        axes.set_xscale("log")
    _accuracy_axis(axes, [trial.accuracy for trial in trials])
    figure.legend(loc="outside upper center", frameon=False)
    return figure


def importances(shares: Mapping[str, float]) -> Figure:
    figure, axes = _figure(1 + 0.3 * len(shares), xlabel="importance (PED-ANOVA)")
    names = sorted(shares, key=lambda name: shares[name])
    axes.bar_label(axes.barh(names, [shares[name] for name in names], color=BLUE), fmt="%.2f", padding=3)
    return figure


def intervals(rows: Mapping[str, tuple[Sequence[float], Sequence[float] | None]]) -> Figure:
    """For each name, the accuracy of every seed and the interval of their mean."""
    figure, axes = _figure(
        1.2 + 0.45 * len(rows), xlabel="test accuracy: each seed, and the mean with its 95% interval"
    )
    for y, (values, interval) in enumerate(rows.values()):
        axes.scatter(values, [y] * len(values), c=BLUE, alpha=0.5, s=22)
        axes.scatter([np.mean(values)], [y], c=RED, marker="|", s=300)
        if interval:
            axes.plot(np.clip(interval, 0, 1), [y, y], color=RED)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(axis="x", alpha=0.3)
    return figure
