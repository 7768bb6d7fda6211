"""Labelling the points of a plot, so that no label covers another."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

_OFFSETS = [(-3, 3), (3, -3), (3, 3), (-3, -3)]
"""The places for a label, in order of preference, as distances from its point in typographic points."""
_GAP_PIXELS = 2


def label_points(axes: Axes, points: Mapping[str, tuple[float, float]]) -> None:
    """Write each label beside its point. Earlier labels choose their place first, and one without a place is left out.

    Call this last, since it needs the plot's final scales and layout.
    """
    figure = axes.figure
    assert isinstance(figure, Figure)  # No plot here lies in a subfigure.
    renderer = FigureCanvasAgg(figure).get_renderer()
    figure.draw_without_rendering()
    taken: list[Bbox] = []
    for text, point in points.items():
        for right, up in _OFFSETS:
            horizontal = "left" if right > 0 else "right"
            vertical = "bottom" if up > 0 else "top"
            label = axes.annotate(
                text, point, xytext=(right, up), textcoords="offset points", ha=horizontal, va=vertical
            )
            label.set_in_layout(False)
            box = label.get_window_extent(renderer).padded(_GAP_PIXELS)
            is_clear_of_the_ticks = box.x0 >= axes.bbox.x0 and box.y0 >= axes.bbox.y0
            is_within_the_figure = box.x1 <= figure.bbox.x1 and box.y1 <= figure.bbox.y1
            if is_clear_of_the_ticks and is_within_the_figure and not box.count_overlaps(taken):
                taken.append(box)
                break
            label.remove()
