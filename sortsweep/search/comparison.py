"""Recipes compared over seeds, and the baselines that a winner is set beside."""

import math
import statistics
from collections.abc import Sequence

from sortsweep.config import schedule
from sortsweep.config.loading import vary
from sortsweep.config.schema import PAPER_LAMBDAS, Recipe, Training
from sortsweep.errors import SortsweepError
from sortsweep.results import OverSeeds, Tree
from sortsweep.search.intervals import estimate
from sortsweep.search.trial import Proposal, Trial

ONE_SCHEDULE = {"training.lr_schedule": "single", "training.keep_optimizer": True}
RESTARTS: Tree = {
    f"training.{key}": getattr(Training(), key) for key in ("lr_schedule", "keep_optimizer", "warmup", "decay")
}
"""The paper's way with the rate."""


def seeded(name: str, recipe: Recipe, seeds: Sequence[int]) -> list[Proposal]:
    target = (recipe.task.sigma_min,)
    return [
        Proposal(recipe.model_copy(update={"seed": seed}), label=f"{name}, seed {seed}", test_lambdas=target)
        for seed in seeds
    ]


def on_fresh_tasks(name: str, recipe: Recipe, count: int) -> list[Proposal]:
    """Each with a seed and a hidden direction that follow the recipe's."""
    direction = recipe.task.direction if isinstance(recipe.task.direction, int) else 0
    return [
        seeded(name, vary(recipe, {"task.direction": (direction + k) % 2**63}), [(recipe.seed + k) % 2**63])[0]
        for k in range(1, count + 1)
    ]


def require_results(trials: Sequence[Trial]) -> None:
    """A divergence is a result; any other failure is a gap in the comparison."""
    for trial in trials:
        if trial.state != "complete" and not trial.diverged:
            raise SortsweepError(f"{trial.name} failed: {trial.reason}. Mend the cause, then add --retry-failed")


def validation(trial: Trial) -> float:
    return 1 / trial.recipe.task.length if trial.diverged else trial.metrics["accuracy"]


def summarise(name: str, trials: Sequence[Trial]) -> OverSeeds:
    """One recipe over its seeds. A diverged seed scores chance: leaving it out would flatter the recipe."""
    chance = 1 / trials[0].recipe.task.length
    accuracies = [chance if trial.diverged else trial.tests[-1]["accuracy"] for trial in trials]
    return {
        "name": name,
        "accuracies": accuracies,
        **estimate(accuracies),
        "validation": statistics.fmean(map(validation, trials)),
        "precision_limits": [None if trial.diverged else trial.metrics["precision_limit"] for trial in trials],
        "diverged": sum(trial.diverged for trial in trials),
        "flops": max((trial.metrics["flops"] for trial in trials if trial.windows), default=0),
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
    """The recipe's control at its own rates and at others, since rates tuned for a curriculum may not suit it."""
    control = vary(recipe, {"curriculum.control": True})
    lr, coupling = _coupled_rates(recipe)
    if coupling:
        base, points = control, [(lr / 3, coupling), (lr * 3, coupling), (lr, coupling / 2), (lr, 0), (lr / 10, 0)]
    else:  # without a restart, the control's windows are one long one
        base, points = vary(control, ONE_SCHEDULE), [(lr * 2 ** (k / 2), 0) for k in range(-3, 2)]
    others = {f"lr {a:.2g}, coupling {p:.2g}": _with_rates(base, a, p) for a, p in points}
    recipes = {"the winner's rates": control} | {name: other for name, other in others.items() if other != control}
    return [Proposal(found, label=f"control search, {name}") for name, found in recipes.items()]


def paper_schedule(recipe: Recipe) -> Recipe:
    """The paper's nine lambdas in equal shares of the recipe's budget, with the recipe's model and peak rates.

    Each window restarts the optimiser and the rate. For another task the lambdas are stretched, on a log axis,
    to end at its target.
    """
    task, lambdas = recipe.task, list(PAPER_LAMBDAS)
    start = 1.0 if task.sigma_min < 1 <= task.sigma_max else task.sigma_max
    if (start, task.sigma_min) != (lambdas[0], lambdas[-1]):
        power = math.log(task.sigma_min / start) / math.log(lambdas[-1])
        lambdas = [*(start * lam**power for lam in lambdas[:-1]), task.sigma_min]
    total = max(sum(schedule.iterations(recipe.curriculum)), len(lambdas))
    return vary(
        _with_rates(recipe, *_coupled_rates(recipe)),
        RESTARTS | {"curriculum": {"lambdas": lambdas, "total_iterations": total}},
    )
