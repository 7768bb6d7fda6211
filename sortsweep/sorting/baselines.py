"""The paper's own schedule, as a baseline for `confirm`."""

import math

from sortsweep.config import schedule
from sortsweep.config.loading import with_overrides
from sortsweep.results import Tree
from sortsweep.search.baselines import with_plain_schedule
from sortsweep.sorting.schema import LAMBDA, PAPER_LAMBDAS, SortingRecipe, SortingTraining

RESTARTS: Tree = {
    f"training.{key}": getattr(SortingTraining(), key) for key in ("lr_schedule", "keep_optimizer", "warmup", "decay")
}
"""The overrides for the paper's way: each window restarts the optimiser and the learning rate curve."""


def paper_schedule(winner: SortingRecipe) -> SortingRecipe:
    """The paper's nine windows in equal shares of the winner's budget, with the winner's model and peak rates.

    Each window restarts the optimiser and the learning rate.
    """
    lambdas = list(PAPER_LAMBDAS)
    total_iterations = max(sum(schedule.lengths(winner.curriculum)), len(lambdas))
    lr, coupling = _rate_and_coupling(winner)
    curriculum = {"lambdas": lambdas, "total_iterations": total_iterations}
    rates = {"training.lr": lr, "training.lr_coupling": coupling}
    return with_overrides(with_plain_schedule(winner, curriculum), RESTARTS | rates)


def _rate_and_coupling(recipe: SortingRecipe) -> tuple[float, float]:
    """`training.lr` and `training.lr_coupling`. For listed rates, the pair that gives the first rate and the last."""
    rates = recipe.curriculum.lrs
    if rates is None:
        return recipe.training.lr, recipe.training.lr_coupling
    lambdas = [dials[LAMBDA] for dials in schedule.dial_values(recipe)]
    log_span = math.log(lambdas[-1] / lambdas[0])
    coupling = 0.0
    if log_span:
        coupling = max(-4, min(4, math.log(rates[-1] / rates[0]) / log_span))  # The key's own limits.
    return rates[0] / lambdas[0] ** coupling, coupling
