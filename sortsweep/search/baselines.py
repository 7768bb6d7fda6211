"""The baselines that a schedule is compared with, and the jobs that train a recipe on several seeds.

A *control* holds its dials constant. The other baselines have a curriculum that needed no search.
"""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence

from sortsweep.config import schedule
from sortsweep.config.dials import SHARE
from sortsweep.config.loading import with_overrides
from sortsweep.config.objective import WORST, Objective
from sortsweep.config.schema import AnyRecipe, Recipe
from sortsweep.errors import SortsweepError
from sortsweep.results import OverSeeds, Tree
from sortsweep.search.intervals import mean_with_interval
from sortsweep.search.trial import Job, Proposal

ACCURACY = Objective("accuracy")
_EVEN_STEPS_WINDOWS = 4
CONSTANTS = (1.0, 0.0, 0.5)
"""Where controls hold their dials, in the order in which they are tried: at the target, the easy end and the middle."""
_COST_TOLERANCE = 0.02
"""Budgets that differ by less than this share count as equal, since FLOPs are measured on a few batches only."""
_ORDER_NAMES = {"easy_first": "easy first", "hard_first": "hard first", "random": "random order"}


CostOf = Callable[[Recipe], float]
"""Gives the cost of a whole training, as `Space.cost_of` does."""


def seed_label(name: str, seed: int) -> str:
    return f"{name}, seed {seed}"


def on_seeds(name: str, recipe: Recipe, seeds: Sequence[int]) -> list[Proposal]:
    """One proposal for each seed. Each is also scored on the target's test set."""
    return [
        Proposal(
            recipe.model_copy(update={"seed": seed}), label=seed_label(name, seed), test_dials=[recipe.task.targets]
        )
        for seed in seeds
    ]


def require_results(jobs: Sequence[Job]) -> None:
    """Raise an error if a job has no result, since that would leave a gap in a comparison."""
    for job in jobs:
        if not job.has_result:
            raise SortsweepError(f"{job.name} failed: {job.reason}. Fix the cause, then add --retry-failed")


def summarise(name: str, jobs: Sequence[Job], objective: Objective = ACCURACY, worst: float = WORST) -> OverSeeds:
    """The test score of one recipe over its seeds.

    A seed that diverged scores chance where that is known, and `worst` otherwise. `worst` is a loss, as
    `worst_loss` gives it.
    """
    scores = [_final_score(job, objective, worst, on_test_set=True) for job in jobs]
    summary: OverSeeds = {
        "name": name,
        "scores": scores,
        **mean_with_interval(scores, *objective.limits(scores)),
        "validation": statistics.fmean(_final_score(job, objective, worst, on_test_set=False) for job in jobs),
        "precision_limits": [job.metrics.get("precision_limit") for job in jobs],
        "diverged": sum(job.diverged for job in jobs),
        # The FLOPs of a seed that diverged are too few.
        "flops": max((job.metrics["flops"] for job in jobs if job.windows), default=0),
    }
    if all("accuracy" in job.metrics for job in jobs):
        summary["accuracies"] = [_final_score(job, ACCURACY, worst, on_test_set=True) for job in jobs]
    return summary


def worst_loss(jobs: Iterable[Job], objective: Objective) -> float:
    """The worst loss that any of the jobs had at any time. It stands in for the score of a seed that diverged."""
    losses = []
    for job in jobs:
        losses += [objective.loss(window.metrics) for window in job.windows]
        losses += [objective.loss(scores) for scores in job.tests]
    return max(losses, default=WORST)


def _final_score(job: Job, objective: Objective, worst: float, on_test_set: bool) -> float:
    if not job.diverged:
        return objective.value(job.tests[-1] if on_test_set and job.tests else job.metrics)
    if objective.loss(job.metrics) < WORST:
        return objective.value(job.metrics)
    return objective.signed(worst)


