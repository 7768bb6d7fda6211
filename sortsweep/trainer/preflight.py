"""Trying a user's task, model and optimiser before any training.

torch is imported only for a check that needs it, so that checking a plain file is fast.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Literal, TypeVar

from sortsweep.config import schedule
from sortsweep.config.objective import Objective
from sortsweep.errors import BadInput, SortsweepError, describe, is_out_of_memory
from sortsweep.trainer.schema import TrainerRecipe
from sortsweep.usercode import installed
from sortsweep.utils.files import digest

T = TypeVar("T")
R = TypeVar("R")

_build_problems: dict[str, str | None] = {}


def check_code(examples: Sequence[TrainerRecipe], objectives: Sequence[str]) -> None:
    """Raise BadInput if the task, the model or the optimiser works in none of the examples."""
    preset = examples[0].preset
    metrics: Sequence[str] = preset.score_names
    if preset.needs_trying:
        by_model = {_model_key(recipe): recipe for recipe in examples}
        wanted = {objective.metric for objective in map(Objective, objectives) if not objective.is_cost}
        wanted |= {Objective(each.curriculum.advance_on).metric for each in examples if each.curriculum.advance_at}
        wanted -= set(preset.score_names)
        metrics = _require_one_to_pass(by_model.values(), lambda recipe: _metrics_of_untrained_model(recipe, wanted))
    for objective in map(Objective, objectives):
        if not (objective.is_cost or objective.metric in (*metrics, *preset.score_names)):
            raise BadInput(f"sweep.objective: the task has no metric {objective.metric!r}, only {', '.join(metrics)}")
    _check_advance_on(examples, metrics)
    _check_optimisers(examples)


def set_size(recipe: TrainerRecipe, name: Literal["validation", "test"]) -> int:
    """Return the size of a set. This builds the task, since a dataset has a size of its own."""
    from sortsweep.trainer.build import build_task
    from sortsweep.trainer.datasets import DatasetTask

    task = build_task(recipe.task)
    return len(task.datasets[name]) if isinstance(task, DatasetTask) else int(getattr(recipe.evaluation, name))


def scoring_share(recipe: TrainerRecipe, validation: int, test: int = 0) -> float:
    """Return the compute of scoring sets of these sizes, over that of the training.

    The validation set is scored at the start and after each window. Training on an example costs three forward passes.
    """
    scored = validation * (recipe.curriculum.count + 1) + test
    return scored / (3 * recipe.training.batch_size * schedule.total_steps(recipe))


def build_problem(recipe: TrainerRecipe) -> str | None:
    """Return why the recipe's model cannot be built or run on its task, or None if it can."""
    if not (recipe.model.factory or recipe.model.init):
        return None
    installed.forget_edited()
    key = _model_key(recipe)
    if key not in _build_problems:
        _build_problems[key] = _find_build_problem(recipe)
    return _build_problems[key]


def _find_build_problem(recipe: TrainerRecipe) -> str | None:
    from sortsweep.trainer.model import check_fit
    from sortsweep.trainer.saved import initial_model

    try:
        check_fit(initial_model(recipe), recipe)
    except BadInput as error:
        # A worker may have more memory than this machine.
        return None if is_out_of_memory(error) else str(error)
    return None


def _model_key(recipe: TrainerRecipe) -> str:
    """Return a hash of all that decides whether a model fits its task."""
    sections = recipe.model_dump(include={"task", "model"})
    return digest([sections, recipe.training.batch_size, installed.edit_count()])


def _metrics_of_untrained_model(recipe: TrainerRecipe, wanted: set[str]) -> list[str]:
    """Check that the model fits the task, score it, and return the names of its scores.

    A few examples suffice, unless a metric fails on them or a `wanted` one is missing, as an AUC on one class may be.
    """
    from sortsweep.trainer.data_hash import require_fixed_sets
    from sortsweep.trainer.model import check_fit, device_of, learnt_attributes
    from sortsweep.trainer.saved import initial_model
    from sortsweep.trainer.scoring import Evaluator

    try:
        model = initial_model(recipe)
        check_fit(model, recipe)
        if recipe.task.factory:
            require_fixed_sets(recipe)
            learnt_attributes(recipe)
        evaluator = Evaluator(recipe, model.eval(), device_of(model))
        with suppress(BadInput):
            scores = evaluator.score(evaluator.task.scoring_set(recipe, "check", recipe.task.targets)).averages
            if wanted <= scores.keys():
                return list(scores)
        return list(evaluator.validation().averages)
    except SortsweepError:
        raise
    except Exception as error:
        raise BadInput(f"the model cannot be scored on the task's validation set: {describe(error)}") from error


def _check_advance_on(examples: Sequence[TrainerRecipe], metrics: Sequence[str]) -> None:
    for recipe in examples:
        metric = Objective(recipe.curriculum.advance_on).metric
        if recipe.curriculum.advance_at and metric not in metrics:
            raise BadInput(
                f"curriculum.advance_on: advance_at reads the metric {metric!r}, but the task has only "
                f"{', '.join(metrics)}. Name one of them, as min:NAME or max:NAME"
            )


def _check_optimisers(examples: Sequence[TrainerRecipe]) -> None:
    """Try each optimiser that comes from another library, or that the user gives arguments to."""
    settings = [recipe.training for recipe in examples]
    custom = [training for training in settings if ":" in training.optimizer or training.optimizer_args]
    if not custom:
        return
    from sortsweep.trainer.optimisers import check_optimiser

    installed.forget_edited()
    for name in {training.optimizer for training in custom}:
        _require_one_to_pass([training for training in custom if training.optimizer == name], check_optimiser)


def _require_one_to_pass(candidates: Iterable[T], check: Callable[[T], R]) -> R:
    """Return the result of `check` for the first candidate that passes. If none does, raise the first one's error."""
    errors = []
    for candidate in candidates:
        try:
            return check(candidate)
        except BadInput as error:
            errors.append(error)
    raise errors[0]
