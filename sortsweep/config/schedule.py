"""Resolving a curriculum, in whichever spelling, to one list of windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from sortsweep.config.schema import PAPER_ITERATIONS, Curriculum, Recipe

RATE_POWER = -0.3
"""The best peak rate goes as this power of the number of steps. docs/results.md has the measurement."""


@dataclass(frozen=True)
class RatePiece:
    """A window's piece of a learning-rate curve. The curve rises for `warmup` steps, then decays until step `span`."""

    warmup: int
    decay: str
    span: int
    offset: int = 0
    """The step of the curve at which the window begins."""

    def rate(self, peak: float, step: int) -> float:
        """Return the learning rate at a step, which is counted from the start of the window."""
        step += self.offset
        if step < self.warmup:
            return peak * (step + 1) / self.warmup
        steps_decayed = step - self.warmup
        decay_steps = self.span - self.warmup
        if self.decay == "cosine":
            return peak * (1 + math.cos(math.pi * steps_decayed / decay_steps)) / 2
        if self.decay == "linear":
            return peak * (1 - steps_decayed / decay_steps)
        return peak


@dataclass(frozen=True)
class Window:
    """One stage of a curriculum.

    A window's key hashes these fields and those of its RatePiece in order, so a new field changes every stored key.
    """

    lam: float
    """The window's lambda: the smallest sigma that is drawn."""
    iterations: int
    lr: float
    """The peak learning rate."""
    piece: RatePiece
    advance_at: float | None = None
    """The accuracy on the window's own data at which it ends early."""


def resolve(recipe: Recipe) -> list[Window]:
    """Return the windows that a recipe trains."""
    curriculum = recipe.curriculum
    training = recipe.training
    written_lambdas = lambdas(recipe)
    peak_rates = curriculum.lrs or [training.lr * lam**training.lr_coupling for lam in written_lambdas]
    drawn_lambdas = [recipe.task.sigma_min] * curriculum.count if curriculum.control else written_lambdas
    # The last window always runs to its end.
    thresholds = [curriculum.advance_at] * (curriculum.count - 1) + [None]
    rows = zip(drawn_lambdas, iterations(curriculum), peak_rates, rate_pieces(recipe), thresholds, strict=True)
    return [Window(*row) for row in rows]


def lambdas(recipe: Recipe) -> list[float]:
    """Return each window's lambda as written. A control's rates follow these, though it draws from the target."""
    curriculum = recipe.curriculum
    if curriculum.windows is None or curriculum.start is None or curriculum.curve is None:
        return list(curriculum.lambdas or ())

    start = curriculum.start
    end = curriculum.end or recipe.task.sigma_min
    last_index = curriculum.windows - 1
    generated = []
    for index in range(last_index):
        progress = (index / last_index) ** curriculum.curve
        lam = start * (end / start) ** progress
        # Rounded, so that a generated 0.01 is the written 0.01 and both share their windows.
        generated.append(float(f"{lam:.12g}"))
    return [*generated, end]


def iterations(curriculum: Curriculum) -> list[int]:
    """Return each window's number of iterations."""
    if isinstance(curriculum.iterations, list):
        return list(curriculum.iterations)
    if curriculum.iterations is not None:
        return [curriculum.iterations] * curriculum.count

    total = curriculum.total_iterations or PAPER_ITERATIONS * curriculum.count
    tilt = curriculum.tilt or 1
    if curriculum.last_share is None or curriculum.count <= 1:
        return _tilted_shares(total, curriculum.count, tilt)

    earlier_windows = curriculum.count - 1
    last = max(round(curriculum.last_share * total), 1)
    last = min(last, total - earlier_windows)  # Each earlier window needs one iteration.
    return [*_tilted_shares(total - last, earlier_windows, tilt), last]


def _tilted_shares(total: int, windows: int, tilt: float) -> list[int]:
    """Split `total` into geometric shares, of which the last is `tilt` times the first."""
    weights = [tilt ** (index / max(windows - 1, 1)) for index in range(windows)]
    return apportion(total, weights)


