"""Resolving a curriculum, in whichever spelling, to one list of windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from fractions import Fraction

from sortsweep.config.dials import LAMBDA, Dial, DialValues, dials_of, target_values
from sortsweep.config.schema import PAPER_ITERATIONS, Curriculum, Recipe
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
    iterations: int
    """The window's length. For a task with named dials, an iteration is one step."""
    lr: float
    """The peak learning rate."""
    piece: RatePiece
    advance_at: float | None = None
    """The score on the window's own data at which it ends early."""

    def identity(self) -> tuple[object, ...]:
        """Return what the window's key hashes.

        A field that is added to the end of this class or of `RatePiece` counts only when it differs from its default,
        so the keys of stored windows stay valid.
        """
        difficulty = self.dials.get(LAMBDA, self.dials)
        piece = (self.piece.warmup, self.piece.decay, self.piece.span, self.piece.offset)
        added = [*_added_fields(self, after="advance_at"), *_added_fields(self.piece, after="offset")]
        return (difficulty, self.iterations, self.lr, piece, self.advance_at, *added)


def _added_fields(instance: "Window | RatePiece", after: str) -> list[tuple[str, object]]:
    """Return the name and value of each field that follows the field `after`, and is not at its default."""
    defaults = {field.name: field.default for field in fields(instance)}
    names = list(defaults)
    later_names = names[names.index(after) + 1 :]
    return [(name, getattr(instance, name)) for name in later_names if getattr(instance, name) != defaults[name]]


def resolve(recipe: Recipe) -> list[Window]:
    """Return the windows that a recipe trains."""
    curriculum = recipe.curriculum
    training = recipe.training
    written = dial_values(recipe)
    peak_rates = curriculum.lrs or [training.lr * values.get(LAMBDA, 1.0) ** training.lr_coupling for values in written]
    drawn = [target_values(recipe.task)] * curriculum.count if curriculum.control else written
    # The last window always runs to its end.
    thresholds = [curriculum.advance_at] * (curriculum.count - 1) + [None]
    rows = zip(drawn, iterations(curriculum), peak_rates, rate_pieces(recipe), thresholds, strict=True)
    return [Window(*row) for row in rows]


def dial_values(recipe: Recipe) -> list[DialValues]:
    """Return each window's dials as written. A control's rates follow these, though it draws from the target."""
    columns = {dial.name: _values_of(dial, recipe.curriculum) for dial in dials_of(recipe.task)}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def lambdas(recipe: Recipe) -> list[float]:
    """Return each window's lambda as written, for a task whose dial is λ."""
    return [values[LAMBDA] for values in dial_values(recipe)]


def _values_of(dial: Dial, curriculum: Curriculum) -> list[float]:
    """Return one dial's value in each window."""
    if curriculum.windows is None:
        listed = curriculum.lambdas if dial.name == LAMBDA else (curriculum.dials or {}).get(dial.name)
        return [dial.typed(value) for value in listed or [dial.target] * curriculum.count]

    start = _setting_for(dial, curriculum.start, default=dial.easy)
    curve = _setting_for(dial, curriculum.curve, default=1.0)
    end = curriculum.end or dial.target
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
    share = Fraction(str(replay))
    replays_before = math.floor(step * share)
    if position == 1 or math.floor((step + 1) * share) == replays_before:
        return position
    return replays_before % (position - 1) + 1


def iterations(curriculum: Curriculum) -> list[int]:
    """Return each window's number of iterations. For a task with named dials, these are steps."""
    if curriculum.total_flops is not None:
        raise BadInput(
            "curriculum.total_flops: the steps that it pays for are known only once your model has been run. "
            "Give the steps, or use the recipe that `best` or `train` writes"
        )
    listed = curriculum.steps or curriculum.iterations
    if isinstance(listed, list):
        return list(listed)
    if listed is not None:
        return [listed] * curriculum.count

    total = curriculum.total_steps or curriculum.total_iterations or PAPER_ITERATIONS * curriculum.count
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
    planned_iterations = recipe.curriculum.planned or iterations(recipe.curriculum)
    return rate_pieces_over(recipe, [count * steps_per_iteration(recipe) for count in planned_iterations])


def rate_pieces_over(recipe: Recipe, window_steps: Sequence[int]) -> list[RatePiece]:
    """Return the pieces of a recipe's learning-rate curve, laid out for windows of these numbers of steps."""
    training = recipe.training
    iteration_steps = steps_per_iteration(recipe)

    pieces: list[RatePiece] = []
    for index, steps in enumerate(window_steps):
        if index > 0 and training.lr_schedule != "restart":
            warmup = 0
        elif training.warmup is None and recipe.task.dials:
            warmup = steps // 10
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
    """Return ceil(sequences / batch_size), computed in integers. A task with named dials counts in steps."""
    if recipe.task.dials:
        return 1
    return -(-recipe.training.sequences // recipe.training.batch_size)


def total_steps(recipe: Recipe) -> int:
    return sum(iterations(recipe.curriculum)) * steps_per_iteration(recipe)


def with_windows(
    recipe: Recipe,
    dials: Sequence[DialValues],
    counts: Sequence[int],
    lrs: Sequence[float] | None = None,
    planned: Sequence[int] | None = None,
) -> Recipe:
    """Return the recipe with a new schedule, written as lists in its task's spelling. `counts` are iterations.

    The curriculum's keys that do not lay out the schedule, such as `control` and `replay`, are kept.
    """
    data = recipe.curriculum.model_dump(exclude=recipe.curriculum.schedule_keys())
    columns = {name: [values[name] for values in dials] for name in dials[0]}
    if recipe.task.dials:
        data |= {"dials": columns, "steps": list(counts)}
    else:
        data |= {"lambdas": columns[LAMBDA], "iterations": list(counts)}
    data |= {"lrs": lrs, "planned": planned}
    return recipe.model_copy(update={"curriculum": recipe.curriculum.model_validate(data)})


def with_explicit_lists(recipe: Recipe, scale: float = 1) -> Recipe:
    """Return the same training with its schedule written as lists, and its iterations multiplied by `scale`."""
    curriculum = recipe.curriculum
    counts = iterations(curriculum)
    if scale != 1:
        scaled_total = max(round(sum(counts) * scale), len(counts))
        counts = apportion(scaled_total, counts)
    planned = None
    if curriculum.planned:
        pairs = zip(curriculum.planned, counts, strict=True)
        planned = [max(round(old * scale), count) for old, count in pairs]
    return with_windows(recipe, dial_values(recipe), counts, curriculum.lrs, planned)


def as_run(recipe: Recipe, counts: Sequence[int]) -> Recipe:
    """Return the explicit recipe that replays a training whose windows took `counts` iterations."""
    curriculum = recipe.curriculum
    planned = curriculum.planned
    if not planned and list(counts) != iterations(curriculum):
        # Windows ended early, but their rates followed the curve of the full budgets.
        planned = iterations(curriculum)
    listed = with_windows(recipe, dial_values(recipe), counts, curriculum.lrs, planned)
    return listed.model_copy(update={"curriculum": listed.curriculum.model_copy(update={"advance_at": None})})


def with_scaled_rates(recipe: Recipe, factor: float) -> Recipe:
    """Return the recipe with every window's peak rate multiplied by `factor`."""
    if recipe.curriculum.lrs:
        scaled = [lr * factor for lr in recipe.curriculum.lrs]
        curriculum = recipe.curriculum.model_copy(update={"lrs": scaled})
        return recipe.model_copy(update={"curriculum": curriculum})
    training = recipe.training.model_copy(update={"lr": recipe.training.lr * factor})
    return recipe.model_copy(update={"training": training})
