"""A window's picture: a curve over one dial, or a heatmap over two axes.

The objective's metric comes first, and the loss stands beside it. Scales end at round numbers, so that most windows of
a training have the same ones. A preset's `Style` may fix both. `figure` draws for reports. `bitmap` is faster, since
MLflow gets one for every window.
"""

import io
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator
from PIL import Image

from sortsweep.config.dials import SHARE, DialValues, dial_label, format_dial_value
from sortsweep.config.objective import Objective
from sortsweep.config.schema import Recipe
from sortsweep.reports import plotting
from sortsweep.reports.plotting import BITMAP_DPI, BITMAP_PIXELS, BLUE, GREY, WIDTH, safe_label
from sortsweep.store.picture import Picture, Style

T = TypeVar("T")
Column = tuple[str, Picture, DialValues | None]
"""A title, the scores of one model, and the dials to mark, if any."""

_COMPANIONS = (Objective("min:loss"), Objective("error"), Objective("accuracy"))
"""The first of these that the task has, other than the objective, is shown beside the objective."""
_SMALLEST_ON_LOG_SCALE = 1e-30
_MAX_CELL_TICKS = 6
_NARROW_AXIS_CHARACTERS = 16
"""The tick labels under a heatmap in a report have room for this many characters, if each is as wide as the longest."""
_MAX_SEPARATE_CELLS = 12
"""An axis with more cells looks continuous, and so gets round ticks."""
_TITLE_PIXELS = 44
_TITLE_CHARACTERS = 72
"""A longer title of a bitmap needs a smaller font."""


@dataclass(frozen=True)
class _DialAxis:
    """The values of one dial at which a model was scored."""

    name: str
    values: tuple[float, ...]
    """The values, in rising order."""
    whole: bool
    own_label: str | None = None

    @property
    def label(self) -> str:
        if self.name == SHARE:
            return "training examples, from easiest to hardest"
        return self.own_label or safe_label(dial_label(self.name))

    @property
    def log(self) -> bool:
        """Whether the values are spread more evenly on a log scale, as those of a log dial are."""
        if len(self.values) < 3 or self.values[0] <= 0:
            return False
        return _unevenness(np.log(self.values)) < _unevenness(np.array(self.values))

    def clip(self, value: float) -> float:
        """Move a value that lies beyond the axis to its end, so that its mark stays visible."""
        low = 0 if self.name == SHARE else self.values[0]
        high = 1 if self.name == SHARE else self.values[-1]
        return min(max(value, low), high)

    def cell_ticks(self, is_narrow: bool) -> tuple[list[float], list[str]]:
        """Return the places of the ticks on a heatmap, and their labels. A narrow axis gets fewer long labels."""
        values: Sequence[float] = self.values
        if len(values) > _MAX_SEPARATE_CELLS:
            locator = LogLocator(numticks=_MAX_CELL_TICKS) if self.log else MaxNLocator(4, steps=[1, 2, 5, 10])
            values = [
                tick for tick in locator.tick_values(values[0], values[-1]) if math.isclose(self.clip(tick), tick)
            ]
        max_ticks = _MAX_CELL_TICKS
        if is_narrow:
            longest_label = max((len(format_dial_value(value)) for value in values), default=1)
            max_ticks = min(max_ticks, math.ceil(_NARROW_AXIS_CHARACTERS / longest_label))
        values = values[:: math.ceil(len(values) / max_ticks) or 1]
        return [self.cell_position(value) for value in values], [format_dial_value(value) for value in values]

    def cell_position(self, value: float) -> float:
        """Return a value's place on a heatmap, whose cells are centred on 0, 1, 2 and so on."""
        cells = np.arange(len(self.values))
        if self.log:
            return float(np.interp(math.log(self.clip(value)), np.log(self.values), cells))
        return float(np.interp(value, self.values, cells))


def _unevenness(values: np.ndarray) -> float:
    """Return the largest distance of a value from its place in an even spread, as a share of the whole range."""
    evenly_spread = np.linspace(values[0], values[-1], len(values))
    return float(np.abs(values - evenly_spread).max() / (values[-1] - values[0]))


