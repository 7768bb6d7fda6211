"""What is verified and announced before training starts."""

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
            installed_code_hash(recipe)
        except ValueError as error:
            raise BadInput(f"training.optimizer: {error}") from None


def check_code(examples: Sequence[Recipe], objectives: Sequence[str] = ()) -> None:
    """Refuse a task, a model or an optimiser that works in none of the examples; other failures are their trials'."""
    check_installed(examples)
    for key, file in file_refs.referenced_files(examples[0]).items():
        file_refs.locate(file, key)
    task, model = examples[0].task, examples[0].model
    if task.factory or task.data or model.factory or model.init:
        _require_one({digest(r.model.model_dump()): r for r in examples}.values(), lambda r: _check_fit(r, objectives))
    if task.data:
        from sortsweep.tasks.build import build_task

        lambdas = {window.lam for recipe in examples for window in schedule.resolve(recipe)}
        for lam, purpose in [(max(lambdas), "training"), (max(lambdas), "validation"), (task.sigma_min, "test")]:
            build_task(task).window(lam, purpose)  # type: ignore[attr-defined]
    named = [r for r in examples if ":" in r.training.optimizer or r.training.optimizer_args]
    for name in {recipe.training.optimizer for recipe in named}:
        from sortsweep.training.optimisers import check_optimiser

        _require_one([recipe.training for recipe in named if recipe.training.optimizer == name], check_optimiser)


def _check_fit(recipe: Recipe, objectives: Sequence[str]) -> None:
    from sortsweep.models.factory import check_fit
    from sortsweep.models.saved import initial_model
    from sortsweep.tasks.scoring import Evaluator

    try:
        check_fit(model := initial_model(recipe), recipe)
        scores = Evaluator(recipe, model.eval()).validation().summary()
    except SortsweepError:
        raise
    except Exception as error:
        raise BadInput(f"the task's loss fails on the model's output: {describe(error)}") from error
    for name in (metric_of(objective) for objective in objectives if ":" in objective):
        if name not in scores:
            raise BadInput(f"sweep.objective: the task has no metric {name!r}, only {', '.join(scores)}")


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