def control_of(recipe: Recipe, held_at: float, cost_of: CostOf = schedule.total_steps) -> Recipe:
    """The recipe with its dials held constant, `held_at` of the way from their easy ends to their targets.

    It keeps its budget, its windows and the shape of its rate curve. All its windows get one peak rate.
    """
    dials = recipe.task.targets
    if held_at < 1:
        easy = recipe.preset.plain_start
        dials = {dial.name: dial.between(easy[dial.name], dial.target, held_at) for dial in recipe.task.all_dials()}
    counts = schedule.lengths(recipe.curriculum)
    rates = [window.lr for window in schedule.resolve(recipe) if window.lr is not None]
    lrs = [statistics.geometric_mean(rates)] * len(counts) if len(set(rates)) > 1 else recipe.curriculum.lrs
    control = schedule.with_windows(recipe, [dials] * len(counts), counts, lrs)
    plain = control.curriculum.model_copy(
        update={"control": False, "advance_at": None, "replay": 0.0, "order": "easy_first"}
    )
    return with_budget_of(recipe, control.model_copy(update={"curriculum": plain}), cost_of)


def without_restarts(recipe: Recipe) -> Recipe:
    """The recipe with one optimiser and one rate curve over all its windows, as a plain script would have."""
    if recipe.preset.is_own_loop or recipe.training.lr_schedule != "restart":
        return recipe
    training = recipe.training.model_copy(update={"lr_schedule": "single", "keep_optimizer": True})
    return recipe.model_copy(update={"training": training})


def with_budget_of(winner: Recipe, baseline: Recipe, cost_of: CostOf) -> Recipe:
    """The baseline with its windows stretched or shrunk, so that it costs as much as the winner."""
    winner_cost = cost_of(winner)
    baseline_cost = cost_of(baseline)
    # A model without matrix products has no FLOPs, and its budget stays in steps.
    if 0 in (winner_cost, baseline_cost) or math.isclose(winner_cost, baseline_cost, rel_tol=_COST_TOLERANCE):
        return baseline
    return schedule.with_explicit_lists(baseline, winner_cost / baseline_cost)


def plain_curricula(winner: Recipe, cost_of: CostOf = schedule.total_steps) -> dict[str, Recipe]:
    """The baselines other than the control, by name.

    A task with datasets also gets the winner's schedule with the examples opened in the other two orders, as Wu et
    al. ("When Do Curricula Work?", 2021) advise. If a random order does as well, the difficulties were of no use.
    """
    recipes = dict(winner.preset.own_baselines() or {"even steps": even_steps(winner)})
    if SHARE in winner.task.dials:
        for order, name in _ORDER_NAMES.items():
            if order != winner.curriculum.order:
                recipes[name] = with_overrides(winner, {"curriculum.order": order})
    return {name: with_budget_of(winner, recipe, cost_of) for name, recipe in recipes.items()}


def even_steps(winner: Recipe) -> Recipe:
    """Windows of equal length in which each dial goes evenly from its easy end to its target."""
    total = sum(schedule.lengths(winner.curriculum))
    count = min(_EVEN_STEPS_WINDOWS, total)
    start = winner.preset.plain_start
    dials = winner.task.all_dials()
    rows = [
        {dial.name: dial.between(start[dial.name], dial.target, index / (count - 1)) for dial in dials}
        for index in range(count - 1)
    ]
    plain = with_plain_schedule(winner, {"windows": count, winner.curriculum.total_key: total})
    if winner.curriculum.lrs:
        plain = with_overrides(plain, {"training.lr": winner.curriculum.lrs[0]})
    return schedule.with_windows(plain, [*rows, winner.task.targets], schedule.lengths(plain.curriculum))


def with_plain_schedule(winner: AnyRecipe, schedule_keys: Tree) -> AnyRecipe:
    """The winner's recipe with another schedule, and without the keys that choose what is drawn, and when.

    Any other key of the curriculum is kept, since a baseline that lost it would be an unfair one.
    """
    replaced = winner.curriculum.schedule_keys() | {"control", "advance_at", "advance_on", "replay", "order"}
    kept = winner.curriculum.model_dump(exclude=replaced)
    return with_overrides(winner, {"curriculum": kept | schedule_keys})
