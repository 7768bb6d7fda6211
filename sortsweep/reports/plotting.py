"""What all plots share. Figures are small, so that their text stays readable on a phone and in a paper's column."""

import io
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from numpy.typing import ArrayLike

from sortsweep.config.dials import Dial
from sortsweep.config.objective import WORST, Objective
from sortsweep.store.windows import WindowResult
from sortsweep.utils.formatting import format_score

BLUE = "#2166ac"
RED = "#d6402d"
GREY = "#8a8a8a"
EXTENSIONS = (".png", ".pdf", ".svg")
"""The file extensions that a figure can be written with."""
WIDTH = 4.4
"""The width of a figure in inches."""
BITMAP_PIXELS = (800, 360)
"""The width and height of a window's picture in MLflow."""
BITMAP_DPI = 100
DRAWING_LOCK = threading.RLock()
"""Hold this lock to draw while other threads may draw too. Matplotlib's text layout is not thread-safe."""

_LARGEST_SCORE = WORST / 1e6
"""A larger number stands for a diverged seed, or is a mean that includes one."""
_NINES_TICKS = [0.1, 0.5, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999]
_ZERO_WIDTH_SPACE = "\u200b"


@dataclass(frozen=True)
class Plot:
    """A figure with its caption and its data."""

    figure: Figure
    caption: str
    rows: Sequence[Mapping[str, Any]]
    """The plotted data, which `report --figures` writes as CSV."""


def render(figure: Figure, ending: str = ".png", dpi: int = 160) -> bytes:
    """Return the content of an image file with the extension `ending`. Without an extension, it is a PNG."""
    buffer = io.BytesIO()
    with DRAWING_LOCK:
        figure.savefig(buffer, format=ending.lstrip(".") or "png", dpi=dpi)
    return buffer.getvalue()


def new_figure(height: float = 3.1, **settings: str) -> tuple[Figure, Axes]:
    """Create a figure with one panel. `settings` are passed to `Axes.set`."""
    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    axes = figure.subplots()
    axes.set(**settings)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def safe_label(text: object, max_length: int = 32) -> str:
    """Make a user's text safe as a label. Text that is too long loses its beginning."""
    label = str(text)
    if len(label) > max_length:
        label = "…" + label[1 - max_length :]
    # Matplotlib leaves a label out of the legend if it starts with an underscore.
    if label.startswith("_"):
        label = _ZERO_WIDTH_SPACE + label
    # Matplotlib reads the text between two dollar signs as mathematics.
    return label.replace("$", r"\$")


def plottable(scores: Any) -> np.ndarray:
    """Return scores as floats, with NaN, which plots leave out, for None and for the stand-ins of diverged seeds."""
    values = np.array(scores, dtype=float)
    return np.where(np.abs(values) < _LARGEST_SCORE, values, np.nan)


def known_score(score: float | None) -> float | None:
    """Return the score, or None if `plottable` would leave it out."""
    return score if score is not None and abs(score) < _LARGEST_SCORE else None


def short_score(score: float | None) -> str:
    """Format a score for a title or a legend, which have room for three decimals."""
    return format_score(score, decimals=3)


def score_label(objective: Objective, split: str = "validation") -> str:
    return f"{split} {safe_label(objective.metric, max_length=24)}"


def cost_axis(trainings: Iterable[Sequence[WindowResult]]) -> tuple[str, Callable[[WindowResult], float]]:
    """Return the name of the cost to plot against, and a window's running total of it. Steps stand in for FLOPs."""
    if all(window.metrics["flops"] for windows in trainings for window in windows):
        return "FLOPs", lambda window: float(window.metrics["flops"])
    return "steps", lambda window: float(window.steps)


