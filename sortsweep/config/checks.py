"""Rules that span several keys of one recipe, or of a sweep's settings."""

from collections.abc import Iterator

from sortsweep.config import dial_checks, schedule
from sortsweep.config.markers import LaysOutSchedule, marked_fields
from sortsweep.config.objective import COSTS
from sortsweep.config.problems import Problem
from sortsweep.config.schema import Curriculum, Recipe, Sweep

_COST_KEYS = ("task", "model", "training")


def conflicts(recipe: Recipe) -> list[Problem]:
    """Return why a recipe cannot be trained, although each of its keys is valid."""
    return [
        *recipe.preset.conflicts(),
        *_mixed_spellings(recipe.curriculum),
        *values_out_of_bounds(recipe),
        *dial_checks.unequal_lists(recipe.curriculum),
        *_wrong_list_lengths(recipe.curriculum),
        *_length_conflicts(recipe.curriculum),
    ]


def _mixed_spellings(curriculum: Curriculum) -> Iterator[Problem]:
    for listing_keys, generating_keys in curriculum.spellings().values():
        generators = [name for name in generating_keys if getattr(curriculum, name) is not None]
        for name in listing_keys:
            if generators and getattr(curriculum, name) is not None:
                yield Problem(f"curriculum.{name}", f"cannot stand beside {'/'.join(generators)}. Keep one spelling")


def values_out_of_bounds(recipe: Recipe) -> Iterator[Problem]:
    """Yield the curriculum's values that lie outside the bounds which another key sets for them."""
    yield from recipe.preset.value_conflicts()

    advance_at = recipe.curriculum.advance_at
    if advance_at is not None and advance_at > 1 and recipe.curriculum.advance_on == "accuracy":
        fix = "For a metric that can be larger, name it, as in `advance_on: min:loss`"
        cause = f"must be at most 1, but is {advance_at:g}. {fix}"
        yield Problem("curriculum.advance_at", cause, involves=("curriculum.advance_on",))
    if recipe.curriculum.advance_on in ("precision_limit", *COSTS):
        cause = f"needs a score of a window's own examples, which {recipe.curriculum.advance_on} is not"
        yield Problem("curriculum.advance_on", f"{cause}. Name another metric")


def _wrong_list_lengths(curriculum: Curriculum) -> Iterator[Problem]:
    """Check that each list of the schedule has one value for each window."""
    for name in marked_fields(type(curriculum), LaysOutSchedule):
        values = getattr(curriculum, name)
        if isinstance(values, list) and len(values) != curriculum.count:
            cause = f"has {len(values)} values for {curriculum.count} windows. Give one for each window"
            if name == curriculum.lengths_key:
                cause += f", or search with {{values: {values[:9]}}}"
            yield Problem(f"curriculum.{name}", cause, involves=_window_count_keys(curriculum))


def _length_conflicts(curriculum: Curriculum) -> Iterator[Problem]:
    unit = curriculum.lengths_key
    total = curriculum.total
    if curriculum.total_flops is not None:
        yield from _flops_conflicts(curriculum, curriculum.total_flops)
    elif total is not None and total < curriculum.count:
        cause = f"{total} is too few for {curriculum.count} windows. Each needs at least 1"
        yield Problem(f"curriculum.total_{unit}", cause, involves=_window_count_keys(curriculum))
    elif curriculum.planned:
        pairs = zip(curriculum.planned, schedule.lengths(curriculum), strict=False)
        if any(planned < actual for planned, actual in pairs):
            cause = f"is below a window's {unit}. Raise it, or set it to null"
            yield Problem("curriculum.planned", cause, involves=(f"curriculum.{unit}",))


def _flops_conflicts(curriculum: Curriculum, flops: float) -> Iterator[Problem]:
    if curriculum.total == 0:  # Only `budget.fitted` writes this total.
        unit = curriculum.lengths_key.removesuffix("s")
        cause = f"{flops:g} FLOPs do not pay for one {unit} in each of {curriculum.count} windows. Raise it"
        yield Problem("curriculum.total_flops", cause, involves=(*_window_count_keys(curriculum), *_COST_KEYS))
    elif curriculum.total is not None:
        yield Problem("curriculum.total_flops", f"cannot stand beside {curriculum.total_key}. Keep one")


def _window_count_keys(curriculum: Curriculum) -> tuple[str, ...]:
    listing_keys, _ = curriculum.spellings()["difficulty"]
    return tuple(f"curriculum.{name}" for name in ["windows", *listing_keys])


def sweep_conflicts(sweep: Sweep, recipe: Recipe) -> Iterator[Problem]:
    """Yield why a sweep cannot run, although each of its keys is valid."""
    objectives = sweep.objectives
    if len(set(objectives)) < len(objectives):
        yield Problem("sweep.objective", "names one objective twice. Keep one")
    if set(objectives) <= set(COSTS):
        score = recipe.sweep_defaults["objective"]
        yield Problem("sweep.objective", f"is a cost alone. Write [{score}, {objectives[0]}]")
    yield from recipe.preset.objective_conflicts(objectives)
    gpus = sweep.resources.gpus
    if gpus != "auto" and gpus > 1 and not (recipe.preset.is_own_loop and gpus.is_integer()):
        cause = f"must be at most 1, but is {gpus:g}. Only your own loop can use several GPUs, and only whole ones"
        yield Problem("sweep.resources.gpus", cause)
    if len(objectives) > 1 and sweep.pruning != "none":
        yield Problem("sweep.pruning", "cannot judge several objectives. Set it to none, or keep one objective")
