"""What all plots share. Figures are small, so that their text stays readable on a phone and in a paper's column."""

import io
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

BLUE = "#2166ac"
RED = "#d6402d"
GREY = "#8a8a8a"
ACCURACY_COLORMAP = "viridis_r"
EXTENSIONS = (".png", ".pdf", ".svg")
"""The file extensions that a figure can be written with."""
WIDTH = 4.4
"""The width of a figure in inches."""
DRAWING_LOCK = threading.RLock()
"""Hold this lock to draw while other threads may draw too. Matplotlib's text layout is not thread-safe."""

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


def accuracy_norm(accuracies: Sequence[float]) -> Normalize:
    """The range of a colour bar. The small margin keeps it from being empty when all accuracies are equal."""
    return Normalize(min(accuracies) - 1e-3, max(accuracies))


def set_accuracy_axis(axes: Axes, accuracies: Sequence[float]) -> None:
    """Set up the y axis. If it spans 0.95, it is stretched near 1, so that the best trials can be told apart."""
    axes.set_ylabel("validation accuracy")
    axes.grid(axis="y", alpha=0.3)
    if min(accuracies) < 0.95 < max(accuracies):
        axes.set_yscale("function", functions=(_to_nines, _from_nines))
        axes.set_yticks(_NINES_TICKS, [f"{tick:g}" for tick in _NINES_TICKS])
        low, high = _to_nines(np.array([min(accuracies), max(accuracies)]))
        axes.set_ylim(_from_nines(low - 0.1), _from_nines(min(high + 0.2, 3.1)))


def _to_nines(accuracy: ArrayLike) -> Any:
    """Roughly the number of nines in an accuracy: 0.9 gives 1, and 0.99 gives 2. The offset keeps 1.0 finite, at 3."""
    return -np.log10(1.001 - np.minimum(accuracy, 1.0009))


def _from_nines(nines: ArrayLike) -> Any:
    return 1.001 - 10.0 ** -np.asarray(nines)
