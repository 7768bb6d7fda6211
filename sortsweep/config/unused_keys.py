"""The keys that have no effect on a recipe, because of its other keys. A user who sets one is warned."""

from collections.abc import Collection, Iterator

from sortsweep.config.markers import IgnoredIf, marked_keys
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
    return {key: reason for keys, reason in _rules_that_hold(recipe) for key in keys}


def _rules_that_hold(recipe: Recipe) -> Iterator[tuple[Collection[str], str]]:
    yield from _schedule_rules(recipe)
    yield from _model_rules(recipe)

    training = recipe.training
    if recipe.ignores_sequences:
        yield ["training.sequences"], "training.reuse_data is false"
    if training.optimizer != "muon":  # Muon's arguments do not reach the AdamW that it has for the other weights.
        for name in training.optimizer_args.keys() & {"betas", "eps", "weight_decay"}:
            yield [f"training.{name}"], f"training.optimizer_args.{name} replaces it"
    if recipe.task.data:
        yield ["task.mu", "task.direction"], "task.data holds the sequences and their order"


def _schedule_rules(recipe: Recipe) -> Iterator[tuple[Collection[str], str]]:
    curriculum = recipe.curriculum
    if curriculum.lrs:
        yield ["training.lr", "training.lr_coupling"], "curriculum.lrs lists the rates"
    if curriculum.advance_at is None:
        yield ["curriculum.advance_on"], "curriculum.advance_at is not set"
    if curriculum.count == 1:
        yield _NEED_TWO_WINDOWS, "there is only one window"
    if curriculum.count == 2:
        yield ["curriculum.curve"], "there is no window between the first and the last"
    if curriculum.count == 2 and curriculum.last_share is not None:
        yield ["curriculum.tilt"], "curriculum.last_share divides the two windows"


def _model_rules(recipe: Recipe) -> Iterator[tuple[Collection[str], str]]:
    model = recipe.model
    ignored = [key for key, marker in marked_keys(Recipe, IgnoredIf).items() if marker.condition(model)]
    if model.factory:
        yield ignored, "model.factory builds the model"
    else:
        yield ignored, f"the model has the {model.stem} stem and the {model.body} body"
        yield ["evaluation.batch_size", "model.files"], "there is no model.factory"
    if not recipe.task.factory:
        yield ["task.files"], "there is no task.factory"
    if ":" not in recipe.training.optimizer:
        yield ["training.optimizer_files"], "the optimiser is a built-in one"
