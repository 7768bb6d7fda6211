"""The checks and the cost estimate that come before any training.

The functions take `examples`: recipes drawn from a search space, or the one recipe of a final training. A check
refuses only what fails in every example. A point whose model cannot be built is skipped later, by `build_problem`.

torch is imported only for a check that needs it, so that checking a plain file is fast.
"""

import math
import os
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from sortsweep.config import budget, checks, cost, file_refs, schedule
from sortsweep.config.dials import LAMBDA
from sortsweep.config.objective import Objective
from sortsweep.config.schema import Recipe
from sortsweep.config.space import Space
from sortsweep.config.user_code import installed_code_hash
from sortsweep.errors import BadInput, SortsweepError, describe, is_out_of_memory
from sortsweep.results import Cost
from sortsweep.utils.files import digest

EXAMPLES = 32
"""The number of examples to draw from a search space."""
SKIPPED_POINTS = "Points whose model cannot be built are skipped. The first one:"
T = TypeVar("T")
R = TypeVar("R")

_SORTING_METRICS = ("accuracy", "error")
_build_problems: dict[str, str | None] = {}


def with_counted_flops(space: Space, warn: Callable[[str], None] = lambda message: None) -> Space:
    """Return a space whose recipes are all fitted to their `curriculum.total_flops`. This runs the user's code.

    `warn` hears of the first point that is skipped because its model cannot be built.

    Raises:
        BadInput: The user's code does not work, or the budget is too small at every point.
    """
    has_user_code = space.base["task"]["factory"] or space.base["model"]["factory"]
    if not (space.flops_budgets and has_user_code):
        return space
    from sortsweep.models.flops import training_flops

    examples = space.sample(EXAMPLES)
    check_code(examples)
    problems: list[str] = []

    def count_flops(recipe: Recipe) -> float:
        problem = build_problem(recipe)
        if problem is None:
            return training_flops(recipe)
        if not problems:
            problems.append(problem)
            warn(f"{SKIPPED_POINTS} {problem}")
        return math.inf

    counted = replace(space, count_flops=count_flops)
    if not counted.sample(1):
        buildable = next(recipe for recipe in examples if build_problem(recipe) is None)
        raise BadInput(str(checks.conflicts(budget.fitted(buildable, count_flops))[0]))
    return counted


def expected_cost(examples: Sequence[Recipe], trials: int) -> Cost:
    """The cost of `trials` trials like the examples, before any sharing or pruning.

    The FLOPs are None if a user's factory builds a model, since they are then not known. Under
    `curriculum.total_flops` it is the steps that are not known, until the examples have been fitted.
    """
    budgets = [recipe.curriculum.total_flops for recipe in examples if recipe.curriculum.total_flops]
    if budgets:
        return {"trials": trials, "steps": None, "flops": trials * statistics.fmean(budgets)}
    mean_steps = statistics.fmean(schedule.total_steps(recipe) for recipe in examples)
    flops = [cost.schedule_flops(recipe) for recipe in examples]
    known_flops = [value for value in flops if value is not None]
    return {
        "trials": trials,
        "steps": round(trials * mean_steps),
        "flops": trials * statistics.fmean(known_flops) if len(known_flops) == len(flops) else None,
    }


def describe_cost(expected: Cost) -> str:
    if expected["steps"] is None:
        return f"{expected['flops']:.2g} FLOPs"
    steps = f"{expected['steps']:,} steps"
    if expected["flops"] is None:
        return steps
    return f"{steps} and {expected['flops']:.2g} FLOPs"


