"""`tune --from`: what an earlier sweep knows, in the terms of another space."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sortsweep.config import checks, tree
from sortsweep.config.identity import training_identity
from sortsweep.config.ranges import Interval
from sortsweep.config.schema import Recipe
from sortsweep.config.space import Params, Space
from sortsweep.search import selection
from sortsweep.search.trial import Trial, roots

STARTS = 3


@dataclass(frozen=True)
class Earlier:
    starts: list[Params] = field(default_factory=list)
    """The points nearest to its best trials, which are tried first."""
    known: list[dict[str, Any]] = field(default_factory=list)
    """The `params` and `values` of its other trials that are points of this space, for the sampler to learn from."""


def carry_over(ranked: Sequence[Trial], space: Space) -> Earlier:
    ranked = roots(ranked)
    points = [_nearest(trial.recipe, space) for trial in ranked]
    known = [
        {"params": params, "values": selection.told(trial, space.sweep.objectives)}
        for trial, params in zip(ranked[STARTS:], points[STARTS:], strict=True)
        if params.keys() == space.ranges.keys()
        and not checks.conflicts(recipe := space.recipe_at(params))
        and training_identity(recipe) == training_identity(trial.recipe)  # or its score would mean another thing
    ]
    return Earlier(points[:STARTS], known)


def _nearest(recipe: Recipe, space: Space) -> Params:
    """Without the keys for which the space has nothing near."""
    values, params = recipe.model_dump(), {}
    for key, range_ in space.ranges.items():
        with suppress(KeyError):
            value = tree.get(values, key)
            if isinstance(range_, Interval) and isinstance(value, int | float):
                value = range_.snap(min(max(value, range_.low), range_.extremes[-1]))
            if value in range_:
                params[key] = value
    return params
