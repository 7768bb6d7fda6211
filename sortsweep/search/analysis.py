"""What a sweep's results say about its search space: which ranges are too narrow, and which keys matter."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sortsweep.config import checks, choices
from sortsweep.config.ranges import Choice, Interval, Range, read_range
from sortsweep.config.space import Params, Space
from sortsweep.results import Edge, Tree
from sortsweep.search import ranking
from sortsweep.search.trial import Trial, points_of

MIN_TRIALS_FOR_IMPORTANCES = 10
_LEADERS = 3
_STRETCHES = (1, 0.5, 0.25, 0.125)
_MIN_TRIALS_FOR_EDGES = 6
_EDGE_MARGIN = 0.1
"""The share of an interval that counts as its end."""


def range_edges(space: Space, trials: Sequence[Trial]) -> list[Edge]:
    """The ranges whose best value may lie outside them, each with a wider range to try.

    A range is reported if the best trial and another of the best three are at the same end of it, and some trial
    is not. A key that every trial has at one end was never compared, as under the plan of the `auto` sampler.
    """
    ranked = ranking.rank_trials(points_of(trials), space.sweep.objectives)
    if len(ranked) < _MIN_TRIALS_FOR_EDGES:
        return []
    space = covering(space, [trial.proposal.params for trial in trials])
    edges: list[Edge] = []
    for key, range_ in space.ranges.items():
        values = [_value_in_effect(space, trial, key) for trial in ranked]
        ends = [_end_of_range(range_, value) for value in values]
        end = ends[0]
        if end is None or ends[:_LEADERS].count(end) < 2:
            continue
        was_compared = any(value is not None and other != end for value, other in zip(values, ends, strict=True))
        if not was_compared:
            continue
        wider = _buildable_wider_range(space, key, end, ranked[0].proposal.params)
        if wider is not None:
            edges.append({"key": key, "end": end, "range": range_.to_dict(), "wider": wider.to_dict()})
    return edges


def covering(space: Space, points: Sequence[Params]) -> Space:
    """The space with each interval of `sweep.widen` stretched over the values of these points."""
    ranges = dict(space.ranges)
    for key, range_ in space.ranges.items():
        if key in space.sweep.widen and isinstance(range_, Interval):
            values = [point.get(key, range_.low) for point in points]
            ranges[key] = replace(range_, low=min([range_.low, *values]), high=max([range_.high, *values]))
    return replace(space, ranges=ranges)


def beyond_the_edge(space: Space, best: Params) -> Params:
    """The values that lie a step outside the intervals of `sweep.widen` at whose ends the point `best` is."""
    values = {}
    for key, range_ in space.ranges.items():
        if key in space.sweep.widen and isinstance(range_, Interval) and (end := _end_of_range(range_, best[key])):
            wider = _buildable_wider_range(space, key, end, best, stretches=_STRETCHES[1:])
            if wider is not None:
                values[key] = wider.extremes[0 if end == "lower" else 1]
    return values


def has_effect(space: Space, trial: Trial, key: str) -> bool:
    """Whether a trial has a value for a searched key that matters. One within an option it did not take does not."""
    params = trial.proposal.params
    needed = choices.options_needed(space.ranges, key)
    return key in params and all(params.get(choice_key) == option for choice_key, option in needed.items())


def _value_in_effect(space: Space, trial: Trial, key: str) -> Any:
    return trial.proposal.params[key] if has_effect(space, trial, key) else None


def _end_of_range(range_: Range, value: Any) -> str | None:
    """`lower` or `upper` if `value` is at that end. Only a range of at least three numbers has ends."""
    if not _are_numbers([*range_.extremes, value]) or (range_.size is not None and range_.size < 3):
        return None
    scale = math.log if isinstance(range_, Interval) and range_.log else float
    low = scale(min(range_.extremes))
    high = scale(max(range_.extremes))
    margin = _EDGE_MARGIN * (high - low) if isinstance(range_, Interval) else 0.0
    if scale(value) <= low + margin:
        return "lower"
    if scale(value) >= high - margin:
        return "upper"
    return None


def _buildable_wider_range(
    space: Space, key: str, end: str, best_params: Params, stretches: Sequence[float] = _STRETCHES
) -> Range | None:
    """The widest extension whose new end is valid for the key, and can be built with the best trial's other values."""
    range_ = space.ranges[key]
    for stretch in stretches:
        try:
            wider = read_range(key, _extend(range_, end, stretch))
            new_end = min(wider.extremes) if end == "lower" else max(wider.extremes)
            recipe = space.recipe_at(best_params | {key: new_end})
            if new_end not in range_ and not checks.conflicts(recipe):
                return wider
        except ValueError:
            continue
    return None