def check_memory(examples: Sequence[Recipe]) -> None:
    """Raise BadInput if every example is too large for this machine's memory."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    problems_by_example = [list(checks.too_large(recipe, memory, "this machine's")) for recipe in examples]
    if all(problems_by_example):
        raise BadInput(str(problems_by_example[0][0]))


def check_installed(examples: Sequence[Recipe]) -> None:
    """Raise BadInput if an example names an optimiser that is not installed.

    Loading a recipe does not check this, because a saved model or an old sweep must open without its optimiser.
    """
    by_optimiser = {recipe.training.optimizer: recipe for recipe in examples}
    for recipe in by_optimiser.values():
        try:
            installed_code_hash(recipe)
        except ValueError as error:
            raise BadInput(f"training.optimizer: {error}") from None


def check_code(examples: Sequence[Recipe], objectives: Sequence[str] = ()) -> list[str] | None:
    """Raise BadInput if the user's files, task, model or optimiser work in none of the examples.

    Returns:
        The names of the task's metrics, or None if there was no need to build the task.
    """
    examples = [budget.with_any_length(recipe) for recipe in examples]
    check_installed(examples)
    for key, file in file_refs.referenced_files(examples[0]).items():
        file_refs.locate(file, key)

    task = examples[0].task
    model = examples[0].model
    metrics = None
    if task.factory or task.data or model.factory or model.init:
        by_model = {_model_key(recipe): recipe for recipe in examples}
        metrics = _require_one_to_pass(by_model.values(), _metrics_of_untrained_model)
        _check_objectives(examples[0], objectives, metrics)
    _check_advance_on(examples, metrics or _SORTING_METRICS)
    if task.data:
        _check_no_window_is_empty(examples)
    _check_optimisers(examples)
    return metrics


def build_problem(recipe: Recipe) -> str | None:
    """Return why the recipe's model cannot be built or run on its task, or None if it can."""
    if not (recipe.model.factory or recipe.model.init):
        return None
    key = _model_key(recipe)
    if key not in _build_problems:
        _build_problems[key] = _find_build_problem(recipe)
    return _build_problems[key]


def _find_build_problem(recipe: Recipe) -> str | None:
    from sortsweep.models.factory import check_fit
    from sortsweep.models.saved import initial_model

    try:
        check_fit(initial_model(recipe), recipe)
    except BadInput as error:
        # A worker may have more memory than this machine.
        return None if is_out_of_memory(error) else str(error)
    return None


def _model_key(recipe: Recipe) -> str:
    """Return a hash of all that decides whether a model fits its task."""
    sections = recipe.model_dump(include={"task", "model"})
    return digest([sections, recipe.training.batch_size, installed_code_hash(recipe)])


def _metrics_of_untrained_model(recipe: Recipe) -> list[str]:
    """Check that the model fits the task, score it, and return the names of its scores."""
    from sortsweep.models.factory import check_fit
    from sortsweep.models.saved import initial_model
    from sortsweep.tasks.scoring import Evaluator

    try:
        model = initial_model(recipe)
        check_fit(model, recipe)
        # The training gives any warning, where its listener hears it.
        return list(Evaluator(recipe, model.eval(), note=lambda message: None).validation().averages)
    except SortsweepError:
        raise
    except Exception as error:
        raise BadInput(f"the model cannot be scored on the task's validation set: {describe(error)}") from error


def _check_objectives(recipe: Recipe, objectives: Sequence[str], metrics: Sequence[str]) -> None:
    has_named_dials = bool(recipe.task.dials)
    if list(objectives) == ["accuracy"] and not has_named_dials:
        return  # This is the default, which `tune` replaces with the loss if the task has no accuracy.
    for objective in map(Objective, objectives):
        is_derived = objective.name == "precision_limit" and not has_named_dials and "accuracy" in metrics
        if not (objective.is_cost or is_derived or objective.metric in metrics):
            raise BadInput(f"sweep.objective: the task has no metric {objective.metric!r}, only {', '.join(metrics)}")


def _check_advance_on(examples: Sequence[Recipe], metrics: Sequence[str]) -> None:
    for recipe in examples:
        metric = Objective(recipe.curriculum.advance_on).metric
        if recipe.curriculum.advance_at and metric not in metrics:
            raise BadInput(
                f"curriculum.advance_on: advance_at reads the metric {metric!r}, but the task has only "
                f"{', '.join(metrics)}. Name one of them, as min:NAME or max:NAME"
            )


def _check_no_window_is_empty(examples: Sequence[Recipe]) -> None:
    """Check that recorded data has sequences for every window. The largest λ has the fewest, so it decides."""
    from sortsweep.tasks.build import build_task

    task = examples[0].task
    largest = max(window.dials[LAMBDA] for recipe in examples for window in schedule.resolve(recipe))
    for lam, split in [(largest, "training"), (largest, "validation"), (task.sigma_min, "test")]:
        # `RecordedTask.window` raises BadInput for an empty window.
        build_task(task).window(lam, split)  # type: ignore[attr-defined]


def _check_optimisers(examples: Sequence[Recipe]) -> None:
    """Try each optimiser that comes from another library, or that the user gives arguments to."""
    settings = [recipe.training for recipe in examples]
    custom = [training for training in settings if ":" in training.optimizer or training.optimizer_args]
    if not custom:
        return
    from sortsweep.tasks import installed_code
    from sortsweep.training.optimisers import check_optimiser

    installed_code.forget_edited()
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
