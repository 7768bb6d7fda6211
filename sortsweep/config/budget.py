"""`curriculum.total_flops`: turning a budget of FLOPs into a total length.

A recipe is *fitted* to its budget before it is proposed or trained. Its total length then stands in place of
`total_flops`, so nothing that follows needs to know about the key. `Space.recipe_at` fits each recipe that it returns,
if the space can count its FLOPs. A user's code has to be run for that: `runner.preflight.with_counted_flops` returns a
space that does so.
"""

from collections.abc import Callable

from sortsweep.config.fields import MAX_COUNT
from sortsweep.config.schema import Recipe

FlopCounter = Callable[[Recipe], float]
"""Returns the FLOPs of a recipe's whole training."""


def is_fitted(recipe: Recipe) -> bool:
    """Return whether a recipe gives the lengths of its windows, and not a budget of FLOPs."""
    return recipe.curriculum.total_flops is None


def fitted(recipe: Recipe, count_flops: FlopCounter) -> Recipe:
    """Return the recipe with the greatest length that `total_flops` pays for, in place of that key.

    If that is not one for each window, the recipe keeps the key beside a total of 0, which `checks.conflicts` reports.
    """
    flops = recipe.curriculum.total_flops
    if flops is None:
        return recipe
    total = _length_within(recipe, flops, count_flops)
    return _with_total(recipe, total, total_flops=None if total else flops)


def _length_within(recipe: Recipe, flops: float, count_flops: FlopCounter) -> int:
    """Return the length that `flops` pay for, if it is shared among the windows as the recipe shares its own.

    The result is 0 if they do not pay for a length of 1 in each window.
    """

    def fits(total: int) -> bool:
        return total <= MAX_COUNT and count_flops(_with_total(recipe, total)) <= flops

    # Windows may differ in cost, and their shares are rounded, so the total is found by bisection.
    enough = recipe.curriculum.count
    if not fits(enough):
        return 0
    too_many = 2 * enough
    while fits(too_many):
        enough = too_many
        too_many *= 2
    while too_many - enough > 1:
        middle = (enough + too_many) // 2
        if fits(middle):
            enough = middle
        else:
            too_many = middle
    return enough


def with_any_length(recipe: Recipe) -> Recipe:
    """Return a recipe whose windows can be resolved, for a check that does not depend on their lengths."""
    return recipe if is_fitted(recipe) else _with_total(recipe, recipe.curriculum.count)


def _with_total(recipe: Recipe, total: int, total_flops: float | None = None) -> Recipe:
    curriculum = recipe.curriculum
    changes = {"total_flops": total_flops, curriculum.total_key: total}
    return recipe.model_copy(update={"curriculum": curriculum.model_copy(update=changes)})