@dataclass(frozen=True)
class _Scale:
    """The range over which a metric is shown."""

    low: float
    high: float
    log: bool = False

    @classmethod
    def around(cls, scores: np.ndarray, objective: Objective) -> "_Scale":
        """Return a range with round ends that holds `scores`. A positive loss gets whole decades of a log scale."""
        known = scores[~np.isnan(scores)]
        if known.size == 0:
            return cls(0, 1)
        low = float(known.min())
        high = float(known.max())
        if not objective.maximize and low > _SMALLEST_ON_LOG_SCALE:
            first_decade = math.floor(math.log10(low))
            last_decade = max(math.ceil(math.log10(high)), first_decade + 1)
            return cls(10.0**first_decade, 10.0**last_decade, log=True)
        if low >= 0 and high <= 1 and (objective.maximize or high == 0):
            return cls(0, 1)
        if low < 0 < high:
            # Each pair of ends needs a frame of its own, so an end that is close to zero gets no rounding of its own.
            least_extent = max(-low, high) / 4
            low = min(low, -least_extent)
            high = max(high, least_extent)
        return cls(-_round_up(-low), _round_up(high))

    def norm(self) -> Normalize:
        return LogNorm(self.low, self.high) if self.log else Normalize(self.low, self.high)


def _round_up(value: float) -> float:
    """Return the next 1, 2 or 5 times a power of ten. A value that is not positive gives 0."""
    if value <= 0:
        return 0.0
    power = 10.0 ** math.floor(math.log10(max(value, _SMALLEST_ON_LOG_SCALE)))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= value)


@dataclass(frozen=True)
class _Panel:
    """The layout of one metric's panel: everything but the scores and the mark."""

    dials: tuple[_DialAxis, ...]
    objective: Objective
    scale: _Scale
    label: str
    line_at: str | None = None
    """The dial that a line marks on a heatmap, in place of a ring."""

    @property
    def is_heatmap(self) -> bool:
        return len(self.dials) == 2

    @property
    def colormap(self) -> str:
        """Blue is good, and black is visible on every colour. A cell without a score is white."""
        return "RdYlBu" if self.objective.maximize else "RdYlBu_r"

    def colours(self) -> ScalarMappable:
        return ScalarMappable(self.scale.norm(), self.colormap)

    def set_up(self, axes: Axes, is_narrow: bool = False) -> None:
        """Fix the scales, limits and ticks of `axes`. The caller places the labels."""
        if self.is_heatmap:
            for axis, dial in zip((axes.xaxis, axes.yaxis), self.dials, strict=True):
                axis.set_ticks(*dial.cell_ticks(is_narrow and axis is axes.xaxis))
            axes.set_xlim(-0.5, len(self.dials[0].values) - 0.5)
            axes.set_ylim(-0.5, len(self.dials[1].values) - 0.5)
            return

        [dial] = self.dials
        ends = [dial.clip(-math.inf), dial.clip(math.inf)]
        plotting.set_scale_and_ticks(axes, "x", ends, log=dial.log, whole=dial.whole)
        plotting.set_scale_and_ticks(axes, "y", [self.scale.low, self.scale.high], log=self.scale.log, whole=False)
        axes.update_datalim([(ends[0], self.scale.low), (ends[1], self.scale.high)])
        axes.margins(x=0.04, y=0.02)
        axes.autoscale_view()
        axes.set_autoscale_on(False)
        axes.minorticks_off()
        axes.grid(alpha=0.3)

    def draw_scores(self, axes: Axes, scores: Picture, colour: str = BLUE) -> Artist:
        values = _sorted_scores(scores, self.objective.metric)
        if self.dials[0].name != next(iter(scores.axes)):
            values = values.T
        if not self.is_heatmap:
            [line] = axes.plot(self.dials[0].values, values, ".-", color=colour)
            return line
        x_edges, y_edges = (np.arange(len(dial.values) + 1) - 0.5 for dial in self.dials)
        return axes.pcolormesh(x_edges, y_edges, values.T, norm=self.scale.norm(), cmap=self.colormap, rasterized=True)

    def draw_mark(self, axes: Axes, dials: DialValues) -> Artist:
        """Mark the window's dials with a black line on a curve, or with a black ring on a heatmap."""
        if not self.is_heatmap:
            [dial] = self.dials
            return axes.axvline(dial.clip(dials[dial.name]), color="black")
        if self.line_at:
            return axes.axvline(self.dials[0].cell_position(dials[self.line_at]), color="black")
        x, y = (dial.cell_position(dials[dial.name]) for dial in self.dials)
        [ring] = axes.plot(x, y, "o", markersize=9, markerfacecolor="white", color="black", markeredgewidth=2)
        return ring


def _sorted_scores(scores: Picture, metric: str) -> np.ndarray:
    """Return a metric's scores with each dial in rising order, and with NaN where there is none to show."""
    order = np.ix_(*(np.argsort(values) for values in scores.axes.values()))
    if metric not in scores.scores:
        return np.full([len(values) for values in scores.axes.values()], np.nan)
    return plotting.plottable(scores.scores[metric])[order]


