"""`check`, and what `tune` and `train` verify and announce before they start."""

import os
import statistics
from collections.abc import Sequence
from typing import Any

from sortsweep.config import checks, cost, schedule
from sortsweep.config.loading import Source, load_space
from sortsweep.config.overrides import Overrides
from sortsweep.config.schema import Recipe
from sortsweep.config.space import Space
from sortsweep.errors import BadInput
from sortsweep.files import digest

EXAMPLES = 32


def check(file: Source, overrides: Overrides = None, *, estimate: bool = False) -> dict[str, Any]:
    """Validate a search space or a recipe. Only `estimate` imports torch, or runs a factory."""
    space = load_space(file, overrides)
    examples = space.sample(EXAMPLES)
    result: dict[str, Any] = {
        "config": space.to_dict(),
        "searched": list(space.ranges),
        "ranges": {key: range_.to_dict() for key, range_ in space.ranges.items()},
        "points": space.size,
        "warnings": space.warnings,
        "cost": expected_cost(examples, trial_count(space)),
        "windows": None,
    }
    if not space.ranges:
        windows = schedule.resolve(examples[0])
        result["windows"] = [{"lambda": w.lam, "iterations": w.iterations, "lr": w.lr} for w in windows]
    if estimate:
        from sortsweep.api.estimating import estimate_time

        check_factory(examples)
        result["estimate"] = estimate_time(examples, trial_count(space), space.sweep.resources)
    return result


def trial_count(space: Space) -> int:
    return min(space.trials, space.size or space.trials)


def expected_cost(examples: Sequence[Recipe], trials: int) -> dict[str, Any]:
    """Of `trials` like the examples, before any sharing or pruning. A factory's FLOPs are unknown."""
    flops = [cost.schedule_flops(recipe) for recipe in examples]
    return {
        "trials": trials,
        "steps": round(trials * statistics.fmean(map(schedule.total_steps, examples))),
        "flops": None if None in flops else trials * statistics.fmean(value or 0 for value in flops),
    }


def describe_cost(expected: dict[str, Any]) -> str:
    flops = "" if expected["flops"] is None else f" and {expected['flops']:.2g} FLOPs"
    return f"{expected['steps']:,} steps{flops}"


def check_factory(examples: Sequence[Recipe]) -> None:
    """Refuse a factory that works with none of the examples' arguments; other failures are their trials'."""
    distinct = {digest(recipe.model.args): recipe for recipe in examples if recipe.model.factory}
    if not distinct:
        return
    from sortsweep.models.factory import FactoryError, check_shapes
    from sortsweep.models.network import build_model

    errors = []
    for recipe in distinct.values():
        try:
            check_shapes(build_model(recipe), recipe)
            return
        except FactoryError as error:
            errors.append(error)
    raise errors[0]


def check_memory(examples: Sequence[Recipe]) -> None:
    """Refuse what this machine cannot hold at any of the examples."""
    have = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    found = [list(checks.too_large(recipe, have, "this machine's")) for recipe in examples]
    if all(found):
        raise BadInput(str(found[0][0]))
