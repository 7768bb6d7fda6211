"""The baselines that a winner is compared with, and the jobs that train a recipe on several seeds.

The *control* is the winner's training without its curriculum: every batch comes from the target window. The other
baselines have the winner's model and budget, and a curriculum that needed no search.
"""

import math
import statistics
from collections.abc import Iterable, Sequence

from sortsweep.config import schedule
from sortsweep.config.dials import has_datasets
from sortsweep.config.loading import with_overrides
from sortsweep.config.objective import WORST, Objective
from sortsweep.config.schema import PAPER_LAMBDAS, Recipe, Training
from sortsweep.errors import SortsweepError
from sortsweep.results import OverSeeds, Tree
from sortsweep.search.intervals import mean_with_interval
from sortsweep.search.trial import Job, Proposal

ACCURACY = Objective("accuracy")
_EVEN_STEPS_WINDOWS = 4
_ORDER_NAMES = {"easy_first": "easy first", "hard_first": "hard first", "random": "random order"}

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
    has_named_dials = bool(recipe.task.dials)
    return [
        Proposal(
            recipe.model_copy(update={"seed": seed}),
            label=seed_label(name, seed),
            test_lambdas=() if has_named_dials else (recipe.task.sigma_min,),
            test_on_target=has_named_dials,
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
        "flops": max((job.metrics["flops"] for job in jobs if job.windows), default=0),
    }
    if all("accuracy" in job.metrics for job in jobs):
        summary["accuracies"] = [_final_score(job, ACCURACY, worst, on_test_set=True) for job in jobs]
    return summary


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


def control_search(winner: Recipe) -> dict[str, list[Proposal]]:
    """The candidates for the control, by kind: the winner's windows, or one window of the same total length.

    Each kind is tried at three learning rates, since a rate that was tuned for a curriculum may not suit its control.
    """
    same_windows = with_overrides(winner, {"curriculum.control": True})
    total = sum(schedule.iterations(winner.curriculum))
    if winner.task.dials:
        target_alone: Tree = {"windows": 1, "steps": total}
    else:
        target_alone = {"lambdas": [winner.task.sigma_min], "iterations": total}
    one_window = _with_plain_schedule(winner, target_alone | {"control": True})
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
        name = f"lr {rate:.2g}" if winner.task.dials else f"lr {rate:.2g}, coupling {power:.2g}"
        same_windows_recipes[name] = _with_rate(same_windows, rate, power)
    one_window_recipes = {f"lr {rate:.2g}": _with_rate(one_window, rate, 0) for rate in one_window_rates}
    kinds = {"the same windows": same_windows_recipes, "one long window": one_window_recipes}
    return {
        kind: [Proposal(recipe, label=f"control search, {kind}, {name}") for name, recipe in recipes.items()]
        for kind, recipes in kinds.items()
    }


def next_control(kind: str, tried: Sequence[Job], objective: Objective) -> Proposal | None:
    """Another learning rate to try for one kind of control, or None if its best rate has a worse one on each side."""
    best = min(tried, key=lambda job: objective.loss(job.metrics))
    rates = [job.plan[0].lr for job in tried]
    if min(rates) < best.plan[0].lr < max(rates):
        return None
    factor = 0.5 if best.plan[0].lr == min(rates) else 2
    recipe = schedule.with_scaled_rates(best.recipe, factor)
    return Proposal(recipe, label=f"control search, {kind}, lr {best.plan[0].lr * factor:.2g}")


def plain_curricula(winner: Recipe) -> dict[str, Recipe]:
    """The baselines other than the control, by name.

    A task with datasets also gets the winner's schedule with the examples opened in the other two orders, as Wu et
    al. ("When Do Curricula Work?", 2021) advise. If a random order does as well, the difficulties were of no use.
    """
    if not winner.task.dials:
        return {"paper schedule": paper_schedule(winner)}
    recipes = {"even steps": even_steps(winner)}
    if has_datasets(winner.task):
        for order, name in _ORDER_NAMES.items():
            if order != winner.curriculum.order:
                recipes[name] = with_overrides(winner, {"curriculum.order": order})
    return recipes


def even_steps(winner: Recipe) -> Recipe:
    """Windows of equal length in which each dial goes evenly from its easy end to its target."""
    total_steps = schedule.total_steps(winner)
    curriculum = {"windows": min(_EVEN_STEPS_WINDOWS, total_steps), "total_steps": total_steps}
    lr, _ = _rate_and_coupling(winner)
    return with_overrides(_with_plain_schedule(winner, curriculum), {"training.lr": lr})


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
    return with_overrides(_with_rate(_with_plain_schedule(winner, curriculum), lr, coupling), RESTARTS)


def _with_plain_schedule(winner: Recipe, schedule_keys: Tree) -> Recipe:
    """The winner's recipe with another schedule, and without the keys that choose what is drawn, and when.

    Any other key of the curriculum is kept, since a baseline that lost it would be an unfair one.
    """
    replaced = winner.curriculum.schedule_keys() | {"control", "advance_at", "advance_on", "replay", "order"}
    kept = winner.curriculum.model_dump(exclude=replaced)
    return with_overrides(winner, {"curriculum": kept | schedule_keys})


def _rate_and_coupling(recipe: Recipe) -> tuple[float, float]:
    """`training.lr` and `training.lr_coupling`. For listed rates, the pair that gives the first rate and the last."""
    rates = recipe.curriculum.lrs
    if rates is None:
        return recipe.training.lr, recipe.training.lr_coupling
    if recipe.task.dials:
        return rates[0], 0.0
    lambdas = schedule.lambdas(recipe)
    log_span = math.log(lambdas[-1] / lambdas[0])
    coupling = 0.0
    if log_span:
        coupling = max(-4, min(4, math.log(rates[-1] / rates[0]) / log_span))  # The key's own limits.
    return rates[0] / lambdas[0] ** coupling, coupling


def _with_rate(recipe: Recipe, lr: float, coupling: float) -> Recipe:
    overrides = {"curriculum.lrs": None, "training.lr": lr}
    if not recipe.task.dials:
        overrides["training.lr_coupling"] = coupling
    return with_overrides(recipe, overrides)
