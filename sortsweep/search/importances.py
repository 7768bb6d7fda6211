"""Which searched keys matter."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from sortsweep.config.space import Space
from sortsweep.search import selection
from sortsweep.search.trial import Trial, roots


def trials_needed(space: Space) -> int:
    return max(10, 2 * len(space.ranges))


def importances(space: Space, trials: Sequence[Trial]) -> dict[str, float]:
    """The share of the ranking's variance that each key explains on its own, less what chance would.

    That is the Kruskal-Wallis test's eta squared. A pruned or diverged trial has no final score, and ranks last.
    """
    trials = roots(trials)
    losses = {trial: selection.loss(trial.metrics, space.sweep.score) for trial in trials if trial.state == "complete"}
    losses |= {trial: np.inf for trial in trials if trial.state == "pruned" or trial.diverged}
    if len(losses) < trials_needed(space) or len(set(losses.values())) < 2:
        return {}
    from scipy.stats import kruskal  # most of a second

    found = {}
    for key in space.ranges:
        groups = defaultdict[object, list[float]](list)
        for group, loss in zip(_groups([trial.proposal.params[key] for trial in losses]), losses.values(), strict=True):
            groups[group].append(loss)
        if 1 < (count := len(groups)) < len(losses):
            found[key] = max(float(kruskal(*groups.values()).statistic - count + 1) / (len(losses) - count), 0)
    return found


def _groups(values: list[Any]) -> list[object]:
    """Many numbers fall into thirds."""
    if all(type(value) in (int, float) for value in values) and len(set(values)) > 4:
        return list(np.searchsorted(np.quantile(values, [1 / 3, 2 / 3]), values))
    return [repr(value) for value in values]
