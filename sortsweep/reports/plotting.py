"""What all plots share. They are small, so that their text can be read on a phone and in a paper's column."""

import io
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, RED, GREY = "#2166ac", "#d6402d", "#8a8a8a"
ENDINGS = (".png", ".pdf", ".svg")
WIDTH = 4.4
DRAWING_LOCK = threading.RLock()
"""Hold this to draw beside other threads: matplotlib's text layout is not thread-safe."""
_NINES = (lambda a: -np.log10(1.001 - np.minimum(a, 1.0009)), lambda x: 1.001 - 10.0 ** -np.asarray(x))
_NINES_TICKS = [0.1, 0.5, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 0.999]


@dataclass(frozen=True)
class Plot:
    figure: Figure
    caption: str
    rows: Sequence[Mapping[str, Any]]
    """Its data."""


def render(figure: Figure, ending: str = ".png", dpi: int = 160) -> bytes:
    with DRAWING_LOCK:
        figure.savefig(buffer := io.BytesIO(), format=ending.lstrip(".") or "png", dpi=dpi)
    return buffer.getvalue()


def new_figure(height: float = 3.1, **labels: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    axes = figure.subplots()
    axes.set(**labels)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def safe_label(text: object, most: int = 32) -> str:
    """A user's words as a label: not mathematics, not hidden from a legend, and not too long."""
    words = str(text) if len(str(text)) <= most else f"…{str(text)[1 - most :]}"
    return "\u200b" * words.startswith("_") + words.replace("$", r"\$")


def accuracy_axis(axes: Axes, values: Sequence[float]) -> None:
    """Stretched towards 1, if the leaders differ there."""
    axes.set_ylabel("validation accuracy")
    axes.grid(axis="y", alpha=0.3)
    if max(values) > 0.95 and min(values) < 0.95:
        axes.set_yscale("function", functions=_NINES)
        axes.set_yticks(_NINES_TICKS, [f"{tick:g}" for tick in _NINES_TICKS])
        low, high = _NINES[0](np.array([min(values), max(values)]))
        axes.set_ylim(_NINES[1](low - 0.1), _NINES[1](min(high + 0.2, 3.1)))
