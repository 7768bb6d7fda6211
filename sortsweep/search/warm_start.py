"""`tune --from`: carrying an earlier sweep's results over to a new search space."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sortsweep.config import checks, choices, dotted_keys
from sortsweep.config.identity import training_identity
from sortsweep.config.ranges import Interval
from sortsweep.config.schema import Recipe
from sortsweep.config.space import Params, Space
from sortsweep.search import ranking
from sortsweep.search.trial import Trial, points_of

START_POINTS = 3
"""This many of the earlier sweep's best trials are trained again."""


@dataclass(frozen=True)
class WarmStart:
    """What a sweep takes from an earlier one. It is stored under these field names."""

    starts: list[Params] = field(default_factory=list)
    """The points nearest to the earlier sweep's best trials. They are tried first."""
    known: list[dict[str, Any]] = field(default_factory=list)
    """The `params` and `values` of its other trials that lie in the new space. The sampler learns from them."""


def warm_start_from(ranked: Sequence[Trial], space: Space) -> WarmStart:
    """`ranked` holds the earlier sweep's complete trials, best first."""
    ranked = points_of(ranked)
    starts = [_nearest_point(trial.recipe, space) for trial in ranked[:START_POINTS]]
    known = []
    for trial in ranked[START_POINTS:]:
        params = _nearest_point(trial.recipe, space)
        # A score says something about a point only if that point is the very same training.
        if _is_same_training(params, space, trial.recipe):
            known.append({"params": params, "values": ranking.reported_values(trial, space.sweep.objectives)})
    return WarmStart(starts, known)


def _is_same_training(params: Params, space: Space, recipe: Recipe) -> bool:
    if params.keys() != space.ranges.keys():
        return False
    point = space.recipe_at(params)
    return not checks.conflicts(point) and training_identity(point) == training_identity(recipe)


def _nearest_point(recipe: Recipe, space: Space) -> Params:
    """The recipe's values, clamped to the space's ranges. A key is left out if its range offers nothing near."""
    values = recipe.model_dump()
    params: Params = {}
    for key, range_ in space.ranges.items():
        try:
            value = dotted_keys.get(values, key)
        except KeyError:
            continue
        if isinstance(range_, Interval) and isinstance(value, int | float):
            value = range_.snap(min(max(value, range_.low), range_.extremes[-1]))
        params |= choices.params_for(space.ranges, key, value) or {}
    return params
