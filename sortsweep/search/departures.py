"""Where a branch leaves the search space.

A branch keeps to the space's budget and its numbers of windows. Its later dials, lengths and learning rates are its
own, so they may lie outside the ranges that the space has for them.
"""

from collections.abc import Sequence
from typing import Any

from sortsweep.config import dotted_keys, schedule
from sortsweep.config.dials import LAMBDA
from sortsweep.config.ranges import Interval, Range
from sortsweep.config.schema import Curriculum, Recipe
from sortsweep.config.space import Space
from sortsweep.search.trial import Trial

_SCHEDULE_KEYS = {"training.lr", "training.lr_coupling", *(f"curriculum.{key}" for key in Curriculum.schedule_keys())}
_KEPT_KEYS = ("curriculum.start", "curriculum.end", "curriculum.total_", "training.lr_coupling")
"""A branch has its parent's first and last dials and its coupling, and a total within the space's budget."""


def is_replaced_in_branches(key: str) -> bool:
    """Whether a branch's lists replace a searched key. The key may be a list's item, as `curriculum.lambdas.1` is."""
    return ".".join(key.split(".")[:2]) in _SCHEDULE_KEYS


def ranges_left(space: Space, trial: Trial) -> list[str]:
    """The searched keys to whose ranges a trial does not keep. Only a branch can have any."""
    if trial.proposal.branch is None:
        return []
    left = []
    for key, range_ in space.ranges.items():
        if is_replaced_in_branches(key) and not key.startswith(_KEPT_KEYS):
            values = _values_of(key, trial.recipe)
            if not values or not all(_is_within(value, range_) for value in values):
                left.append(key)
    return left


def describe_departure(space: Space, trial: Trial) -> list[str]:
    """Sentences on where a branch leaves its parent and the search space. There are none for any other trial."""
    branch = trial.proposal.branch
    if branch is None:
        return []
    sentence = (
        f"Trial {trial.number} branches from trial {branch['trial']}, "
        f"and has its own dials, lengths and learning rates after window {branch['windows']}."
    )
    keys = ranges_left(space, trial)
    if not keys:
        return [sentence]
    return [sentence, f"Trial {trial.number} does not keep to the search space in {', '.join(keys)}."]


def _values_of(key: str, branch: Recipe) -> Sequence[Any]:
    """The values of a searched key that a branch's windows amount to.

    There are none for a key whose formula a branch does not follow, such as `curriculum.curve`.
    """
    counts = schedule.iterations(branch.curriculum)
    if key == "curriculum.windows":
        return [len(counts)]
    if key == "curriculum.last_share":
        return [counts[-1] / sum(counts)]
    if key == "training.lr":
        windows = zip(schedule.resolve(branch), schedule.dial_values(branch), strict=True)
        coupling = branch.training.lr_coupling
        # Rounding undoes the error of dividing by the coupling's factor.
        return [float(f"{window.lr / dials.get(LAMBDA, 1.0) ** coupling:.12g}") for window, dials in windows]
    try:
        value = dotted_keys.get(branch.model_dump(), key)
    except KeyError:
        return []
    return [] if value is None else [value]


def _is_within(value: Any, range_: Range) -> bool:
    """Whether a range has the value. A number may lie between an interval's steps, and one may stand for a list."""
    if isinstance(range_, Interval):
        numbers = value if isinstance(value, list) else [value]
        return all(range_.low <= number <= range_.high for number in numbers)
    return value in range_
