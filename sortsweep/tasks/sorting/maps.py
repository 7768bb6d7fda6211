"""The maps of a model's scores over a 40 x 40 grid, which the heatmaps show.

The grid's axes are the mean mu and the standard deviation sigma of the values by which a sequence is sorted. The driver
reads maps, so this module must not import torch.
"""

from dataclasses import dataclass

import numpy as np

from sortsweep.config.cost import MAP_SIDE
from sortsweep.config.schema import Task

RESOLVED_ACCURACY = 0.9
"""A model resolves a sigma if its accuracy there, averaged over mu, is at least this."""
_ROUNDING_TOLERANCE = 1e-12


def axes(task: Task) -> tuple[np.ndarray, np.ndarray]:
    """Return the grid's values of mu, evenly spaced, and of sigma, log-spaced. Both include the ends of their range."""
    mu = np.linspace(task.mu[0], task.mu[1], MAP_SIDE)
    sigma = np.geomspace(task.sigma_min, task.sigma_max, MAP_SIDE)
    return mu, sigma


@dataclass(frozen=True)
class Maps:
    """A model's errors and accuracy, each as an array with one row for each `mu` and one column for each `sigma`."""

    mu: np.ndarray
    sigma: np.ndarray
    error: np.ndarray
    unweighted_error: np.ndarray
    accuracy: np.ndarray

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by the names under which the window store and `.npz` files hold them."""
        return dict(vars(self))

    def rows(self) -> list[dict[str, float]]:
        """Return the maps as a table, with the coordinates, the error and the accuracy of one point in each row."""
        table = []
        for i, j in np.ndindex(self.accuracy.shape):
            point = {"mu": self.mu[i].item(), "sigma": self.sigma[j].item()}
            table.append({**point, "error": self.error[i, j].item(), "accuracy": self.accuracy[i, j].item()})
        return table

    def precision_limit(self) -> tuple[float | None, bool]:
        """Return the precision limit, and whether it lies at the end of the axis, where the true one may be finer.

        The limit is the smallest sigma that is resolved together with all larger ones, divided by the range of mu. It
        is None if the largest sigma is not resolved.
        """
        # A NaN accuracy compares as false, and so counts as not resolved.
        is_resolved = self.accuracy.mean(axis=0) >= RESOLVED_ACCURACY - _ROUNDING_TOLERANCE
        unresolved_columns = np.flatnonzero(~is_resolved)
        limit_column = unresolved_columns[-1] + 1 if len(unresolved_columns) > 0 else 0
        if limit_column == len(self.sigma):
            return None, False
        mu_range = self.mu[-1] - self.mu[0]
        return float(self.sigma[limit_column] / mu_range), bool(limit_column == 0)
