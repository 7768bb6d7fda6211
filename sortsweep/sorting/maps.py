"""The maps of a model's scores over a 40 x 40 grid, which the heatmaps show.

The grid's axes are the mean mu and the standard deviation sigma of the values by which a sequence is sorted. The driver
reads maps, so this module must not import torch.
"""

import numpy as np

from sortsweep.sorting.cost import MAP_SIDE
from sortsweep.sorting.schema import LAMBDA, SortingTaskSection
from sortsweep.store.picture import Picture, ShownMetric, Style

RESOLVED_ACCURACY = 0.9
"""A model resolves a sigma if its accuracy there, averaged over mu, is at least this."""
_ROUNDING_TOLERANCE = 1e-12


STYLE = Style(
    axes={"sigma": "σ", "mu": "μ"},
    metrics=(ShownMetric("error", "weighted error", 0, 1), ShownMetric("accuracy", "accuracy", 0, 1)),
    line_at=LAMBDA,
    caption=(
        "Each pixel of a heatmap stands for sequences whose scores have the mean μ and the spread σ. "
        "The black line is the window's λ, and the window trained on the sequences to its right."
    ),
)
"""The scales are fixed, so that any two maps can be compared."""


def axes(task: SortingTaskSection) -> tuple[np.ndarray, np.ndarray]:
    """Return the grid's values of mu, evenly spaced, and of sigma, log-spaced. Both include the ends of their range."""
    mu = np.linspace(task.mu[0], task.mu[1], MAP_SIDE)
    sigma = np.geomspace(task.sigma_min, task.sigma_max, MAP_SIDE)
    return mu, sigma


def precision_limit(maps: Picture) -> tuple[float | None, bool]:
    """Return the precision limit, and whether it lies at the end of the axis, where the true one may be finer.

    The limit is the smallest sigma that is resolved together with all larger ones, divided by the range of mu. It
    is None if the largest sigma is not resolved.
    """
    # A NaN accuracy compares as false, and so counts as not resolved.
    is_resolved = maps.scores["accuracy"].mean(axis=0) >= RESOLVED_ACCURACY - _ROUNDING_TOLERANCE
    unresolved_columns = np.flatnonzero(~is_resolved)
    limit_column = unresolved_columns[-1] + 1 if len(unresolved_columns) > 0 else 0
    if limit_column == len(maps.axes["sigma"]):
        return None, False
    mu_range = maps.axes["mu"][-1] - maps.axes["mu"][0]
    return float(maps.axes["sigma"][limit_column] / mu_range), bool(limit_column == 0)
