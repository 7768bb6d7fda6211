"""A window's maps: weighted error and accuracy over (sigma, mu), on fixed colour scales."""

import io
import itertools
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from PIL import Image

from sortsweep.reports.plotting import BLUE, DRAWING_LOCK, GREY, WIDTH, render
from sortsweep.tasks.sorting.maps import Maps

PANELS = {
    "error": ("weighted error", "RdYlBu_r"),
    "unweighted_error": ("error", "RdYlBu_r"),
    "accuracy": ("accuracy", "RdYlBu"),
}
"""Title and colours of each map. Blue is always good, and a black line shows on all of them."""


def _edges(centres: np.ndarray, log: bool = False) -> np.ndarray:
    if log:
        return np.exp(_edges(np.log(centres)))
    half = (centres[1] - centres[0]) / 2
    return np.linspace(centres[0] - half, centres[-1] + half, len(centres) + 1)


def _set_axes(axes: Axes, mu: np.ndarray, sigma: np.ndarray) -> None:
    axes.set(xscale="log", xlim=_edges(sigma, log=True)[[0, -1]], ylim=_edges(mu)[[0, -1]], xlabel="σ")
    axes.xaxis.set_minor_locator(NullLocator())


def maps_figure(
    columns: Sequence[tuple[str, Maps, float | None]], rows: Sequence[str] = ("error", "accuracy")
) -> Figure:
    """The paper's figure 5. Each column is (title, maps, the window's lambda). One column's panels lie side by side."""
    if not len(columns[0][1].mu):
        return _curves(columns, WIDTH, 2.4)
    if len(columns) == 1:
        figure = Figure(figsize=(WIDTH, 2.7), layout="constrained")
        grid = figure.subplots(1, len(rows), sharey=True, squeeze=False).T
        figure.suptitle(columns[0][0], fontsize=10)
    else:
        size = (WIDTH, 3.7) if len(columns) == 2 else (2.1 * len(columns) + 1.4, 2.1 * len(rows) + 0.6)
        figure = Figure(figsize=size, layout="constrained")
        grid = figure.subplots(len(rows), len(columns), sharex=True, sharey=True, squeeze=False)
    for row, name in zip(grid, rows, strict=True):
        label, colours = PANELS[name]
        norm = LogNorm(1e-3, 10, clip=True) if name == "unweighted_error" else Normalize(0, 1)
        for axes, (title, maps, lam) in zip(row, columns, strict=True):
            values = np.maximum(getattr(maps, name), 1e-30)
            axes.pcolormesh(
                _edges(maps.sigma, log=True), _edges(maps.mu), values, cmap=colours, norm=norm, rasterized=True
            )
            _set_axes(axes, maps.mu, maps.sigma)
            axes.set_ylabel("μ")
            axes.label_outer()
            if lam is not None:
                axes.axvline(lam, color="black")
            if name == rows[0] and len(columns) > 1:
                axes.set_title(title, fontsize=10)
        side = "top" if len(columns) == 1 else "right"
        figure.colorbar(ScalarMappable(norm, colours), ax=list(row), label=label, pad=0.01, location=side)
    return figure


def _curves(columns: Sequence[tuple[str, Maps, float | None]], *size: float) -> Figure:
    """For a task without operating points: its scores on each window, from the target to the easiest."""
    figure = Figure(figsize=(size[0], size[1]), dpi=100, layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), ("error", "accuracy"), strict=True):
        for (title, maps, _), colour in zip(columns, itertools.cycle([BLUE, GREY])):
            axes.plot(maps.sigma, getattr(maps, name)[0], ".-", color=colour, label=title)
        if (lam := columns[0][2]) is not None:
            axes.axvline(lam, color="black")
        axes.set(xscale="log", xlabel="λ", ylabel=name, ylim=(-0.02, 1.02) if name == "accuracy" else None)
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure


class _Frame:
    """Axes and colour bars, drawn once: they are nine tenths of a heatmap's cost, and the same in every window."""

    NAMES = ("error", "accuracy")

    def __init__(self, mu: tuple[float, ...], sigma: tuple[float, ...]) -> None:
        figure = Figure(figsize=(8, 3.6), dpi=100)
        self.canvas = FigureCanvasAgg(figure)
        self.axes = [figure.add_axes((left, 0.14, 0.35, 0.68)) for left in (0.08, 0.57)]
        for axes, name in zip(self.axes, self.NAMES, strict=True):
            _set_axes(axes, np.array(mu), np.array(sigma))
            axes.set_title(PANELS[name][0])
            axes.set_ylabel("μ", labelpad=-2)
            axes.locator_params(axis="y", nbins=5)
            bar = figure.add_axes((axes.get_position().x1 + 0.01, 0.14, 0.015, 0.68))
            figure.colorbar(ScalarMappable(Normalize(0, 1), PANELS[name][1]), cax=bar)
        self.title = figure.text(0.5, 0.93, "", ha="center", fontsize=13)
        self.canvas.draw()
        self.background = self.canvas.copy_from_bbox(figure.bbox)

    def draw(self, maps: Maps, lam: float | None, title: str) -> Image.Image:
        self.canvas.restore_region(self.background)
        self.title.set_text(title)
        self.canvas.figure.draw_artist(self.title)
        image = Image.fromarray(np.asarray(self.canvas.buffer_rgba())).convert("RGB")
        for axes, name in zip(self.axes, self.NAMES, strict=True):
            left, bottom, right, top = (round(edge) for edge in axes.bbox.extents)
            colours = colormaps[PANELS[name][1]](np.clip(getattr(maps, name)[::-1], 0.0, 1.0), bytes=True)
            panel = Image.fromarray(colours).resize((right - left - 1, top - bottom - 1), Image.Resampling.NEAREST)
            image.paste(panel, (left + 1, image.height - top + 1))
            if lam is not None:
                x = int(np.clip(round(axes.transData.transform((lam, 0))[0]), left + 1, right - 1))
                image.paste((0, 0, 0), (x - 1, image.height - top, x + 1, image.height - bottom))
        return image


_frame = lru_cache(maxsize=2)(_Frame)


def heatmap(maps: Maps, lam: float | None, title: str) -> Image.Image:
    """Both panels side by side, with a black line at the window's lambda."""
    with DRAWING_LOCK:
        if not len(maps.mu):
            return Image.open(io.BytesIO(render(_curves([(title, maps, lam)], 8, 3.6), dpi=100))).convert("RGB")
        return _frame(tuple(maps.mu), tuple(maps.sigma)).draw(maps, lam, title)
