"""Dials: the named numbers that set how hard a task's examples are.

A task that has `task.dials` names its own. Every other task has one dial, the paper's λ, which falls from
`task.sigma_max` to `task.sigma_min`. The rest of sortsweep sees both kinds through `dials_of`.
"""

import math
from dataclasses import dataclass

from sortsweep.config.schema import Task
from sortsweep.results import Dialled

LAMBDA = "lambda"
"""The name of the paper's dial. A user's dial cannot have it, because it is a keyword of Python."""
SHARE = "share"
"""The name of a dataset's dial: the part of the training set that is open."""

DialValues = dict[str, float]
"""A value for each dial of a task, by name. The value of a whole-number dial is an int."""


@dataclass(frozen=True)
class Dial:
    name: str
    easy: float
    """The value of the easiest examples. It may be above or below the target."""
    target: float
    """The value at which trials are scored."""
    log: bool = False
    """Whether even steps of the dial are equal ratios, and not equal differences."""
    whole: bool = False
    """Whether the dial takes whole numbers only."""

    @property
    def label(self) -> str:
        """The name as tables, plots and messages show it."""
        return dial_label(self.name)

    def between(self, start: float, end: float, progress: float) -> float:
        """Return the value that lies `progress` of the way from `start` to `end`, on this dial's scale."""
        if self.log:
            value = start * (end / start) ** progress
        else:
            value = start + (end - start) * progress
        # Rounded, so that a generated 0.01 is the written 0.01 and both share their windows.
        return self.typed(float(f"{value:.12g}"))

    def typed(self, value: float) -> float:
        """Return `value` as the int or float that the task is given."""
        return math.floor(value + 0.5) if self.whole else float(value)

    def is_harder(self, value: float, other: float) -> bool:
        return value > other if self.target > self.easy else value < other

    def points(self, count: int) -> list[float]:
        """Return up to `count` distinct values, evenly spread from the easy end to the target."""
        values = [self.between(self.easy, self.target, index / (count - 1)) for index in range(count - 1)]
        return list(dict.fromkeys([*values, self.target]))


def dials_of(task: Task) -> list[Dial]:
    """Return a task's dials, in the order in which the file names them."""
    if not task.dials:
        return [Dial(LAMBDA, easy=task.sigma_max, target=task.sigma_min, log=True)]
    dials = []
    for name, ends in task.dials.items():
        whole = isinstance(ends.easy, int) and isinstance(ends.target, int) and name != SHARE
        number = int if whole else float
        dials.append(Dial(name, easy=number(ends.easy), target=number(ends.target), log=ends.log, whole=whole))
    return dials


def target_values(task: Task) -> DialValues:
    return {dial.name: dial.target for dial in dials_of(task)}


def has_datasets(task: Task) -> bool:
    """Return whether the task has datasets, and so no `draw`. Its dial's name says so."""
    return SHARE in task.dials


def dial_fields(values: DialValues) -> Dialled:
    """Return the JSON fields that give a window's dials. The paper's λ also has a field of its own."""
    if LAMBDA in values:
        return {"lambda": values[LAMBDA], "dials": dict(values)}
    return {"dials": dict(values)}


def dial_label(name: str) -> str:
    return "λ" if name == LAMBDA else name


def format_dial_value(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.3g}"


def format_dials(values: DialValues) -> str:
    """Return a text such as `λ = 0.01`, or `digits = 3, noise = 0.2`."""
    return ", ".join(f"{dial_label(name)} = {format_dial_value(value)}" for name, value in values.items())
