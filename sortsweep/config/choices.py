"""Ranges within a choice, as in `net: {values: [{kind: mlp, hidden: {min: 4, max: 16}}, {kind: conv}]}`.

The inner range is a searched key of its own, named by its place in the file: `model.args.net.values.0.hidden`. Every
point has a value for it, since Optuna takes flat points, but that value applies only where its option is taken. The
choice's options stay as they are written, with their ranges in them.
"""

import copy
import math
from collections.abc import Mapping
from typing import Any

from sortsweep.config import dotted_keys
from sortsweep.config.ranges import Choice, Range
from sortsweep.config.schema import Recipe
from sortsweep.results import Tree

Ranges = Mapping[str, Range]


def option_key(choice_key: str, index: int) -> str:
    """Return the dotted key at which a file has one option of a choice."""
    return f"{choice_key}.values.{index}"


def outermost(ranges: Ranges, within: str | None = None) -> list[str]:
    """Return the searched keys that lie within no other. If `within` is given, look only at and beneath that key."""
    keys = [key for key in ranges if within is None or dotted_keys.is_within(key, within)]
    return [key for key in keys if not _lies_beneath_any(key, keys)]


def _lies_beneath_any(key: str, others: list[str]) -> bool:
    return ".values." in key and any(key.startswith(f"{other}.") for other in others)


def _options_with_ranges(ranges: Ranges, key: str) -> list[list[str]]:
    """Return the outermost searched keys in each option of the range at `key`, or nothing if no option has any."""
    range_ = ranges[key]
    if not isinstance(range_, Choice) or not any(other.startswith(f"{key}.") for other in ranges):
        return []
    return [outermost(ranges, within=option_key(key, index)) for index in range(range_.size)]


def count_points(ranges: Ranges, keys: list[str]) -> int:
    """Return the number of combinations of `keys`, or 0 if a range is continuous.

    A range within an option multiplies that option alone.
    """
    return math.prod(_count_values(ranges, key) for key in keys)


def _count_values(ranges: Ranges, key: str) -> int:
    counts = [count_points(ranges, inner_keys) for inner_keys in _options_with_ranges(ranges, key)]
    if not counts:
        return ranges[key].size or 0
    return sum(counts) if all(counts) else 0


def point_at(ranges: Ranges, keys: list[str], index: int) -> Tree:
    """Return the combination of `keys` with this index, and the values of the ranges in the options that it takes."""
    params: Tree = {}
    for key in keys:
        index, position = divmod(index, _count_values(ranges, key) or 1)
        for option, inner_keys in enumerate(_options_with_ranges(ranges, key)):
            count = count_points(ranges, inner_keys)
            if position < count:
                params |= point_at(ranges, inner_keys, position)
                position = option
                break
            position -= count
        params[key] = ranges[key].at(position)
    return params


def filled_in(ranges: Ranges, key: str, params: Mapping[str, Any]) -> Any:
    """Return the value of a searched key at a point, with the point's values in place of the ranges within it.

    A range for which the point has no value takes its first.
    """
    range_ = ranges[key]
    value = params[key] if key in params else range_.extremes[0]
    options = _options_with_ranges(ranges, key)
    if not options or value not in range_:
        return copy.deepcopy(value)

    index = range_.extremes.index(value)
    holder = {"option": copy.deepcopy(value)}
    for inner_key in options[index]:
        place = inner_key.replace(option_key(key, index), "option", 1)
        dotted_keys.put(holder, place, filled_in(ranges, inner_key, params))
    return holder["option"]


def params_for(ranges: Ranges, key: str, value: Any) -> Tree | None:
    """Return the params that give a searched key this value, or None if none do. This undoes `filled_in`.

    Where `value` leaves out what a range within the choice stands for, so do the params.
    """
    range_ = ranges[key]
    if value in range_:
        return {key: value}
    for index, inner_keys in enumerate(_options_with_ranges(ranges, key)):
        params = _params_for_option(ranges, key, index, inner_keys, value)
        if params is not None:
            return params
    return None


def _params_for_option(ranges: Ranges, key: str, index: int, inner_keys: list[str], value: Any) -> Tree | None:
    option = ranges[key].at(index)
    params = {key: option}
    # Each range of the option is written back into a copy of the value. If the value fits, the two are then equal.
    holder = {"option": copy.deepcopy(value)}
    for inner_key in inner_keys:
        place = inner_key.replace(option_key(key, index), "option", 1)
        written_range = dotted_keys.get({"option": option}, place)
        if dotted_keys.has(holder, place) and dotted_keys.get(holder, place) != written_range:
            inner_params = params_for(ranges, inner_key, dotted_keys.get(holder, place))
            if inner_params is None:
                return None
            params |= inner_params
        try:
            dotted_keys.put(holder, place, written_range)
        except KeyError:
            return None
    return params if holder["option"] == option else None


def options_needed(ranges: Ranges, key: str) -> Tree:
    """Return the options that must be taken for a searched key to apply, by the keys of their choices."""
    needed = {}
    for choice_key, choice in ranges.items():
        prefix = f"{choice_key}.values."
        if key.startswith(prefix):
            index = int(key.removeprefix(prefix).partition(".")[0])
            needed[choice_key] = choice.at(index)
    return needed


def shown_params(params: Mapping[str, Any], recipe: Recipe) -> Tree:
    """Return a trial's params as people should see them, given the trial's recipe.

    A choice shows the value that the recipe has, and the keys of the ranges within it are left out.
    """
    shown = {}
    for key, value in params.items():
        if _lies_beneath_any(key, list(params)):
            continue
        has_ranges_within = any(other.startswith(f"{key}.values.") for other in params)
        shown[key] = dotted_keys.get(recipe.model_dump(), key) if has_ranges_within else value
    return shown
