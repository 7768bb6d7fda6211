"""A window's picture. The sorting task has heatmaps over the spread σ and the mean μ of a sequence's scores.

Their colour scales are fixed, so that any two can be compared. `maps_figure` draws them for reports and papers.
`heatmap` draws a faster bitmap, since MLflow gets one for every window of every job. Both hand the scores of any other
task to `dial_pictures`.
"""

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

from sortsweep.config.dials import LAMBDA, DialValues
from sortsweep.config.objective import Objective
from sortsweep.config.schema import Recipe
from sortsweep.reports import dial_pictures
from sortsweep.reports.plotting import BITMAP_DPI, BITMAP_PIXELS, DRAWING_LOCK, WIDTH
from sortsweep.tasks.dial_scores import DialScores
from sortsweep.tasks.sorting.maps import Maps

T = TypeVar("T")

Column = tuple[str, Maps | DialScores, DialValues | None]
"""A title, the maps of one model, and the dials to mark in black, if any."""
_SortingColumn = tuple[str, Maps, DialValues | None]

_LABELS = {"error": "weighted error", "unweighted_error": "error", "accuracy": "accuracy"}
_COLORMAPS = {"error": "RdYlBu_r", "unweighted_error": "RdYlBu_r", "accuracy": "RdYlBu"}
"""Blue is always good, and a black line is visible on every colour."""
_MAIN_METRICS = ("error", "accuracy")


def maps_figure(
    columns: Sequence[Column],
    rows: Sequence[str] = _MAIN_METRICS,
    objective: Objective | None = None,
    same_scale: Sequence[Maps | DialScores] = (),
) -> Figure:
    """Draw the maps of one model or several, which are all of one task.

    For the sorting task, `rows` names the fields of `Maps` to show. For any other task, `objective` chooses the
    metric, and the scales are wide enough for `same_scale` too, so that several figures can share them.
    """
    sorting_columns = [(title, maps, dials) for title, maps, dials in columns if isinstance(maps, Maps)]
    if sorting_columns:
        return _sorting_figure(sorting_columns, rows)
    dial_columns = [(title, maps, dials) for title, maps, dials in columns if isinstance(maps, DialScores)]
    return dial_pictures.figure(dial_columns, objective, [maps for maps in same_scale if isinstance(maps, DialScores)])


def _sorting_figure(columns: Sequence[_SortingColumn], rows: Sequence[str]) -> Figure:
    """Draw a grid of heatmaps like the paper's figure 5. With a single column, the panels lie side by side instead."""
    figure, grid = _panel_grid(columns, len(rows))
    for panels, metric in zip(grid, rows, strict=True):
        colormap = _COLORMAPS[metric]
        norm = LogNorm(1e-3, 10, clip=True) if metric == "unweighted_error" else Normalize(0, 1)
        for axes, (title, maps, dials) in zip(panels, columns, strict=True):
            values = np.maximum(getattr(maps, metric), 1e-30)  # A log scale would leave a zero blank.
            sigma_edges = _log_cell_edges(maps.sigma)
            axes.pcolormesh(sigma_edges, _cell_edges(maps.mu), values, cmap=colormap, norm=norm, rasterized=True)
            _set_up_axes(axes, maps.mu, maps.sigma)
            axes.set_ylabel("μ")
            axes.label_outer()
            if dials is not None:
                axes.axvline(dials[LAMBDA], color="black")
            if metric == rows[0] and len(columns) > 1:
                axes.set_title(title, fontsize=10, parse_math=False)
        side = "top" if len(columns) == 1 else "right"
        figure.colorbar(ScalarMappable(norm, colormap), ax=list(panels), label=_LABELS[metric], pad=0.01, location=side)
    return figure


def heatmap(
    maps: Maps | DialScores, dials: DialValues | None, title: str, objective: Objective | None = None
) -> Image.Image:
    """Draw a model's maps as a bitmap, with a black mark at the window's `dials`.

    The sorting task's picture always shows error and accuracy. For any other task, `objective` chooses the metric.
    """
    with DRAWING_LOCK:
        if isinstance(maps, DialScores):
            return dial_pictures.bitmap(maps, dials, title, objective)
        lam = None if dials is None else dials[LAMBDA]
        return _cached_frame(tuple(maps.mu), tuple(maps.sigma)).draw(maps, lam, title)


def has_mark(recipe: Recipe) -> bool:
    """Return whether a window's dials have a place on its picture.

    A dataset's picture runs from the easiest examples to the hardest. If they are opened in another order, the share
    that is open is not the part to the left of a line.
    """
    return recipe.curriculum.order == "easy_first"


def spread_evenly(windows: Sequence[T], limit: int) -> list[T]:
    """Choose at most `limit` evenly spaced windows to draw. The last window is always among them."""
    stride = max(math.ceil(len(windows) / limit), 1)
    return list(reversed(windows[::-stride]))


def _panel_grid(columns: Sequence[_SortingColumn], row_count: int) -> tuple[Figure, np.ndarray]:
    """Create a figure and its panels, which are indexed by row and then by column."""
    if len(columns) == 1:
        title, _, _ = columns[0]
        figure = Figure(figsize=(WIDTH, 2.7), layout="constrained")
        grid = figure.subplots(1, row_count, sharey=True, squeeze=False).T
        figure.suptitle(title, fontsize=10, parse_math=False)
        return figure, grid
    if len(columns) == 2:
        size = (WIDTH, 3.7)
    else:
        size = (2.1 * len(columns) + 1.4, 2.1 * row_count + 0.6)
    figure = Figure(figsize=size, layout="constrained")
    return figure, figure.subplots(row_count, len(columns), sharex=True, sharey=True, squeeze=False)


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
        figure = Figure(figsize=(BITMAP_PIXELS[0] / BITMAP_DPI, BITMAP_PIXELS[1] / BITMAP_DPI), dpi=BITMAP_DPI)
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
        self.title = figure.text(0.5, 0.93, "", ha="center", fontsize=13, parse_math=False)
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
