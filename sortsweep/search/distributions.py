"""Converting sortsweep's ranges and points to Optuna's distributions and parameters, and back."""

import json
from collections.abc import Mapping
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from sortsweep.config.ranges import Choice, Range
from sortsweep.config.space import Params


def distributions(ranges: Mapping[str, Range]) -> dict[str, BaseDistribution]:
    return {key: _distribution(range_) for key, range_ in ranges.items()}


def encode(ranges: Mapping[str, Range], params: Params) -> dict[str, Any]:
    """A point, or a part of one, as Optuna's parameters."""
    encoded = {}
    for key, value in params.items():
        range_ = ranges[key]
        if isinstance(range_, Choice):
            encoded[key] = _categories(range_)[range_.values.index(value)]
        else:
            encoded[key] = value
    return encoded


def decode(ranges: Mapping[str, Range], sampled: Mapping[str, Any]) -> Params:
    """The point that Optuna's parameters stand for."""
    params = {}
    for key, range_ in ranges.items():
        if isinstance(range_, Choice):
            params[key] = range_.at(_categories(range_).index(sampled[key]))
        else:
            params[key] = range_.snap(sampled[key])
    return params


def _distribution(range_: Range) -> BaseDistribution:
    if isinstance(range_, Choice):
        return CategoricalDistribution(_categories(range_))
    low, high = range_.extremes
    if isinstance(range_.low, int):
        return IntDistribution(low, high, log=range_.log, step=int(range_.step or 1))
    return FloatDistribution(low, high, log=range_.log, step=range_.step)


def _categories(choice: Choice) -> list[Any]:
    """Optuna stores only scalars, and confuses True with 1, so lists and mixed types are given to it as JSON."""
    types = {type(value) for value in choice.values}
    if len(types) == 1 and types <= {str, int, float, bool}:
        return list(choice.values)
    return [json.dumps(value, sort_keys=True) for value in choice.values]
