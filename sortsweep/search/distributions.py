"""Ranges and points in Optuna's terms."""

import json
from collections.abc import Mapping
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from sortsweep.config.ranges import Choice, Range
from sortsweep.config.space import Params


def _labels(choice: Choice) -> list[Any]:
    """Optuna stores only scalars, and takes True for 1; other choices go as JSON."""
    kinds = {type(value) for value in choice.values}
    if len(kinds) == 1 and kinds <= {str, int, float, bool}:
        return list(choice.values)
    return [json.dumps(value, sort_keys=True) for value in choice.values]


def distributions(ranges: Mapping[str, Range]) -> dict[str, BaseDistribution]:
    found: dict[str, BaseDistribution] = {}
    for key, range_ in ranges.items():
        if isinstance(range_, Choice):
            found[key] = CategoricalDistribution(_labels(range_))
        elif isinstance(range_.low, int):
            found[key] = IntDistribution(*range_.extremes, log=range_.log, step=int(range_.step or 1))  # type: ignore[misc]
        else:
            found[key] = FloatDistribution(*range_.extremes, log=range_.log, step=range_.step)  # type: ignore[misc]
    return found


def encode(ranges: Mapping[str, Range], params: Params) -> dict[str, Any]:
    return {
        key: _labels(range_)[range_.values.index(value)] if isinstance(range_ := ranges[key], Choice) else value
        for key, value in params.items()
    }


def decode(ranges: Mapping[str, Range], sampled: Mapping[str, Any]) -> Params:
    return {
        key: range_.at(_labels(range_).index(sampled[key])) if isinstance(range_, Choice) else range_.snap(sampled[key])
        for key, range_ in ranges.items()
    }
