"""Heatmaps of a model's error and accuracy over the spread σ and the mean μ of a sequence's scores.

The colour scales are fixed, so that any two heatmaps can be compared. `maps_figure` draws them for reports and papers.
`heatmap` draws a faster bitmap, since MLflow gets one for every window of every job.
"""

import io
import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeVar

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

T = TypeVar("T")

Column = tuple[str, Maps, float | None]
"""A title, the maps of one model, and the λ at which to draw a black line, if any."""

_LABELS = {"error": "weighted error", "unweighted_error": "error", "accuracy": "accuracy"}
_COLORMAPS = {"error": "RdYlBu_r", "unweighted_error": "RdYlBu_r", "accuracy": "RdYlBu"}
"""Blue is always good, and a black line is visible on every colour."""
_MAIN_METRICS = ("error", "accuracy")
_BITMAP_INCHES = (8, 3.6)
_BITMAP_DPI = 100


def maps_figure(columns: Sequence[Column], rows: Sequence[str] = _MAIN_METRICS) -> Figure:
    """Draw a grid of heatmaps like the paper's figure 5. `rows` names the fields of `Maps` to show.

    With a single column, the panels are laid out side by side instead.
    """
    _, first_maps, _ = columns[0]
    if not _has_grid(first_maps):
        return _curves_figure(columns, size=(WIDTH, 2.4))

    figure, grid = _panel_grid(columns, len(rows))
    for panels, metric in zip(grid, rows, strict=True):
        colormap = _COLORMAPS[metric]
        norm = LogNorm(1e-3, 10, clip=True) if metric == "unweighted_error" else Normalize(0, 1)
        for axes, (title, maps, lam) in zip(panels, columns, strict=True):
            values = np.maximum(getattr(maps, metric), 1e-30)  # A log scale would leave a zero blank.
            sigma_edges = _log_cell_edges(maps.sigma)
            axes.pcolormesh(sigma_edges, _cell_edges(maps.mu), values, cmap=colormap, norm=norm, rasterized=True)
            _set_up_axes(axes, maps.mu, maps.sigma)
            axes.set_ylabel("μ")
            axes.label_outer()
            if lam is not None:
                axes.axvline(lam, color="black")
            if metric == rows[0] and len(columns) > 1:
                axes.set_title(title, fontsize=10)
        side = "top" if len(columns) == 1 else "right"
        figure.colorbar(ScalarMappable(norm, colormap), ax=list(panels), label=_LABELS[metric], pad=0.01, location=side)
    return figure


def heatmap(maps: Maps, lam: float | None, title: str) -> Image.Image:
    """Draw error and accuracy side by side as a bitmap, with a black line at the window's λ."""
    with DRAWING_LOCK:
        if not _has_grid(maps):
            figure = _curves_figure([(title, maps, lam)], size=_BITMAP_INCHES)
            return Image.open(io.BytesIO(render(figure, dpi=_BITMAP_DPI))).convert("RGB")
        return _cached_frame(tuple(maps.mu), tuple(maps.sigma)).draw(maps, lam, title)


def spread_evenly(windows: Sequence[T], limit: int) -> list[T]:
    """Choose at most `limit` evenly spaced windows to draw. The last window is always among them."""
    stride = max(math.ceil(len(windows) / limit), 1)
    return list(reversed(windows[::-stride]))


def _has_grid(maps: Maps) -> bool:
    """Whether the maps cover a grid of μ and σ. A task that has no μ is scored along λ alone."""
    return len(maps.mu) > 0


def _panel_grid(columns: Sequence[Column], row_count: int) -> tuple[Figure, np.ndarray]:
    """Create a figure and its panels, which are indexed by row and then by column."""
    if len(columns) == 1:
        title, _, _ = columns[0]
        figure = Figure(figsize=(WIDTH, 2.7), layout="constrained")
        grid = figure.subplots(1, row_count, sharey=True, squeeze=False).T
        figure.suptitle(title, fontsize=10)
        return figure, grid
    if len(columns) == 2:
        size = (WIDTH, 3.7)
    else:
        size = (2.1 * len(columns) + 1.4, 2.1 * row_count + 0.6)
    figure = Figure(figsize=size, layout="constrained")
    return figure, figure.subplots(row_count, len(columns), sharex=True, sharey=True, squeeze=False)


