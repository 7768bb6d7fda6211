"""Ranges whose best values may lie outside them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from sortsweep.config import checks
from sortsweep.config.ranges import Choice, Interval, Range, read_range
from sortsweep.config.space import Space
from sortsweep.results import Edge, Tree
from sortsweep.search import ranking
from sortsweep.search.trial import Trial, without_branches

_LEADERS, _MIN_TRIALS = 3, 6
_MARGIN = 0.1
"""The share of a continuous range that counts as its end."""


def range_edges(space: Space, trials: Sequence[Trial]) -> list[Edge]:
    """Where the best trial and one more of the best three are at one end, and a value beyond it can be built."""
    ranked, found = ranking.rank_trials(without_branches(trials), space.sweep.objectives), list[Edge]()
    for key, range_ in space.ranges.items() if len(ranked) >= _MIN_TRIALS else ():
        ends = [_end(range_, trial.proposal.params.get(key)) for trial in ranked[:_LEADERS]]
        if not ends[0] or ends.count(ends[0]) < 2:
            continue
        for stretch in (1, 0.5, 0.25, 0.125):
            with suppress(ValueError):
                wider = read_range(key, _wider(range_, ends[0], stretch))
                value = (min if ends[0] == "lower" else max)(wider.extremes)
                recipe = space.recipe_at(ranked[0].proposal.params | {key: value})
                if value not in range_ and not checks.conflicts(recipe):
                    found.append({"key": key, "end": ends[0], "range": range_.to_dict(), "wider": wider.to_dict()})
                    break
    return found


def _end(range_: Range, value: Any) -> str | None:
    values = [*range_.extremes, value]
    if not all(type(v) in (int, float) for v in values) or (range_.size or 3) < 3:
        return None
    scale = math.log if isinstance(range_, Interval) and range_.log else float
    low, high, margin = scale(min(range_.extremes)), scale(max(range_.extremes)), 0.0
    if isinstance(range_, Interval):
        margin = _MARGIN * (high - low)
    return "lower" if scale(value) <= low + margin else "upper" if scale(value) >= high - margin else None


def _wider(range_: Range, end: str, stretch: float) -> Tree:
    """By up to half its span; a list by up to one more step."""
    if isinstance(range_, Choice):
        edge, inner = sorted(range_.values, reverse=end == "upper")[:2]
        beyond = edge * (edge / inner) ** stretch if edge * inner > 0 else edge + (edge - inner) * stretch
        return {"values": sorted([*range_.values, round(beyond) if isinstance(edge, int) else float(f"{beyond:.2g}")])}
    edge, other = (range_.low, range_.high) if end == "lower" else (range_.high, range_.low)
    beyond = edge * (edge / other) ** (stretch / 2) if range_.log else edge + (edge - other) * stretch / 2
    return range_.to_dict() | {"min" if end == "lower" else "max": range_.snap(float(f"{beyond:.2g}"))}


# Which searched keys matter.


def trials_needed(space: Space) -> int:
    return max(10, 2 * len(space.ranges))


def importances(space: Space, trials: Sequence[Trial]) -> dict[str, float]:
    """The share of the ranking's variance that each key explains on its own, less what chance would.

    That is the Kruskal-Wallis test's eta squared. A pruned or diverged trial has no final score, and ranks last.
    """
    trials = without_branches(trials)
    losses = {
        trial: ranking.objective_loss(trial.metrics, space.sweep.score) for trial in trials if trial.state == "complete"
    }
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
