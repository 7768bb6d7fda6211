"""Positions within a range, from 0 at its lowest value to 1 at its highest, on the range's own scale."""

import math
from typing import Any

from sortsweep.config.ranges import Choice, Range


def is_ordered(range_: Range) -> bool:
    """Whether a range holds numbers only."""
    return all(isinstance(value, int | float) and not isinstance(value, bool) for value in range_.extremes)


def value_at(range_: Range, position: float) -> Any:
    """The value of the range that is nearest to a position. A choice that has no order gives its first value."""
    position = min(max(position, 0), 1)
    if not is_ordered(range_):
        return range_.at(0)
    if isinstance(range_, Choice):
        return sorted(range_.values)[round(position * (range_.size - 1))]
    low, high = range_.extremes
    value = low * (high / low) ** position if range_.log else low + (high - low) * position
    if range_.size is None:
        value = float(f"{value:.3g}")  # This keeps the recipe easy to read.
    return nearest_value(range_, value)


def position_of(range_: Range, value: float) -> float:
    """The position of a value of an ordered range."""
    if range_.size == 1:
        return 0.5
    if isinstance(range_, Choice):
        return sorted(range_.values).index(value) / (range_.size - 1)
    low, high = range_.extremes
    return math.log(value / low) / math.log(high / low) if range_.log else (value - low) / (high - low)


def nearest_value(range_: Range, value: Any) -> Any:
    """The value of the range that is nearest to `value`. A choice that has no order, and lacks it, gives its first."""
    if not is_ordered(range_):
        return value if value in range_ else range_.at(0)
    if isinstance(range_, Choice):
        return min(range_.values, key=lambda option: abs(option - value))
    low, high = range_.extremes
    return type(low)(range_.snap(min(max(value, low), high)))