def _curves_figure(columns: Sequence[Column], size: tuple[float, float]) -> Figure:
    """Draw error and accuracy against λ, for maps without a grid. Their `sigma` holds the values of λ."""
    figure = Figure(figsize=size, dpi=100, layout="constrained")
    _, _, lam = columns[0]
    panels = figure.subplots(1, 2)
    for axes, metric in zip(panels, _MAIN_METRICS, strict=True):
        for (title, maps, _), colour in zip(columns, itertools.cycle([BLUE, GREY])):
            axes.plot(maps.sigma, getattr(maps, metric)[0], ".-", color=colour, label=title)
        if lam is not None:
            axes.axvline(lam, color="black")
        y_limits = (-0.02, 1.02) if metric == "accuracy" else None
        axes.set(xscale="log", xlabel="λ", ylabel=metric, ylim=y_limits)
        axes.grid(alpha=0.3)
    handles, labels = panels[-1].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=2, frameon=False)
    return figure


def _cell_edges(centres: np.ndarray) -> np.ndarray:
    """The edges of the cells around evenly spaced centres."""
    half_width = (centres[1] - centres[0]) / 2
    return np.linspace(centres[0] - half_width, centres[-1] + half_width, len(centres) + 1)


def _log_cell_edges(centres: np.ndarray) -> np.ndarray:
    return np.exp(_cell_edges(np.log(centres)))


def _set_up_axes(axes: Axes, mu: np.ndarray, sigma: np.ndarray) -> None:
    sigma_limits = _log_cell_edges(sigma)[[0, -1]]
    mu_limits = _cell_edges(mu)[[0, -1]]
    axes.set(xscale="log", xlim=sigma_limits, ylim=mu_limits, xlabel="σ")
    axes.xaxis.set_minor_locator(NullLocator())


class _Frame:
    """The axes and colour bars of `heatmap`, into which each window's pixels are pasted.

    They take nine tenths of the time to draw a heatmap and are the same in every window, so they are drawn once.
    """

    def __init__(self, mu: tuple[float, ...], sigma: tuple[float, ...]) -> None:
        figure = Figure(figsize=_BITMAP_INCHES, dpi=_BITMAP_DPI)
        self.canvas = FigureCanvasAgg(figure)
        bottom = 0.14
        height = 0.68
        self.panels = [figure.add_axes((left, bottom, 0.35, height)) for left in (0.08, 0.57)]
        for axes, metric in zip(self.panels, _MAIN_METRICS, strict=True):
            _set_up_axes(axes, np.array(mu), np.array(sigma))
            axes.set_title(_LABELS[metric])
            axes.set_ylabel("μ", labelpad=-2)
            axes.locator_params(axis="y", nbins=5)
            colorbar_axes = figure.add_axes((axes.get_position().x1 + 0.01, bottom, 0.015, height))
            figure.colorbar(ScalarMappable(Normalize(0, 1), _COLORMAPS[metric]), cax=colorbar_axes)
        self.title = figure.text(0.5, 0.93, "", ha="center", fontsize=13)
        self.canvas.draw()
        self.background = self.canvas.copy_from_bbox(figure.bbox)

    def draw(self, maps: Maps, lam: float | None, title: str) -> Image.Image:
        self.canvas.restore_region(self.background)
        self.title.set_text(title)
        self.canvas.figure.draw_artist(self.title)
        image = Image.fromarray(np.asarray(self.canvas.buffer_rgba())).convert("RGB")

        # Matplotlib counts pixels from the bottom and PIL from the top, so rows and y coordinates are flipped.
        for axes, metric in zip(self.panels, _MAIN_METRICS, strict=True):
            left, bottom, right, top = (round(edge) for edge in axes.bbox.extents)
            values = np.clip(getattr(maps, metric)[::-1], 0.0, 1.0)
            pixels = colormaps[_COLORMAPS[metric]](values, bytes=True)
            size_inside_border = (right - left - 1, top - bottom - 1)
            panel = Image.fromarray(pixels).resize(size_inside_border, Image.Resampling.NEAREST)
            image.paste(panel, (left + 1, image.height - top + 1))
            if lam is not None:
                line_x = round(axes.transData.transform((lam, 0))[0])
                line_x = int(np.clip(line_x, left + 1, right - 1))
                image.paste((0, 0, 0), (line_x - 1, image.height - top, line_x + 1, image.height - bottom))
        return image


_cached_frame = lru_cache(maxsize=2)(_Frame)
