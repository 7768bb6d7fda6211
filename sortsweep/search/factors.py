"""The factors by which the report compares trials: the searched keys, and features of each trial's schedule.

A branch lists its windows, so it has no value for keys such as `curriculum.curve` or `training.lr`. Every trial has a
resolved schedule, though. In a sweep with branches, features of that schedule take the place of those keys.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sortsweep.config import schedule
from sortsweep.config.dials import dials_of
from sortsweep.config.ranges import Interval, Range
from sortsweep.config.space import Space
from sortsweep.search.analysis import final_losses, has_effect, importance
from sortsweep.search.trial import Trial
from sortsweep.utils.formatting import params_beside_schedule


@dataclass(frozen=True)
class Factor:
    """Something in which trials differ, and which may explain their scores."""

    name: str
    """A searched key, or `schedule.NAME` for a feature."""
    label: str
    """The name as a plot's axis has it."""
    range: Range
    values: Mapping[Trial, Any]
    """The value of each trial for which the factor has an effect."""


@dataclass(frozen=True)
class _Feature:
    name: str
    label: str
    log: bool = False


def factors_of(space: Space, trials: Sequence[Trial]) -> list[Factor]:
    """The searched keys that every one of `trials` has, and the features of the schedules if there are branches."""
    branches = [trial for trial in trials if trial.proposal.branch]
    branch_params = [params_beside_schedule(trial.proposal.params, trial.proposal.branch) for trial in branches]
    factors = []
    for key, range_ in space.ranges.items():
        values = {trial: trial.proposal.params[key] for trial in trials if has_effect(space, trial, key)}
        if values and all(key in params for params in branch_params):
            factors.append(Factor(key, key, range_, values))
    if branches:
        factors += _schedule_factors(trials)
    return factors


def importances(space: Space, trials: Sequence[Trial]) -> dict[str, float]:
    """The importance of each factor that has one, by the factor's name."""
    losses = final_losses(space, trials)
    shares = {factor.name: importance(factor.values, losses) for factor in factors_of(space, list(losses))}
    return {name: share for name, share in shares.items() if share is not None}


def _schedule_factors(trials: Sequence[Trial]) -> list[Factor]:
    """A factor for each feature in which the schedules differ."""
    values_by_feature = defaultdict[_Feature, dict[Trial, float]](dict)
    for trial in trials:
        for feature, value in _features(trial).items():
            values_by_feature[feature][trial] = value
    factors = []
    for feature, values in values_by_feature.items():
        span = Interval(min(values.values()), max(values.values()), step=None, log=feature.log)
        if span.low < span.high:
            factors.append(Factor(f"schedule.{feature.name}", feature.label, span, values))
    return factors


def _features(trial: Trial) -> dict[_Feature, float]:
    """The features of a trial's schedule: as it ran if the trial is complete, and otherwise as it was planned."""
    recipe = trial.recipe_as_run
    windows = schedule.resolve(recipe)
    lengths = [window.iterations for window in windows]
    features: dict[_Feature, float] = {
        _Feature("windows", "number of windows"): len(windows),
        _Feature("steps", "total steps"): schedule.total_steps(recipe),
        _Feature("last_share", "last window's share"): lengths[-1] / sum(lengths),
        _Feature("first_lr", "first peak lr", log=True): windows[0].lr,
        _Feature("last_lr", "last peak lr", log=True): windows[-1].lr,
    }
    # The last window is at the target, and `last_share` already says how long it is.
    early_windows = windows[:-1] or windows
    for dial in dials_of(recipe.task):
        values = [window.dials[dial.name] for window in early_windows]
        mean = _weighted_mean(values, lengths[: len(values)], dial.log)
        features[_Feature(f"first_{dial.name}", f"first {dial.label}", dial.log)] = values[0]
        features[_Feature(f"mean_{dial.name}", f"mean early {dial.label}", dial.log)] = float(f"{mean:.6g}")
    return features


def _weighted_mean(values: Sequence[float], weights: Sequence[int], log: bool) -> float:
    if log:
        return math.exp(statistics.fmean([math.log(value) for value in values], weights))
    return statistics.fmean(values, weights)
