"""The keys that have no effect on a recipe, because of its other keys. A user who sets one is warned."""

from collections.abc import Collection, Iterator

from sortsweep.config.key_rules import keys_of
from sortsweep.config.schema import Recipe

_NEED_TWO_WINDOWS = (
    "curriculum.start",
    "curriculum.curve",
    "curriculum.tilt",
    "curriculum.last_share",
    "curriculum.advance_at",
    "curriculum.advance_on",
    "curriculum.replay",
    "training.keep_optimizer",
    "training.lr_schedule",
)


def unused_keys(recipe: Recipe) -> dict[str, str]:
    """Return the dotted keys whose values do not matter to a recipe, each with a clause that gives the reason."""
    rules = [*_schedule_rules(recipe), *recipe.preset.unused_keys()]
    return {key: reason for keys, reason in rules for key in keys if key in keys_of(type(recipe))}


def _schedule_rules(recipe: Recipe) -> Iterator[tuple[Collection[str], str]]:
    curriculum = recipe.curriculum
    if curriculum.lrs:
        yield ["training.lr", "training.lr_coupling"], "curriculum.lrs lists the rates"
    if recipe.training.warmup_steps is not None:
        yield ["training.warmup"], "training.warmup_steps sets the warm-up"
    if curriculum.advance_at is None:
        yield ["curriculum.advance_on"], "curriculum.advance_at is not set"
    if curriculum.count == 1:
        yield _NEED_TWO_WINDOWS, "there is only one window"
    if curriculum.count == 2:
        yield ["curriculum.curve"], "there is no window between the first and the last"
    if curriculum.count == 2 and curriculum.last_share is not None:
        yield ["curriculum.tilt"], "curriculum.last_share divides the two windows"
