"""Resolving a curriculum, in whichever spelling, to one list of windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from sortsweep.config.dials import Dial, DialValues
from sortsweep.config.schema import AnyRecipe, Curriculum, Recipe
from sortsweep.errors import BadInput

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
    """One stage of a curriculum."""

    dials: DialValues
    """The value of each of the task's dials."""
    steps: int
    lr: float | None
    """The peak learning rate, or None if the loop sets its own."""
    piece: RatePiece
    advance_at: float | None = None
    """The score on the window's own data at which it ends early."""


def resolve(recipe: Recipe) -> list[Window]:
    """Return the windows that a recipe trains."""
    curriculum = recipe.curriculum
    written = dial_values(recipe)
    peak_rates: Sequence[float | None] = curriculum.lrs or [recipe.peak_rate(values) for values in written]
    drawn = [recipe.task.targets] * curriculum.count if curriculum.control else written
    # The last window always runs to its end.
    thresholds = [curriculum.advance_at] * (curriculum.count - 1) + [None]
    rows = zip(drawn, window_steps(recipe), peak_rates, rate_pieces(recipe), thresholds, strict=True)
    return [Window(*row) for row in rows]


def dial_values(recipe: Recipe) -> list[DialValues]:
    """Return each window's dials as written. A control's rates follow these, though it draws from the target."""
    columns = {dial.name: _values_of(dial, recipe.curriculum) for dial in recipe.task.all_dials()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _values_of(dial: Dial, curriculum: Curriculum) -> list[float]:
    """Return one dial's value in each window."""
    if curriculum.windows is None:
        listed = curriculum.listed_dials().get(dial.name)
        return [dial.typed(value) for value in listed or [dial.target] * curriculum.count]

    start = _setting_for(dial, curriculum.start, default=dial.easy)
    curve = _setting_for(dial, curriculum.curve, default=1.0)
    end = dial.nearest(_setting_for(dial, curriculum.end, default=dial.target))
    last_index = curriculum.windows - 1
    return [*(dial.between(start, end, (index / last_index) ** curve) for index in range(last_index)), end]


def _setting_for(dial: Dial, setting: float | dict[str, float] | None, default: float) -> float:
    """Return a dial's part of a key that holds one number for all dials, or numbers by name."""
    if isinstance(setting, dict):
        return setting.get(dial.name, default)
    return default if setting is None else setting


def replayed_window(replay: float, position: int, step: int) -> int:
    """Return the position of the window from which a step draws its batch. Positions count from 1.

    That is `position` itself, except for the share `replay` of the steps. Those are evenly spaced, and go through the
    earlier windows in turn. `step` is counted from the start of the window.
    """
    if position == 1 or not replay:
        return position
    share = Fraction(str(replay))
    replays_before = math.floor(step * share)
    if math.floor((step + 1) * share) == replays_before:
        return position
    return replays_before % (position - 1) + 1


def lengths(curriculum: Curriculum) -> list[int]:
    """Return each window's length, in the unit in which the curriculum is written."""
    if curriculum.total_flops is not None:
        raise BadInput(
            "curriculum.total_flops: the steps that it pays for are known only once your model has been run. "
            "Give the steps, or use the recipe that `best` or `train` writes"
        )
    listed = curriculum.listed_lengths
    if isinstance(listed, list):
        return list(listed)
    if listed is not None:
        return [listed] * curriculum.count

    total = curriculum.total or curriculum.default_total
    tilt = curriculum.tilt or 1
    if curriculum.last_share is None or curriculum.count <= 1:
        return _tilted_shares(total, curriculum.count, tilt)

    earlier_windows = curriculum.count - 1
    last = max(round(curriculum.last_share * total), 1)
    last = min(last, total - earlier_windows)  # No earlier window may be empty.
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


def window_steps(recipe: Recipe) -> list[int]:
    return [length * recipe.step_unit for length in lengths(recipe.curriculum)]


def rate_pieces(recipe: Recipe) -> list[RatePiece]:
    """Return each window's piece of the learning-rate curve."""
    planned = recipe.curriculum.planned or lengths(recipe.curriculum)
    return rate_pieces_over(recipe, [length * recipe.step_unit for length in planned])


def rate_pieces_over(recipe: Recipe, window_steps: Sequence[int]) -> list[RatePiece]:
    """Return the pieces of a recipe's learning-rate curve, laid out for windows of these numbers of steps."""
    training = recipe.training
    pieces: list[RatePiece] = []
    for index, steps in enumerate(window_steps):
        if index > 0 and training.lr_schedule != "restart":
            warmup = 0
        elif training.warmup_steps is not None:
            # A warm-up within one window must leave room for that window's decay.
            is_over_all = training.lr_schedule == "single" and training.decay != "constant"
            warmup = min(training.warmup_steps, (sum(window_steps) if is_over_all else steps) // 2)
        elif training.warmup is None:
            warmup = recipe.default_warmup(steps)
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


def total_steps(recipe: Recipe) -> int:
    return sum(window_steps(recipe))


def with_windows(
    recipe: AnyRecipe,
    dials: Sequence[DialValues],
    counts: Sequence[int],
    lrs: Sequence[float] | None = None,
    planned: Sequence[int] | None = None,
) -> AnyRecipe:
    """Return the recipe with a new schedule, written as lists. `counts` are the windows' `lengths`.

    The curriculum's keys that do not lay out the schedule, such as `control` and `replay`, are kept.
    """
    data = recipe.curriculum.model_dump(exclude=recipe.curriculum.schedule_keys())
    columns = {name: [values[name] for values in dials] for name in dials[0]}
    data |= recipe.curriculum.keys_that_list(columns) | {recipe.curriculum.lengths_key: list(counts)}
    data |= {"lrs": lrs, "planned": planned}
    return recipe.model_copy(update={"curriculum": recipe.curriculum.model_validate(data)})


def with_explicit_lists(recipe: AnyRecipe, scale: float = 1) -> AnyRecipe:
    """Return the same training with its schedule written as lists, and its lengths multiplied by `scale`."""
    curriculum = recipe.curriculum
    counts = lengths(curriculum)
    if scale != 1:
        scaled_total = max(round(sum(counts) * scale), len(counts))
        counts = apportion(scaled_total, counts)
    planned = None
    if curriculum.planned:
        pairs = zip(curriculum.planned, counts, strict=True)
        planned = [max(round(old * scale), count) for old, count in pairs]
    return with_windows(recipe, dial_values(recipe), counts, curriculum.lrs, planned)


def as_run(recipe: AnyRecipe, counts: Sequence[int]) -> AnyRecipe:
    """Return the explicit recipe that replays a training whose windows had the lengths `counts`."""
    curriculum = recipe.curriculum
    planned = curriculum.planned
    if not planned and list(counts) != lengths(curriculum):
        # Windows ended early, but their rates followed the curve of the full budgets.
        planned = lengths(curriculum)
    listed = with_windows(recipe, dial_values(recipe), counts, curriculum.lrs, planned)
    return listed.model_copy(update={"curriculum": listed.curriculum.model_copy(update={"advance_at": None})})


def uses_curriculum(recipe: Recipe) -> bool:
    """Return whether any dial changes during the training. A recipe in which none does is a *control*."""
    first, *others = resolve(recipe)
    return any(window.dials != first.dials for window in others)


def has_rate(recipe: Recipe) -> bool:
    """Return whether the recipe sets the learning rate. A user's loop may keep its own."""
    return resolve(recipe)[0].lr is not None


def with_scaled_rates(recipe: AnyRecipe, factor: float) -> AnyRecipe:
    """Return the recipe with every window's peak rate multiplied by `factor`."""
    if recipe.curriculum.lrs:
        scaled = [lr * factor for lr in recipe.curriculum.lrs]
        curriculum = recipe.curriculum.model_copy(update={"lrs": scaled})
        return recipe.model_copy(update={"curriculum": curriculum})
    if not has_rate(recipe):
        return recipe
    training = recipe.training.model_copy(update={"lr": recipe.training.lr * factor})
    return recipe.model_copy(update={"training": training})
