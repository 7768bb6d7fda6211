"""`tune --from`: what an earlier sweep knows, in the terms of another space."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sortsweep.config import checks, dotted_keys
from sortsweep.config.identity import training_identity
from sortsweep.config.ranges import Interval
from sortsweep.config.schema import Recipe
from sortsweep.config.space import Params, Space
from sortsweep.search import ranking
from sortsweep.search.trial import Trial, without_branches

STARTS = 3


@dataclass(frozen=True)
class WarmStart:
    starts: list[Params] = field(default_factory=list)
    """The points nearest to its best trials, which are tried first."""
    known: list[dict[str, Any]] = field(default_factory=list)
    """The `params` and `values` of its other trials that are points of this space, for the sampler to learn from."""


def warm_start_from(ranked: Sequence[Trial], space: Space) -> WarmStart:
    ranked = without_branches(ranked)
    points = [_nearest(trial.recipe, space) for trial in ranked]
    known = [
        {"params": params, "values": ranking.reported_values(trial, space.sweep.objectives)}
        for trial, params in zip(ranked[STARTS:], points[STARTS:], strict=True)
        if params.keys() == space.ranges.keys()
        and not checks.conflicts(recipe := space.recipe_at(params))
        and training_identity(recipe) == training_identity(trial.recipe)  # or its score would mean another thing
    ]
    return WarmStart(points[:STARTS], known)


def _nearest(recipe: Recipe, space: Space) -> Params:
    """Without the keys for which the space has nothing near."""
    values, params = recipe.model_dump(), {}
    for key, range_ in space.ranges.items():
        with suppress(KeyError):
            value = dotted_keys.get(values, key)
            if isinstance(range_, Interval) and isinstance(value, int | float):
                value = range_.snap(min(max(value, range_.low), range_.extremes[-1]))
            if value in range_:
                params[key] = value
    return params
