"""The checks and the cost estimate that come before any training.

The functions take `examples`: recipes drawn from a search space, or the one recipe of a final training. A check
refuses only what fails in every example. A point whose model cannot be built is skipped later, by the sampler.

"""

import math
import os
import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter

from sortsweep.config import budget, checks, file_refs, schedule
from sortsweep.config.key_rules import marked_keys
from sortsweep.config.markers import NamesCode
from sortsweep.config.schema import Recipe
from sortsweep.config.space import Space
from sortsweep.config.user_code import installed_code_hash
from sortsweep.errors import BadInput
from sortsweep.results import Cost

EXAMPLES = 32
"""The number of examples to draw from a search space."""
SKIPPED_POINTS = "Points whose model cannot be built are skipped. The first one:"


def with_counted_flops(space: Space, warn: Callable[[str], None] = lambda message: None) -> Space:
    """Return a space whose recipes are all fitted to their `curriculum.total_flops`. This runs the user's code.

    `warn` hears of the first point that is skipped because its model cannot be built.

    Raises:
        BadInput: The user's code does not work, or the budget is too small at every point.
    """
    if not space.has_flops_budget or space.recipe_at({}).preset.flops_are_known:
        return space

    examples = space.sample(EXAMPLES)
    check_code(examples)
    buildable = next(recipe for recipe in examples if recipe.preset.build_problem() is None)
    if not budget.with_any_length(buildable).preset.training_flops():
        raise BadInput(
            "curriculum.total_flops: no FLOPs can be counted, since only the matrix products and convolutions of a "
            f"model that sortsweep trains are. Write {buildable.curriculum.total_key} instead"
        )
    problems: list[str] = []

    def count_flops(recipe: Recipe) -> float:
        problem = recipe.preset.build_problem()
        if problem is None:
            return recipe.preset.training_flops()
        if not problems:
            problems.append(problem)
            warn(f"{SKIPPED_POINTS} {problem}")
        return math.inf

    counted = replace(space, count_flops=count_flops)
    if not counted.sample(1):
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
    known_flops = [recipe.preset.training_flops() for recipe in examples if recipe.preset.flops_are_known]
    return {
        "trials": trials,
        "steps": round(trials * mean_steps),
        "flops": trials * statistics.fmean(known_flops) if len(known_flops) == len(examples) else None,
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
    problems_by_example = [list(recipe.preset.memory_conflicts(memory, "this machine's")) for recipe in examples]
    if all(problems_by_example):
        raise BadInput(str(problems_by_example[0][0]))


def check_installed(examples: Sequence[Recipe]) -> None:
    """Raise BadInput if an example names an optimiser that is not installed.

    Loading a recipe does not check this, because a saved model or an old sweep must open without its optimiser.
    """
    by_names = {tuple(attrgetter(key)(recipe) for key in marked_keys(NamesCode, recipe)): recipe for recipe in examples}
    for recipe in by_names.values():
        try:
            installed_code_hash(recipe)
        except ValueError as error:
            raise BadInput(f"training.optimizer: {error}") from None


def check_code(examples: Sequence[Recipe], objectives: Sequence[str] = ()) -> None:
    """Raise BadInput if the user's files or code work in none of the examples."""
    examples = [budget.with_any_length(recipe) for recipe in examples]
    check_installed(examples)
    for key, file in file_refs.referenced_files(examples[0]).items():
        file_refs.locate(file, key)
    examples[0].preset.check_code(examples, objectives)


def fingerprint(examples: Sequence[Recipe]) -> dict[str, str]:
    """Return hashes of what decides the scores beside the recipe itself, each by a phrase that names it."""
    hashes = examples[0].preset.input_hashes()
    hashes["the installed code"] = " ".join(sorted({installed_code_hash(recipe) or "" for recipe in examples}))
    return {what: value for what, value in hashes.items() if value}
