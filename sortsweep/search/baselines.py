"""Recipes compared over seeds, and the baselines that a winner is set beside."""

import math
import statistics
from collections.abc import Sequence

from sortsweep.config import schedule
from sortsweep.config.loading import with_overrides
from sortsweep.config.schema import PAPER_LAMBDAS, Recipe, Training
from sortsweep.errors import SortsweepError
from sortsweep.results import OverSeeds, Tree
from sortsweep.search.intervals import mean_with_interval
from sortsweep.search.trial import Proposal, Trial

ONE_SCHEDULE = {"training.lr_schedule": "single", "training.keep_optimizer": True}
RESTARTS: Tree = {
    f"training.{key}": getattr(Training(), key) for key in ("lr_schedule", "keep_optimizer", "warmup", "decay")
}
"""The paper's way with the rate."""


def seed_label(name: str, seed: int) -> str:
    return f"{name}, seed {seed}"


def on_seeds(name: str, recipe: Recipe, seeds: Sequence[int]) -> list[Proposal]:
    target = (recipe.task.sigma_min,)
    return [
        Proposal(recipe.model_copy(update={"seed": seed}), label=seed_label(name, seed), test_lambdas=target)
        for seed in seeds
    ]


def on_fresh_tasks(name: str, recipe: Recipe, count: int) -> list[Proposal]:
    """Each with a seed and a hidden direction that follow the recipe's."""
    direction = recipe.task.direction if isinstance(recipe.task.direction, int) else 0
    return [
        on_seeds(
            name, with_overrides(recipe, {"task.direction": (direction + k) % 2**63}), [(recipe.seed + k) % 2**63]
        )[0]
        for k in range(1, count + 1)
    ]


def require_results(trials: Sequence[Trial]) -> None:
    """A divergence is a result; any other failure is a gap in the comparison."""
    for trial in trials:
        if trial.state != "complete" and not trial.diverged:
            raise SortsweepError(f"{trial.name} failed: {trial.reason}. Mend the cause, then add --retry-failed")


def validation_accuracy(trial: Trial) -> float:
    return trial.metrics["accuracy"]


def summarise(name: str, trials: Sequence[Trial]) -> OverSeeds:
    """One recipe over its seeds. One that diverged scores chance."""
    accuracies = [validation_accuracy(trial) if trial.diverged else trial.tests[-1]["accuracy"] for trial in trials]
    return {
        "name": name,
        "accuracies": accuracies,
        **mean_with_interval(accuracies, 0, 1),
        "validation": statistics.fmean(map(validation_accuracy, trials)),
        "precision_limits": [trial.metrics["precision_limit"] for trial in trials],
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
    return with_overrides(recipe, {"curriculum.lrs": None, "training.lr": lr, "training.lr_coupling": coupling})


def control_search(recipe: Recipe) -> dict[str, list[Proposal]]:
    """The two kinds of control, each at three rates, since those tuned for a curriculum may not suit it."""
    same, (lr, coupling) = with_overrides(recipe, {"curriculum.control": True}), _coupled_rates(recipe)
    total = sum(schedule.iterations(recipe.curriculum))
    long = with_overrides(
        same, {"curriculum": {"lambdas": [recipe.task.sigma_min], "iterations": total, "control": True}}
    )
    if coupling:
        rates = [window.lr for window in schedule.resolve(recipe)]
        others, alone = [(lr, coupling / 2), (lr / 10, 0)], [rates[0], math.sqrt(rates[0] * rates[-1]), rates[-1]]
    else:
        others, alone = [(lr / 2, 0), (lr * 1.5, 0)], [lr, lr / 2, lr * 1.5]
    kinds = {
        "the same windows": {"the winner's rates": same}
        | {f"lr {a:.2g}, coupling {p:.2g}": _with_rates(same, a, p) for a, p in others},
        "one long window": {f"lr {a:.2g}": _with_rates(long, a, 0) for a in alone},
    }
    return {
        kind: [Proposal(found, label=f"control search, {kind}, {name}") for name, found in recipes.items()]
        for kind, recipes in kinds.items()
    }


def paper_schedule(recipe: Recipe) -> Recipe:
    """The paper's nine lambdas in equal shares of the recipe's budget, with the recipe's model and peak rates.

    Each window restarts the optimiser and the rate. For another task the lambdas are stretched, on a log axis,
    to end at its target.
    """
    task, lambdas = recipe.task, list(PAPER_LAMBDAS)
    start = 1.0 if task.sigma_min < 1 <= task.sigma_max else task.sigma_max
    if task.data:  # which may have no sequence that easy
        start = min(start, max(schedule.lambdas(recipe)))
    if (start, task.sigma_min) != (lambdas[0], lambdas[-1]):
        power = math.log(task.sigma_min / start) / math.log(lambdas[-1])
        lambdas = [*(start * lam**power for lam in lambdas[:-1]), task.sigma_min]
    total = max(sum(schedule.iterations(recipe.curriculum)), len(lambdas))
    return with_overrides(
        _with_rates(recipe, *_coupled_rates(recipe)),
        RESTARTS | {"curriculum": {"lambdas": lambdas, "total_iterations": total}},
    )
