"""A model's performance over 40 x 40 operating points (mu, sigma). Imports no torch."""

from dataclasses import dataclass

import numpy as np

from sortsweep.config.cost import MAP_SIDE
from sortsweep.config.schema import Task

PRECISE = 0.9
"""The accuracy at which a sigma counts as resolved."""


def axes(task: Task) -> tuple[np.ndarray, np.ndarray]:
    """(mu, sigma), ends included."""
    return np.linspace(task.mu[0], task.mu[1], MAP_SIDE), np.geomspace(task.sigma_min, task.sigma_max, MAP_SIDE)


@dataclass(frozen=True)
class Maps:
    """Rows follow `mu`, columns `sigma`. A task without them has no `mu`, and one row: a score for each window's λ."""

    mu: np.ndarray
    sigma: np.ndarray
    error: np.ndarray
    unweighted_error: np.ndarray
    accuracy: np.ndarray

    def rows(self) -> list[dict[str, float]]:
        """One for each point."""
        return [
            (
                {"mu": self.mu[i].item(), "sigma": self.sigma[j].item()}
                if len(self.mu)
                else {"lambda": self.sigma[j].item()}
            )
            | {"error": self.error[i, j].item(), "accuracy": self.accuracy[i, j].item()}
            for i, j in np.ndindex(self.accuracy.shape)
        ]

    def precision_limit(self) -> tuple[float | None, bool]:
        """The smallest resolved sigma / (mu_max - mu_min), and whether that is the end of the axis."""
        if not len(self.mu):
            return None, False
        unresolved = np.flatnonzero(~(self.accuracy.mean(axis=0) >= PRECISE - 1e-12))
        first = unresolved[-1] + 1 if len(unresolved) else 0
        if first == len(self.sigma):
            return None, False
        return float(self.sigma[first] / (self.mu[-1] - self.mu[0])), bool(first == 0)
