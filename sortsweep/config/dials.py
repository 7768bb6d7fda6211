"""Dials: the named numbers that set how hard a task's examples are."""

import math
from dataclasses import dataclass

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
    values: tuple[float, ...] = ()
    """The only values that the dial takes, in rising order, if it lists them."""

    @property
    def label(self) -> str:
        """The name as tables, plots and messages show it."""
        return dial_label(self.name)

    def between(self, start: float, end: float, progress: float) -> float:
        """Return the value that lies `progress` of the way from `start` to `end`, on this dial's scale."""
        if self.values:
            first, last = (self.values.index(self.nearest(value)) for value in (start, end))
            return self.values[math.floor(first + (last - first) * progress + 0.5)]
        if self.log:
            value = start * (end / start) ** progress
        else:
            value = start + (end - start) * progress
        # Rounded, so that a generated 0.01 is the written 0.01 and both share their windows.
        return self.typed(float(f"{value:.12g}"))

    def typed(self, value: float) -> float:
        """Return `value` as the int or float that the task is given."""
        return math.floor(value + 0.5) if self.whole else float(value)

    def nearest(self, value: float) -> float:
        """Return the nearest value that the dial takes."""
        return min(self.values, key=lambda listed: abs(listed - value), default=self.typed(value))

    def is_harder(self, value: float, other: float) -> bool:
        return value > other if self.target > self.easy else value < other

    def points(self, count: int) -> list[float]:
        """Return up to `count` distinct values, evenly spread from the easy end to the target."""
        values = [self.between(self.easy, self.target, index / (count - 1)) for index in range(count - 1)]
        return list(dict.fromkeys([*values, self.target]))


def dial_label(name: str) -> str:
    return "λ" if name == "lambda" else name


def format_dial_value(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.3g}"


def format_dials(values: DialValues) -> str:
    """Return a text such as `digits = 3, noise = 0.2`."""
    return ", ".join(f"{dial_label(name)} = {format_dial_value(value)}" for name, value in values.items())
