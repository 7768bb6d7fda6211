"""The checks and the cost estimate that come before any training.

The functions take `examples`: recipes drawn from a search space, or the one recipe of a final training. A check
refuses only what fails in every example. What fails in some of them is left to fail in its own trials.

torch is imported only for a check that needs it, so that checking a plain file is fast.
"""

import os
import statistics
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from sortsweep.config import checks, cost, file_refs, schedule
from sortsweep.config.fields import metric_of
from sortsweep.config.schema import Recipe
from sortsweep.config.user_code import installed_code_hash
from sortsweep.errors import BadInput, SortsweepError, describe
from sortsweep.results import Cost
from sortsweep.utils.files import digest

EXAMPLES = 32
"""The number of examples to draw from a search space."""
T = TypeVar("T")


def expected_cost(examples: Sequence[Recipe], trials: int) -> Cost:
    """The cost of `trials` trials like the examples, before any sharing or pruning.

    The FLOPs are None if a user's factory builds a model, since they are then not known.
    """
    mean_steps = statistics.fmean(schedule.total_steps(recipe) for recipe in examples)
    flops = [cost.schedule_flops(recipe) for recipe in examples]
    known_flops = [value for value in flops if value is not None]
    return {
        "trials": trials,
        "steps": round(trials * mean_steps),
        "flops": trials * statistics.fmean(known_flops) if len(known_flops) == len(flops) else None,
    }


def describe_cost(expected: Cost) -> str:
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


def check_code(examples: Sequence[Recipe], objectives: Sequence[str] = ()) -> None:
    """Raise BadInput if the user's files, task, model or optimiser work in none of the examples."""
    check_installed(examples)
    for key, file in file_refs.referenced_files(examples[0]).items():
        file_refs.locate(file, key)

    task = examples[0].task
    model = examples[0].model
    if task.factory or task.data or model.factory or model.init:
        by_model = {digest(recipe.model.model_dump()): recipe for recipe in examples}
        _require_one_to_pass(by_model.values(), lambda recipe: _check_model_fits_task(recipe, objectives))
    if task.data:
        _check_no_window_is_empty(examples)
    _check_optimisers(examples)


def _check_model_fits_task(recipe: Recipe, objectives: Sequence[str]) -> None:
    """Score the untrained model, and check that the task reports each metric of its own that `objectives` name."""
    from sortsweep.models.factory import check_fit
    from sortsweep.models.saved import initial_model
    from sortsweep.tasks.scoring import Evaluator

    try:
        model = initial_model(recipe)
        check_fit(model, recipe)
        scores = Evaluator(recipe, model.eval()).validation().summary()
    except SortsweepError:
        raise
    except Exception as error:
        raise BadInput(f"the task's loss fails on the model's output: {describe(error)}") from error
    for objective in objectives:
        is_task_metric = ":" in objective
        metric = metric_of(objective)
        if is_task_metric and metric not in scores:
            raise BadInput(f"sweep.objective: the task has no metric {metric!r}, only {', '.join(scores)}")


def _check_no_window_is_empty(examples: Sequence[Recipe]) -> None:
    """Check that recorded data has sequences for every window. The largest λ has the fewest, so it decides."""
    from sortsweep.tasks.build import build_task

    task = examples[0].task
    largest = max(window.lam for recipe in examples for window in schedule.resolve(recipe))
    for lam, purpose in [(largest, "training"), (largest, "validation"), (task.sigma_min, "test")]:
        # `RecordedTask.window` raises BadInput for an empty window.
        build_task(task).window(lam, purpose)  # type: ignore[attr-defined]


def _check_optimisers(examples: Sequence[Recipe]) -> None:
    """Try each optimiser that comes from another library, or that the user gives arguments to."""
    settings = [recipe.training for recipe in examples]
    custom = [training for training in settings if ":" in training.optimizer or training.optimizer_args]
    if not custom:
        return
    from sortsweep.training.optimisers import check_optimiser

    for name in {training.optimizer for training in custom}:
        _require_one_to_pass([training for training in custom if training.optimizer == name], check_optimiser)


def _require_one_to_pass(candidates: Iterable[T], check: Callable[[T], None]) -> None:
    """Return as soon as a candidate passes `check`. If none does, raise the first candidate's error."""
    errors = []
    for candidate in candidates:
        try:
            check(candidate)
        except BadInput as error:
            errors.append(error)
        else:
            return
    raise errors[0]