def _extend(range_: Range, end: str, stretch: float) -> Tree:
    """With a `stretch` of 1, an interval grows by half its span, and a list of values by one more step."""
    if isinstance(range_, Choice):
        edge, neighbour = sorted(range_.values, reverse=end == "upper")[:2]
        if edge * neighbour > 0:
            beyond = edge * (edge / neighbour) ** stretch
        else:
            beyond = edge + (edge - neighbour) * stretch
        rounded = round(beyond) if isinstance(edge, int) else float(f"{beyond:.2g}")
        return {"values": sorted([*range_.values, rounded])}

    edge, far_end = (range_.low, range_.high) if end == "lower" else (range_.high, range_.low)
    if range_.log:
        beyond = edge * (edge / far_end) ** (stretch / 2)
    else:
        beyond = edge + (edge - far_end) * stretch / 2
    bound = "min" if end == "lower" else "max"
    return range_.to_dict() | {bound: range_.snap(float(f"{beyond:.2g}"))}


def final_losses(space: Space, trials: Sequence[Trial]) -> dict[Trial, float]:
    """The loss of each trial that has ended with a result. A pruned or diverged one has no final score, and is last.

    These are the search's own scores, since only a few trials have fresh seeds.
    """
    losses = {}
    for trial in trials:
        if trial.state == "complete":
            losses[trial] = space.sweep.main_objective.loss(trial.metrics)
        elif trial.state == "pruned" or trial.diverged:
            losses[trial] = np.inf
    return losses


def importance(values: Mapping[Trial, Any], losses: Mapping[Trial, float], level: float = 1) -> float | None:
    """The share of the variance in the trials' ranks that `values` explain, less what chance would explain.

    This is the eta squared of the Kruskal-Wallis test. It is None if there are too few trials, if they do not differ,
    or if the test's p-value is above `level`.
    """
    if len(losses) < MIN_TRIALS_FOR_IMPORTANCES or len(set(losses.values())) < 2:
        return None
    from scipy.stats import kruskal  # This import takes most of a second.

    labels = _group_labels([values.get(trial) for trial in losses])
    groups = defaultdict[object, list[float]](list)
    for label, loss in zip(labels, losses.values(), strict=True):
        groups[label].append(loss)
    if not 1 < len(groups) < len(losses):
        return None
    statistic, p_value = map(float, kruskal(*groups.values()))
    return max((statistic - len(groups) + 1) / (len(losses) - len(groups)), 0) if p_value <= level else None


def _group_labels(values: list[Any]) -> list[object]:
    """Each distinct value is a group, except that more than four distinct numbers are split into thirds."""
    if _are_numbers(values) and len(set(values)) > 4:
        return list(np.searchsorted(np.quantile(values, [1 / 3, 2 / 3]), values))
    return [repr(value) for value in values]


def _are_numbers(values: Sequence[Any]) -> bool:
    """Booleans do not count."""
    return all(type(value) in (int, float) for value in values)


def values_by_key(space: Space, trials: Sequence[Trial]) -> dict[str, dict[Trial, Any]]:
    """For each searched key that has an effect in some of the trials, its value in each of those."""
    columns = {
        key: {trial: trial.proposal.params[key] for trial in points_of(trials) if has_effect(space, trial, key)}
        for key in space.ranges
    }
    return {key: values for key, values in columns.items() if values}


def clear_effects(space: Space, trials: Sequence[Trial]) -> list[str]:
    """The searched keys whose effect on the ranking is beyond chance, at the 5% level."""
    return list(importances(space, trials, level=0.05))


def importances(space: Space, trials: Sequence[Trial], level: float = 1) -> dict[str, float]:
    """The importance of each searched key that has one."""
    losses = final_losses(space, points_of(trials))
    shares = {key: importance(values, losses, level) for key, values in values_by_key(space, list(losses)).items()}
    return {key: share for key, share in shares.items() if share is not None}