def shown_objectives(scores: Picture, objective: Objective | None) -> list[Objective]:
    """Return the one or two metrics that the picture shows, each with its direction."""
    by_metric: dict[str, Objective] = {}
    for candidate in (objective or Objective.for_metrics(scores.scores), *_COMPANIONS):
        if candidate.metric in scores.scores:
            by_metric.setdefault(candidate.metric, candidate)
    return list(by_metric.values())[:2] or [_COMPANIONS[0]]


def _panels(all_scores: Sequence[Picture], objective: Objective | None, style: Style | None) -> list[_Panel]:
    """Return the panels for the first of `all_scores`, with scales that hold all of them."""
    dials = []
    for name in style.axes if style else all_scores[0].axes:
        values = all_scores[0].axes[name]
        whole = bool(np.issubdtype(values.dtype, np.integer))
        dials.append(_DialAxis(name, tuple(sorted(values.tolist())), whole, style.axes[name] if style else None))
    if style:
        return [
            _Panel(
                tuple(dials),
                Objective(shown.objective),
                _Scale(shown.low, shown.high, shown.log),
                shown.label,
                style.line_at,
            )
            for shown in style.metrics
        ]

    panels = []
    for shown in shown_objectives(all_scores[0], objective):
        values = np.concatenate([_sorted_scores(scores, shown.metric).ravel() for scores in all_scores])
        panels.append(
            _Panel(tuple(dials), shown, _Scale.around(values, shown), safe_label(shown.metric, max_length=24))
        )
    return panels


def figure(
    columns: Sequence[Column],
    objective: Objective | None,
    style: Style | None = None,
    same_scale: Sequence[Picture] = (),
) -> Figure:
    """Draw the columns as curves in shared panels, or as a grid of heatmaps. The scales also hold `same_scale`."""
    _, first, _ = columns[0]
    if first.png:
        return _own_figures(columns)
    panels = _panels([*(scores for _, scores, _ in columns), *same_scale], objective, style)
    if panels[0].is_heatmap:
        return _heatmaps_figure(columns, panels)
    return _curves_figure(columns, panels)


def _own_figures(columns: Sequence[Column]) -> Figure:
    """Show the pictures that a user's loop has drawn, one below the other."""
    images = [Image.open(io.BytesIO(picture.png or b"")) for _, picture, _ in columns]
    height = sum(WIDTH * image.height / image.width + 0.3 for image in images)
    drawn = Figure(figsize=(WIDTH, height), layout="constrained")
    for axes, image, (title, _, _) in zip(
        drawn.subplots(len(images), squeeze=False)[:, 0], images, columns, strict=True
    ):
        axes.imshow(image)
        axes.set_title(safe_label(title, max_length=50), fontsize=10)
        axes.set_axis_off()
    return drawn


