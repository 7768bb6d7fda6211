"""Every way to write a curriculum, resolved to one list of windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from sortsweep.config.schema import PAPER_ITERATIONS, Curriculum, Recipe


@dataclass(frozen=True)
class Window:
    lam: float
    """The smallest sigma that is drawn."""
    iterations: int
    lr: float
    """The peak learning rate."""


def apportion(total: int, weights: Sequence[float]) -> list[int]:
    """Split `total` in proportion to `weights` by largest remainder, at least 1 each."""
    shares = {index: Fraction(weight) for index, weight in enumerate(weights)}
    counts = [1] * len(weights)
    while True:
        unit = (total - len(weights) + len(shares)) / sum(shares.values(), Fraction(0))
        large = {index: share for index, share in shares.items() if share * unit >= 1}
        if len(large) == len(shares):
            break
        shares = large
    for index, share in shares.items():
        counts[index] = math.floor(share * unit)
    for index in sorted(shares, key=lambda i: -(shares[i] * unit % 1))[: total - sum(counts)]:
        counts[index] += 1
    return counts


def lambdas(recipe: Recipe) -> list[float]:
    """As written: the control's rates follow these, though it draws from the target."""
    plan, target = recipe.curriculum, recipe.task.sigma_min
    if plan.windows is None or plan.start is None or plan.curve is None:
        return list(plan.lambdas or ())
    last = plan.windows - 1
    exact = [plan.start * (target / plan.start) ** ((k / last) ** plan.curve) for k in range(last)]
    # Rounded, so that a generated 0.01 is the written 0.01 and both share their windows.
    return [*(float(f"{lam:.12g}") for lam in exact), target]


def iterations(plan: Curriculum) -> list[int]:
    if isinstance(plan.iterations, list):
        return list(plan.iterations)
    if plan.iterations is not None:
        return [plan.iterations] * plan.count
    weights = [(plan.tilt or 1) ** (k / max(plan.count - 1, 1)) for k in range(plan.count)]
    return apportion(plan.total_iterations or PAPER_ITERATIONS * plan.count, weights)


def resolve(recipe: Recipe) -> list[Window]:
    plan, training, written = recipe.curriculum, recipe.training, lambdas(recipe)
    rates = plan.lrs or [training.lr * lam**training.lr_coupling for lam in written]
    drawn = [recipe.task.sigma_min] * plan.count if plan.control else written
    return [Window(*row) for row in zip(drawn, iterations(plan), rates, strict=True)]


def steps_per_iteration(recipe: Recipe) -> int:
    return -(-recipe.training.sequences // recipe.training.batch_size)


def total_steps(recipe: Recipe) -> int:
    return sum(iterations(recipe.curriculum)) * steps_per_iteration(recipe)


def explicit(recipe: Recipe, scale: float = 1) -> Recipe:
    """The same training with its schedule as lists, and its iterations multiplied by `scale`."""
    plan = recipe.curriculum
    counts = iterations(plan)
    if scale != 1:
        counts = apportion(max(round(sum(counts) * scale), len(counts)), counts)
    listed = Curriculum(lambdas=lambdas(recipe), iterations=counts, lrs=plan.lrs, control=plan.control)
    return recipe.model_copy(update={"curriculum": listed})
