"""The baselines that a winner is compared with, and the jobs that train a recipe on several seeds.

There are two baselines. The *control* is the winner's training without its curriculum: every batch comes from the
target window. The *paper's schedule* has the winner's model and budget, but the paper's nine windows.
"""

import math
import statistics
from collections.abc import Sequence

from sortsweep.config import schedule
from sortsweep.config.loading import with_overrides
from sortsweep.config.schema import PAPER_LAMBDAS, Recipe, Training
from sortsweep.errors import SortsweepError
from sortsweep.results import OverSeeds, Tree
from sortsweep.search.intervals import mean_with_interval
from sortsweep.search.trial import Job, Proposal

ONE_SCHEDULE = {"training.lr_schedule": "single", "training.keep_optimizer": True}
"""The overrides for one optimiser and one learning rate curve over all windows."""
RESTARTS: Tree = {
    f"training.{key}": getattr(Training(), key) for key in ("lr_schedule", "keep_optimizer", "warmup", "decay")
}
"""The overrides for the paper's way: each window restarts the optimiser and the learning rate curve."""


def seed_label(name: str, seed: int) -> str:
    return f"{name}, seed {seed}"


def on_seeds(name: str, recipe: Recipe, seeds: Sequence[int]) -> list[Proposal]:
    """One proposal for each seed. Each is also scored on the target's test set."""
    return [
        Proposal(
            recipe.model_copy(update={"seed": seed}),
            label=seed_label(name, seed),
            test_lambdas=(recipe.task.sigma_min,),
        )
        for seed in seeds
    ]


def on_fresh_tasks(name: str, recipe: Recipe, count: int) -> list[Proposal]:
    """Like `on_seeds`, but each proposal also has a hidden direction of its own. Both count up from the recipe's."""
    first_direction = recipe.task.direction if isinstance(recipe.task.direction, int) else 0
    proposals = []
    for offset in range(1, count + 1):
        new_task = with_overrides(recipe, {"task.direction": (first_direction + offset) % 2**63})
        proposals += on_seeds(name, new_task, [(recipe.seed + offset) % 2**63])
    return proposals


def require_results(jobs: Sequence[Job]) -> None:
    """Raise an error if a job has no result, since that would leave a gap in a comparison."""
    for job in jobs:
        if not job.has_result:
            raise SortsweepError(f"{job.name} failed: {job.reason}. Fix the cause, then add --retry-failed")


def validation_accuracy(job: Job) -> float:
    return job.metrics["accuracy"]


def summarise(name: str, jobs: Sequence[Job]) -> OverSeeds:
    """The test accuracy of one recipe over its seeds. A seed that diverged scores chance."""
    accuracies = [validation_accuracy(job) if job.diverged else job.tests[-1]["accuracy"] for job in jobs]
    return {
        "name": name,
        "accuracies": accuracies,
        **mean_with_interval(accuracies, 0, 1),
        "validation": statistics.fmean(map(validation_accuracy, jobs)),
        "precision_limits": [job.metrics["precision_limit"] for job in jobs],
        "diverged": sum(job.diverged for job in jobs),
        "flops": max((job.metrics["flops"] for job in jobs if job.windows), default=0),
    }


def control_search(winner: Recipe) -> dict[str, list[Proposal]]:
    """The candidates for the control, by kind: the winner's windows, or one window of the same total length.

    Each kind is tried at three learning rates, since a rate that was tuned for a curriculum may not suit its control.
    """
    same_windows = with_overrides(winner, {"curriculum.control": True})
    total_iterations = sum(schedule.iterations(winner.curriculum))
    one_window = with_overrides(
        same_windows,
        {"curriculum": {"lambdas": [winner.task.sigma_min], "iterations": total_iterations, "control": True}},
    )
    lr, coupling = _rate_and_coupling(winner)
    if coupling:
        first_rate = schedule.resolve(winner)[0].lr
        last_rate = schedule.resolve(winner)[-1].lr
        same_windows_rates = [(lr, coupling / 2), (lr / 10, 0)]
        one_window_rates = [first_rate, math.sqrt(first_rate * last_rate), last_rate]
    else:
        same_windows_rates = [(lr / 2, 0), (lr * 1.5, 0)]
        one_window_rates = [lr, lr / 2, lr * 1.5]

    same_windows_recipes = {"the winner's rates": same_windows}
    for rate, power in same_windows_rates:
        same_windows_recipes[f"lr {rate:.2g}, coupling {power:.2g}"] = _with_rate(same_windows, rate, power)
    one_window_recipes = {f"lr {rate:.2g}": _with_rate(one_window, rate, 0) for rate in one_window_rates}
    kinds = {"the same windows": same_windows_recipes, "one long window": one_window_recipes}
    return {
        kind: [Proposal(recipe, label=f"control search, {kind}, {name}") for name, recipe in recipes.items()]
        for kind, recipes in kinds.items()
    }


def paper_schedule(winner: Recipe) -> Recipe:
    """The paper's nine windows in equal shares of the winner's budget, with the winner's model and peak rates.

    Each window restarts the optimiser and the learning rate. If the task has another target than the paper's, the
    lambdas are stretched on a log axis to end there.
    """
    task = winner.task
    lambdas = list(PAPER_LAMBDAS)
    start = 1.0 if task.sigma_min < 1 <= task.sigma_max else task.sigma_max
    if task.data:  # Recorded data may hold no sequence that is as easy as the paper's first window.
        start = min(start, max(schedule.lambdas(winner)))
    if start != lambdas[0] or task.sigma_min != lambdas[-1]:
        power = math.log(task.sigma_min / start) / math.log(lambdas[-1])
        lambdas = [*(start * lam**power for lam in lambdas[:-1]), task.sigma_min]
    total_iterations = max(sum(schedule.iterations(winner.curriculum)), len(lambdas))
    lr, coupling = _rate_and_coupling(winner)
    curriculum = {"lambdas": lambdas, "total_iterations": total_iterations}
    return with_overrides(_with_rate(winner, lr, coupling), RESTARTS | {"curriculum": curriculum})


def _rate_and_coupling(recipe: Recipe) -> tuple[float, float]:
    """`training.lr` and `training.lr_coupling`. For listed rates, the pair that gives the first rate and the last."""
    rates = recipe.curriculum.lrs
    if rates is None:
        return recipe.training.lr, recipe.training.lr_coupling
    lambdas = schedule.lambdas(recipe)
    log_span = math.log(lambdas[-1] / lambdas[0])
    coupling = 0.0
    if log_span:
        coupling = max(-4, min(4, math.log(rates[-1] / rates[0]) / log_span))  # The key's own limits.
    return rates[0] / lambdas[0] ** coupling, coupling


def _with_rate(recipe: Recipe, lr: float, coupling: float) -> Recipe:
    return with_overrides(recipe, {"curriculum.lrs": None, "training.lr": lr, "training.lr_coupling": coupling})
