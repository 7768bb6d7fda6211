"""Every way to write a curriculum, resolved to one list of windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from sortsweep.config.schema import PAPER_ITERATIONS, Curriculum, Recipe

RATE_POWER = -0.3
"""The best peak rate goes as this power of the number of steps; docs/results.md has the measurement."""


@dataclass(frozen=True)
class RatePiece:
    """A window's piece of a rate curve that rises for `warmup` steps and then decays until step `span`."""

    warmup: int
    decay: str
    span: int
    offset: int = 0
    """The curve's step at which the window begins."""

    def rate(self, peak: float, step: int) -> float:
        step += self.offset
        if step < self.warmup:
            return peak * (step + 1) / self.warmup
        done, length = step - self.warmup, self.span - self.warmup
        if self.decay == "cosine":
            return peak * (1 + math.cos(math.pi * done / length)) / 2
        return peak * (1 - done / length) if self.decay == "linear" else peak


@dataclass(frozen=True)
class Window:
    lam: float
    """The smallest sigma that is drawn."""
    iterations: int
    lr: float
    """The peak learning rate."""
    piece: RatePiece
    advance_at: float | None = None
    """The accuracy on the window itself at which it ends early."""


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
    plan = recipe.curriculum
    if plan.windows is None or plan.start is None or plan.curve is None:
        return list(plan.lambdas or ())
    last, end = plan.windows - 1, plan.end or recipe.task.sigma_min
    exact = [plan.start * (end / plan.start) ** ((k / last) ** plan.curve) for k in range(last)]
    # Rounded, so that a generated 0.01 is the written 0.01 and both share their windows.
    return [*(float(f"{lam:.12g}") for lam in exact), end]


def iterations(plan: Curriculum) -> list[int]:
    if isinstance(plan.iterations, list):
        return list(plan.iterations)
    if plan.iterations is not None:
        return [plan.iterations] * plan.count
    total, count, last = plan.total_iterations or PAPER_ITERATIONS * plan.count, plan.count, []
    if plan.last_share is not None and count > 1:
        count -= 1
        last = [min(max(round(plan.last_share * total), 1), total - count)]
    weights = [(plan.tilt or 1) ** (k / max(count - 1, 1)) for k in range(count)]
    return apportion(total - sum(last), weights) + last


def rate_pieces(recipe: Recipe) -> list[RatePiece]:
    plan, training, iteration = recipe.curriculum, recipe.training, steps_per_iteration(recipe)
    lengths, pieces = [count * iteration for count in plan.planned or iterations(plan)], []
    for index, steps in enumerate(lengths):
        warmup = min(iteration, steps // 10) if training.warmup is None else round(training.warmup * steps)
        if index and training.lr_schedule != "restart":
            warmup = 0
        if training.decay == "constant" or (training.lr_schedule == "hold" and index < len(lengths) - 1):
            pieces.append(RatePiece(warmup, "constant", steps))  # blind to what follows, so that it can be shared
        elif training.lr_schedule == "single":
            pieces.append(
                RatePiece(pieces[0].warmup if index else warmup, training.decay, sum(lengths), sum(lengths[:index]))
            )
        else:
            pieces.append(RatePiece(warmup, training.decay, steps))
    return pieces


def resolve(recipe: Recipe) -> list[Window]:
    plan, training, written = recipe.curriculum, recipe.training, lambdas(recipe)
    rates = plan.lrs or [training.lr * lam**training.lr_coupling for lam in written]
    drawn = [recipe.task.sigma_min] * plan.count if plan.control else written
    thresholds = [plan.advance_at] * (plan.count - 1) + [None]
    return [Window(*row) for row in zip(drawn, iterations(plan), rates, rate_pieces(recipe), thresholds, strict=True)]


def steps_per_iteration(recipe: Recipe) -> int:
    return -(-recipe.training.sequences // recipe.training.batch_size)


def total_steps(recipe: Recipe) -> int:
    return sum(iterations(recipe.curriculum)) * steps_per_iteration(recipe)


def with_explicit_lists(recipe: Recipe, scale: float = 1) -> Recipe:
    """The same training with its schedule as lists, and its iterations multiplied by `scale`."""
    plan = recipe.curriculum
    counts = iterations(plan)
    if scale != 1:
        counts = apportion(max(round(sum(counts) * scale), len(counts)), counts)
    planned = plan.planned and [max(round(old * scale), new) for old, new in zip(plan.planned, counts, strict=True)]
    kept = plan.model_dump(include={"lrs", "control", "advance_at"})
    listed = Curriculum(lambdas=lambdas(recipe), iterations=counts, planned=planned, **kept)
    return recipe.model_copy(update={"curriculum": listed})


def as_run(recipe: Recipe, counts: Sequence[int]) -> Recipe:
    """The explicit recipe that replays a training whose windows took `counts` iterations."""
    plan = with_explicit_lists(recipe).curriculum
    planned = plan.planned or (None if list(counts) == plan.iterations else plan.iterations)
    listed = plan.model_copy(update={"iterations": list(counts), "planned": planned, "advance_at": None})
    return recipe.model_copy(update={"curriculum": listed})


def with_scaled_rates(recipe: Recipe, factor: float) -> Recipe:
    plan, training = recipe.curriculum, recipe.training
    if plan.lrs:
        return recipe.model_copy(
            update={"curriculum": plan.model_copy(update={"lrs": [lr * factor for lr in plan.lrs]})}
        )
    return recipe.model_copy(update={"training": training.model_copy(update={"lr": training.lr * factor})})
