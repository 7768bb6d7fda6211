"""Recipes compared over seeds, and the baselines that a winner is set beside."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

from sortsweep.config import schedule
from sortsweep.config.loading import vary
from sortsweep.config.schema import PAPER_LAMBDAS, Recipe
from sortsweep.errors import SortsweepError
from sortsweep.sweep.statistics import estimate
from sortsweep.sweep.trial import Proposal, Trial


def seeded(name: str, recipe: Recipe, seeds: Sequence[int]) -> list[Proposal]:
    target = (recipe.task.sigma_min,)
    return [
        Proposal(recipe.model_copy(update={"seed": seed}), label=f"{name}, seed {seed}", test_lambdas=target)
        for seed in seeds
    ]


def require_results(trials: Sequence[Trial]) -> None:
    """A divergence is a result; any other failure is a gap in the comparison."""
    for trial in trials:
        if trial.state != "complete" and not trial.diverged:
            raise SortsweepError(f"{trial.name} failed: {trial.reason}. Mend the cause, then add --retry-failed")


def summarise(name: str, trials: Sequence[Trial]) -> dict[str, Any]:
    """One recipe over its seeds. A diverged seed scores chance: leaving it out would flatter the recipe."""
    require_results(trials)
    chance = 1 / trials[0].recipe.task.length
    accuracies = [chance if trial.diverged else trial.tests[-1]["accuracy"] for trial in trials]
    return {
        "name": name,
        "accuracies": accuracies,
        **estimate(accuracies),
        "validation": statistics.fmean(chance if trial.diverged else trial.metrics["accuracy"] for trial in trials),
        "precision_limits": [None if trial.diverged else trial.metrics["precision_limit"] for trial in trials],
        "diverged": sum(trial.diverged for trial in trials),
        "flops": max(trial.metrics.get("flops", 0) for trial in trials),
    }


def _coupled_rates(recipe: Recipe) -> tuple[float, float]:
    """(lr, p); for listed rates, those that meet the first and the last."""
    rates, lambdas = recipe.curriculum.lrs, schedule.lambdas(recipe)
    if rates is None:
        return recipe.training.lr, recipe.training.lr_coupling
    span = math.log(lambdas[-1] / lambdas[0])
    coupling = max(-4, min(4, math.log(rates[-1] / rates[0]) / span)) if span else 0.0
    return rates[0] / lambdas[0] ** coupling, coupling


def _with_rates(recipe: Recipe, lr: float, coupling: float) -> Recipe:
    return vary(recipe, {"curriculum.lrs": None, "training.lr": lr, "training.lr_coupling": coupling})


def control_search(recipe: Recipe) -> list[Proposal]:
    """The recipe's control at its own rates and at five others, since rates tuned for a curriculum may not suit it."""
    control = vary(recipe, {"curriculum.control": True})
    lr, coupling = _coupled_rates(recipe)
    other = 0.0 if coupling else 0.5
    points = [
        (lr / 3, coupling),
        (lr * 3, coupling),
        (lr, (coupling + other) / 2),
        (lr, other),
        (lr / 10, other),
    ]
    proposals = [
        Proposal(_with_rates(control, a, p), label=f"control search, lr {a:.2g}, coupling {p:.2g}") for a, p in points
    ]
    return [Proposal(control, label="control search, the winner's rates"), *proposals]


def paper_schedule(recipe: Recipe) -> Recipe:
    """The paper's nine lambdas in equal shares of the recipe's budget, with the recipe's model and rates.

    For another task they are stretched, on a log axis, to end at its target.
    """
    task, lambdas = recipe.task, list(PAPER_LAMBDAS)
    start = 1.0 if task.sigma_min < 1 <= task.sigma_max else task.sigma_max
    if (start, task.sigma_min) != (lambdas[0], lambdas[-1]):
        power = math.log(task.sigma_min / start) / math.log(lambdas[-1])
        lambdas = [*(start * lam**power for lam in lambdas[:-1]), task.sigma_min]
    total = max(sum(schedule.iterations(recipe.curriculum)), len(lambdas))
    return vary(
        _with_rates(recipe, *_coupled_rates(recipe)),
        {"curriculum": {"lambdas": lambdas, "total_iterations": total}},
    )
