"""What is verified and announced before training starts."""

import os
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from sortsweep.config import checks, cost, schedule
from sortsweep.config.factory import installed_version
from sortsweep.config.schema import Recipe
from sortsweep.errors import BadInput
from sortsweep.files import digest
from sortsweep.results import Cost

EXAMPLES = 32
T = TypeVar("T")


def expected_cost(examples: Sequence[Recipe], trials: int) -> Cost:
    """Of `trials` like the examples, before any sharing or pruning. A factory's FLOPs are unknown."""
    flops = [cost.schedule_flops(recipe) for recipe in examples]
    return {
        "trials": trials,
        "steps": round(trials * statistics.fmean(map(schedule.total_steps, examples))),
        "flops": None if None in flops else trials * statistics.fmean(value or 0 for value in flops),
    }


def describe_cost(expected: Cost) -> str:
    flops = "" if expected["flops"] is None else f" and {expected['flops']:.2g} FLOPs"
    return f"{expected['steps']:,} steps{flops}"


def check_installed(examples: Sequence[Recipe]) -> None:
    """Not part of reading a recipe: a saved model or an old sweep opens without its optimiser."""
    for recipe in {recipe.training.optimizer: recipe for recipe in examples}.values():
        try:
            installed_version(recipe)
        except ValueError as error:
            raise BadInput(f"training.optimizer: {error}") from None


def check_code(examples: Sequence[Recipe]) -> None:
    """Refuse a factory or an optimiser that works in none of the examples; other failures are their trials'."""
    check_installed(examples)
    models = {digest(r.model.args): r for r in examples if r.model.factory}
    if models:
        from sortsweep.models.factory import check_shapes
        from sortsweep.models.network import build_model

        _require_one(models.values(), lambda recipe: check_shapes(build_model(recipe), recipe))
    named = [r for r in examples if ":" in r.training.optimizer or r.training.optimizer_args]
    for name in {recipe.training.optimizer for recipe in named}:
        from sortsweep.training.optimisers import try_out

        _require_one([recipe.training for recipe in named if recipe.training.optimizer == name], try_out)


def _require_one(examples: Iterable[T], check: Callable[[T], None]) -> None:
    errors = []
    for example in examples:
        try:
            return check(example)
        except BadInput as error:
            errors.append(error)
    raise errors[0]


def check_memory(examples: Sequence[Recipe]) -> None:
    """Refuse what this machine cannot hold at any of the examples."""
    have = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    found = [list(checks.too_large(recipe, have, "this machine's")) for recipe in examples]
    if all(found):
        raise BadInput(str(found[0][0]))