def apportion(total: int, weights: Sequence[float]) -> list[int]:
    """Split `total` in proportion to `weights` by largest remainder, and give each part at least 1."""
    counts = [1] * len(weights)

    # A part whose share is below 1 gets 1. That leaves less for the others, so repeat until none is below 1.
    # Fractions keep the arithmetic exact, so that the counts add up.
    remaining = {index: Fraction(weight) for index, weight in enumerate(weights)}
    while True:
        to_share = total - (len(weights) - len(remaining))
        per_weight = to_share / sum(remaining.values(), Fraction(0))
        large_enough = {index: weight for index, weight in remaining.items() if weight * per_weight >= 1}
        if len(large_enough) == len(remaining):
            break
        remaining = large_enough

    shares = {index: weight * per_weight for index, weight in remaining.items()}
    for index, share in shares.items():
        counts[index] = math.floor(share)
    by_largest_remainder = sorted(shares, key=lambda index: -(shares[index] % 1))
    for index in by_largest_remainder[: total - sum(counts)]:
        counts[index] += 1
    return counts


def rate_pieces(recipe: Recipe) -> list[RatePiece]:
    """Return each window's piece of the learning-rate curve."""
    training = recipe.training
    iteration_steps = steps_per_iteration(recipe)
    planned_iterations = recipe.curriculum.planned or iterations(recipe.curriculum)
    window_steps = [count * iteration_steps for count in planned_iterations]

    pieces: list[RatePiece] = []
    for index, steps in enumerate(window_steps):
        if index > 0 and training.lr_schedule != "restart":
            warmup = 0
        elif training.warmup is None:
            warmup = min(iteration_steps, steps // 10)
        else:
            warmup = round(training.warmup * steps)

        is_last = index == len(window_steps) - 1
        if training.decay == "constant" or (training.lr_schedule == "hold" and not is_last):
            # The piece does not depend on later windows, so trials that differ only in those can share this one.
            piece = RatePiece(warmup, "constant", span=steps)
        elif training.lr_schedule == "single":
            curve_warmup = pieces[0].warmup if pieces else warmup
            piece = RatePiece(curve_warmup, training.decay, span=sum(window_steps), offset=sum(window_steps[:index]))
        else:
            piece = RatePiece(warmup, training.decay, span=steps)
        pieces.append(piece)
    return pieces


def steps_per_iteration(recipe: Recipe) -> int:
    """Return ceil(sequences / batch_size), computed in integers."""
    return -(-recipe.training.sequences // recipe.training.batch_size)


def total_steps(recipe: Recipe) -> int:
    return sum(iterations(recipe.curriculum)) * steps_per_iteration(recipe)


def with_explicit_lists(recipe: Recipe, scale: float = 1) -> Recipe:
    """Return the same training with its schedule written as lists, and its iterations multiplied by `scale`."""
    curriculum = recipe.curriculum
    counts = iterations(curriculum)
    if scale != 1:
        scaled_total = max(round(sum(counts) * scale), len(counts))
        counts = apportion(scaled_total, counts)

    data = curriculum.model_dump()
    for generators in curriculum.spellings().values():
        data |= dict.fromkeys(generators, None)
    data["lambdas"] = lambdas(recipe)
    data["iterations"] = counts
    if curriculum.planned:
        pairs = zip(curriculum.planned, counts, strict=True)
        data["planned"] = [max(round(planned * scale), count) for planned, count in pairs]
    return recipe.model_copy(update={"curriculum": curriculum.model_validate(data)})


def as_run(recipe: Recipe, counts: Sequence[int]) -> Recipe:
    """Return the explicit recipe that replays a training whose windows took `counts` iterations."""
    curriculum = with_explicit_lists(recipe).curriculum
    changes: dict[str, object] = {"iterations": list(counts), "advance_at": None}
    if not curriculum.planned and list(counts) != curriculum.iterations:
        # Windows ended early, but their rates followed the curve of the full budgets.
        changes["planned"] = curriculum.iterations
    return recipe.model_copy(update={"curriculum": curriculum.model_copy(update=changes)})


def with_scaled_rates(recipe: Recipe, factor: float) -> Recipe:
    """Return the recipe with every window's peak rate multiplied by `factor`."""
    if recipe.curriculum.lrs:
        scaled = [lr * factor for lr in recipe.curriculum.lrs]
        curriculum = recipe.curriculum.model_copy(update={"lrs": scaled})
        return recipe.model_copy(update={"curriculum": curriculum})
    training = recipe.training.model_copy(update={"lr": recipe.training.lr * factor})
    return recipe.model_copy(update={"training": training})