def _curves_figure(columns: Sequence[Column], panels: Sequence[_Panel]) -> Figure:
    """Only the first column's dial is marked. The others are controls, which train at the target."""
    drawn = Figure(figsize=(WIDTH, 2.5), layout="constrained")
    colours = list(itertools.islice(itertools.cycle([BLUE, GREY]), len(columns)))
    _, _, marked = columns[0]
    for axes, panel in zip(drawn.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        panel.set_up(axes)
        axes.set_ylabel(panel.label)
        for (_, scores, _), colour in zip(columns, colours, strict=True):
            panel.draw_scores(axes, scores, colour)
        if marked is not None:
            panel.draw_mark(axes, marked)
    drawn.supxlabel(panels[0].dials[0].label, fontsize=10)
    handles = [Line2D([], [], color=colour, marker=".") for colour in colours]
    labels = [safe_label(title, max_length=50) for title, _, _ in columns]
    drawn.legend(handles, labels, loc="outside upper center", ncols=2, frameon=False)
    return drawn


def _heatmaps_figure(columns: Sequence[Column], panels: Sequence[_Panel]) -> Figure:
    """Draw a row for each metric. The metrics of a single column lie side by side instead."""
    is_single = len(columns) == 1
    if is_single:
        drawn = Figure(figsize=(WIDTH, 2.7), layout="constrained")
        drawn.suptitle(safe_label(columns[0][0], max_length=80), fontsize=10)
        grid = drawn.subplots(1, len(panels), squeeze=False).T
    else:
        drawn = Figure(figsize=(max(WIDTH, 2.1 * len(columns)), 0.7 + 1.6 * len(panels)), layout="constrained")
        grid = drawn.subplots(len(panels), len(columns), squeeze=False)
    for row, panel in zip(grid, panels, strict=True):
        for axes, (title, scores, marked) in zip(row, columns, strict=True):
            panel.set_up(axes, is_narrow=True)
            panel.draw_scores(axes, scores)
            if marked is not None:
                panel.draw_mark(axes, marked)
            if panel is panels[0] and not is_single:
                axes.set_title(safe_label(title, max_length=50), fontsize=10)
            axes.set(xlabel=panel.dials[0].label, ylabel=panel.dials[1].label)
            axes.tick_params(labelsize=8)
            axes.label_outer()
        side = "top" if is_single else "right"
        drawn.colorbar(panel.colours(), ax=list(row), label=panel.label, pad=0.02, location=side).minorticks_off()
    return drawn


def bitmap(
    scores: Picture, dials: DialValues | None, title: str, objective: Objective | None, style: Style | None = None
) -> Image.Image:
    """Draw the panels side by side under `title`, with a black mark at the window's `dials`."""
    if scores.png:
        return Image.open(io.BytesIO(scores.png)).convert("RGB")
    panels = _panels([scores], objective, style)
    width = BITMAP_PIXELS[0] // len(panels)
    image = Image.new("RGB", BITMAP_PIXELS, "white")
    with plotting.DRAWING_LOCK:
        image.paste(_title_strip().draw(title))
        for position, panel in enumerate(panels):
            image.paste(_cached_frame(panel, width).draw(scores, dials), (position * width, _TITLE_PIXELS))
    return image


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


def _new_canvas(width: int, height: int) -> FigureCanvasAgg:
    return FigureCanvasAgg(Figure(figsize=(width / BITMAP_DPI, height / BITMAP_DPI), dpi=BITMAP_DPI))


def _to_image(canvas: FigureCanvasAgg) -> Image.Image:
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


class _TitleStrip:
    """The top of a bitmap."""

    def __init__(self) -> None:
        self.canvas = _new_canvas(BITMAP_PIXELS[0], _TITLE_PIXELS)
        self.text = self.canvas.figure.text(0.5, 0.4, "", ha="center", parse_math=False)
        self.canvas.draw()
        self.background = self.canvas.copy_from_bbox(self.canvas.figure.bbox)

    def draw(self, title: str) -> Image.Image:
        shrink = _TITLE_CHARACTERS / max(len(title), _TITLE_CHARACTERS)
        self.text.set(text=title, fontsize=13 * shrink)
        self.canvas.restore_region(self.background)
        self.canvas.figure.draw_artist(self.text)
        return _to_image(self.canvas)


class _Frame:
    """One panel of a bitmap. Its ticks and labels take most of the time to draw, so they are drawn only once."""

    def __init__(self, panel: _Panel, width: int) -> None:
        self.panel = panel
        self.canvas = _new_canvas(width, BITMAP_PIXELS[1] - _TITLE_PIXELS)
        drawn = self.canvas.figure
        left = (100 if panel.is_heatmap and not panel.line_at else 68) / width
        right = 1 - (66 if panel.is_heatmap else 18) / width
        bottom = 0.16
        height = 0.74
        self.axes = drawn.add_axes((left, bottom, right - left, height))
        panel.set_up(self.axes)
        self.axes.set_title(panel.label, y=1)  # Without a position, matplotlib would lay the ticks out twice.
        self.axes.set_xlabel(panel.dials[0].label)
        if panel.is_heatmap:
            self.axes.set_ylabel(panel.dials[1].label)
            colorbar_axes = drawn.add_axes((right + 8 / width, bottom, 12 / width, height))
            drawn.colorbar(panel.colours(), cax=colorbar_axes).minorticks_off()
        self.canvas.draw()
        self.background = self.canvas.copy_from_bbox(drawn.bbox)

    def draw(self, scores: Picture, dials: DialValues | None) -> Image.Image:
        self.canvas.restore_region(self.background)
        artists = [self.panel.draw_scores(self.axes, scores)]
        if dials is not None:
            artists.append(self.panel.draw_mark(self.axes, dials))
        for artist in artists:
            self.axes.draw_artist(artist)
            artist.remove()
        for spine in self.axes.spines.values():  # A heatmap's cells cover half of each.
            self.axes.draw_artist(spine)
        return _to_image(self.canvas)


_title_strip = lru_cache(maxsize=1)(_TitleStrip)
_cached_frame = lru_cache(maxsize=48)(_Frame)
"""A sweep needs a frame for each scale that its metrics pass through. A frame takes about 2 MB."""