def data_row(
    first: Mapping[str, Any],
    dials: Mapping[str, float] | None = None,
    scores: Mapping[str, Any] | None = None,
    last: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Return a row of a plot's data, with the columns in the order of the arguments.

    A dial or a score whose name another column has becomes `dial.NAME` or `score.NAME`.
    """
    row = dict(first)
    last = last or {}
    for prefix, columns in (("dial.", dials), ("score.", scores)):
        for name, value in (columns or {}).items():
            column = name
            while column in row or column in last:
                column = prefix + column
            row[column] = value
    return row | dict(last)


def score_columns(metrics: Mapping[str, Any], objective: Objective, score: float | None) -> dict[str, Any]:
    """Return the scores for a row of a plot's data: the accuracy if the task has one, and the objective's `score`."""
    accuracy = {"accuracy": metrics["accuracy"]} if "accuracy" in metrics else {}
    return accuracy | {objective.metric: score}


def dial_panels(dials: Sequence[Dial], height: float, extra_panels: int = 0) -> tuple[Figure, list[Axes]]:
    """Create a labelled panel for each dial, and `extra_panels` below them. `height` is that for one dial."""
    figure = Figure(figsize=(WIDTH, height + 1.2 * (len(dials) - 1)), layout="constrained")
    panels = list(figure.subplots(len(dials) + extra_panels, sharex=True, squeeze=False)[:, 0])
    for axes, dial in zip(panels, dials, strict=False):
        axes.set_ylabel(safe_label(dial.label, max_length=18))
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def set_scale_and_ticks(
    axes: Axes, which: Literal["x", "y"], values: Sequence[float], *, log: bool, whole: bool
) -> None:
    """Give an axis the scale and the ticks that suit a dial or a score which takes `values`."""
    axis = axes.xaxis if which == "x" else axes.yaxis
    if log:
        axes.set(**{f"{which}scale": "log"})
        span = max(values) / min(values)
        if span > 200:
            return
        # The range is too narrow for ticks at powers of ten alone.
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())
        if span >= 5:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if span < 40 else (1, 3)))
            return
    axis.set_major_locator(MaxNLocator(nbins="auto", steps=[1, 2, 5, 10], integer=whole, min_n_ticks=1))


def score_colours(scores: Sequence[float | None], objective: Objective) -> ScalarMappable:
    """Return the colour scale for `scores`. Dark is good, and NaN is light grey."""
    known = _known_scores(scores) or [0.0]
    colormap = colormaps["viridis_r" if objective.maximize else "viridis"].with_extremes(bad="#c8c8c8")
    if needs_log_scale(known, objective):
        return ScalarMappable(LogNorm(min(known), max(known)), colormap)
    # The small margin keeps the range from being empty when all scores are equal.
    margin = 1e-3 * (abs(max(known)) or 1)
    return ScalarMappable(Normalize(min(known) - margin, max(known)), colormap)


def needs_log_scale(scores: Sequence[float | None], objective: Objective) -> bool:
    """Return whether the best of some losses would lie on top of each other on a linear scale."""
    known = _known_scores(scores)
    return not objective.maximize and bool(known) and 0 < 30 * min(known) < max(known)


def _known_scores(scores: Sequence[float | None]) -> list[float]:
    return [score for score in map(known_score, scores) if score is not None]


def set_score_axis(axes: Axes, scores: Sequence[float | None], objective: Objective) -> None:
    """Set up the y axis so that the best trials can be told apart. Accuracies that span 0.95 are stretched near 1."""
    axes.set_ylabel(score_label(objective))
    axes.grid(axis="y", alpha=0.3)
    known = _known_scores(scores)
    if needs_log_scale(known, objective):
        axes.set_yscale("log")
    elif objective.metric == "accuracy" and known and 0 <= min(known) < 0.95 < max(known) <= 1:
        axes.set_yscale("function", functions=(_to_nines, _from_nines))
        axes.set_yticks(_NINES_TICKS, [f"{tick:g}" for tick in _NINES_TICKS])
        low, high = _to_nines(np.array([min(known), max(known)]))
        axes.set_ylim(_from_nines(low - 0.1), _from_nines(min(high + 0.2, 3.1)))


def _to_nines(accuracy: ArrayLike) -> Any:
    """Roughly the number of nines in an accuracy: 0.9 gives 1, and 0.99 gives 2. The offset keeps 1.0 finite, at 3."""
    return -np.log10(1.001 - np.minimum(accuracy, 1.0009))


def _from_nines(nines: ArrayLike) -> Any:
    return 1.001 - 10.0 ** -np.asarray(nines)
