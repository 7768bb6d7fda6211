"""The baselines that a winner is compared with, and the jobs that train a recipe on several seeds.

The *control* is the winner's training without its curriculum: every batch comes from the target window. The other
baselines have the winner's model and budget, and a curriculum that needed no search.
"""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from sortsweep.config import schedule
from sortsweep.config.dials import SHARE
from sortsweep.config.loading import with_overrides
from sortsweep.config.objective import WORST, Objective
from sortsweep.config.schema import AnyRecipe, Recipe
from sortsweep.errors import SortsweepError
from sortsweep.results import OverSeeds, Tree
from sortsweep.search.intervals import mean_with_interval
from sortsweep.search.rate_search import RateSearch
from sortsweep.search.trial import Job, Proposal

ACCURACY = Objective("accuracy")
_EVEN_STEPS_WINDOWS = 4
_CONTROL_RATE_FACTOR = 2.0
_COST_TOLERANCE = 0.01
"""Budgets that differ by less than this share count as equal, since FLOPs are measured on a few batches only."""
_ORDER_NAMES = {"easy_first": "easy first", "hard_first": "hard first", "random": "random order"}


CostOf = Callable[[Recipe], int]
"""Gives the cost of a whole training: its FLOPs, or its steps if every step costs the same."""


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
        "validation": mean_validation_score(jobs, objective, worst),
        "precision_limits": [job.metrics.get("precision_limit") for job in jobs],
        "diverged": sum(job.diverged for job in jobs),
        "flops": most_flops(jobs),
    }
    if all("accuracy" in job.metrics for job in jobs):
        summary["accuracies"] = [_final_score(job, ACCURACY, worst, on_test_set=True) for job in jobs]
    return summary


def most_flops(jobs: Sequence[Job]) -> int:
    """The FLOPs of one training of a recipe. Those of a seed that diverged are too few."""
    return max((job.metrics["flops"] for job in jobs if job.windows), default=0)


def mean_validation_score(jobs: Sequence[Job], objective: Objective, worst: float) -> float:
    return statistics.fmean(_final_score(job, objective, worst, on_test_set=False) for job in jobs)


def worst_loss(jobs: Iterable[Job], objective: Objective) -> float:
    """The worst loss that any of the jobs had at any time. It stands in for the score of a seed that diverged."""
    losses = []
    for job in jobs:
        losses += [objective.loss(window.metrics) for window in job.windows]
        losses += [objective.loss(scores) for scores in job.tests]
    return max(losses, default=WORST)


def _final_score(job: Job, objective: Objective, worst: float, on_test_set: bool) -> float:
    if not job.diverged:
        return objective.value(job.tests[-1] if on_test_set else job.metrics)
    if objective.loss(job.metrics) < WORST:
        return objective.value(job.metrics)
    return objective.signed(worst)


def control_searches(
    winner: Recipe, objective: Objective, cost_of: CostOf = schedule.total_steps
) -> dict[str, RateSearch]:
    """A search over learning rates for each kind of control. A rate that suits a curriculum may not suit its control.

    The kinds are the winner's windows, and one long window unless that is the same training. If the winner's rates
    differ widely between its windows, a third kind has those windows at one rate. A kind that has one rate then starts
    with about the lowest, the middle and the highest of the winner's.
    """
    rates = [window.lr for window in schedule.resolve(winner)]
    middle_rate = math.sqrt(min(rates) * max(rates))
    reach = max(round(math.log(max(rates) / middle_rate, _CONTROL_RATE_FACTOR)), 1)
    total = sum(schedule.lengths(winner.curriculum))
    target_alone = {"windows": 1, winner.curriculum.lengths_key: total}
    same_windows = with_overrides(winner, {"curriculum.control": True})
    one_window = _with_rate(with_plain_schedule(winner, target_alone | {"control": True}), middle_rate)

    kinds = {"the same windows": (same_windows, 1)}
    if max(rates) > _CONTROL_RATE_FACTOR**2 * min(rates):
        at_one_rate = _with_rate(same_windows, middle_rate)
        if not _is_same_training(at_one_rate, one_window):
            kinds["the same windows at one rate"] = (at_one_rate, reach)
    if not _is_same_training(same_windows, one_window):
        kinds["one long window"] = (one_window, reach)

    searches = {}
    for kind, (recipe, first_reach) in kinds.items():
        at_budget = _with_budget_of(winner, recipe, cost_of)
        label = partial(_control_search_label, kind)
        searches[kind] = RateSearch(at_budget, objective, _CONTROL_RATE_FACTOR, label, first_reach)
    return searches


def is_control_of(recipe: Recipe, winner: Recipe) -> bool:
    """Whether `recipe` is `winner` without its curriculum. Its windows may have other lengths, to match the FLOPs."""
    lengths = {name: getattr(recipe.curriculum, name) for name in (recipe.curriculum.lengths_key, "planned")}
    curriculum = winner.curriculum.model_copy(update=lengths | {"control": True})
    return recipe == winner.model_copy(update={"curriculum": curriculum})


def _control_search_label(kind: str, _multiple: float, recipe: Recipe) -> str:
    return f"control search, {kind}, lr {schedule.resolve(recipe)[0].lr:.2g}"


def _is_same_training(control: Recipe, one_window: Recipe) -> bool:
    """Whether a control's windows add up to `one_window`, so that the two differ only in which batches they draw."""
    windows = schedule.resolve(control)
    [whole] = schedule.resolve(one_window)
    restarts = len(windows) > 1 and (control.training.reuse_data or not control.training.keep_optimizer)  # type: ignore[attr-defined]
    has_same_rates = all(window.lr == whole.lr and replace(window.piece, offset=0) == whole.piece for window in windows)
    return has_same_rates and not restarts


def _with_budget_of(winner: Recipe, baseline: Recipe, cost_of: CostOf) -> Recipe:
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
    return {name: _with_budget_of(winner, recipe, cost_of) for name, recipe in recipes.items()}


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


def _with_rate(recipe: Recipe, lr: float) -> Recipe:
    return with_overrides(recipe, {"curriculum.lrs": [lr] * recipe.curriculum.count})
