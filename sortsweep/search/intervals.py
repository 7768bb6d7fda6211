"""Means and differences over seeds, with Student's confidence intervals."""

import math
import statistics
from collections.abc import Sequence

from scipy.special import stdtrit

from sortsweep.results import Difference, Mean
from sortsweep.utils.formatting import format_score

FEWEST_SEEDS = 3
"""Fewer seeds than this get no interval, since theirs would be too wide to say anything."""


def mean_with_interval(values: Sequence[float], low: float = -math.inf, high: float = math.inf) -> Mean:
    """The 95% interval is cut to the values' possible range, `low` to `high`."""
    mean = statistics.fmean(values)
    if len(values) < FEWEST_SEEDS:
        return {"mean": mean, "interval": None}
    return {"mean": mean, "interval": _students_interval(mean, statistics.stdev(values), len(values), (low, high))}


def paired_difference(scores: Sequence[float], other_scores: Sequence[float], largest: float = 1) -> Difference:
    """`scores` minus `other_scores`, seed by seed. `largest` is the greatest difference that the metric allows.

    Pairing removes noise, since equal seeds give the same data and, for equal models, the same initial weights.
    """
    differences = [score - other for score, other in zip(scores, other_scores, strict=True)]
    mean = statistics.fmean(differences)
    if len(differences) < FEWEST_SEEDS:
        return {"mean": mean, "interval": None, "within_noise": True}

    deviation = statistics.stdev(differences)
    if mean != 0 and math.isclose(min(differences), max(differences)):
        # An accuracy on a small test set has few values, so a few differences can be equal by chance. Their interval
        # would have no width. The spread of the scores themselves is used instead, as if they were not paired.
        deviation = math.hypot(statistics.stdev(scores), statistics.stdev(other_scores))
    low, high = _students_interval(mean, deviation, len(differences), limits=(-largest, largest))
    return {"mean": mean, "interval": [low, high], "within_noise": low <= 0 <= high}


def verdict(subject: str, difference: Difference) -> str:
    """A sentence that gives a difference, and says whether it is more than noise."""
    if difference["interval"] is None:
        return f"{subject}: {_signed(difference['mean'])}, which so few seeds cannot tell from noise."
    low, high = difference["interval"]
    judgement = "within noise" if difference["within_noise"] else "beyond noise"
    return f"{subject}: {_signed(difference['mean'])} ({_signed(low)} to {_signed(high)}), {judgement}."


def _students_interval(mean: float, deviation: float, count: int, limits: tuple[float, float]) -> list[float]:
    """The interval around the mean of `count` values with this standard deviation, cut to `limits`."""
    half_width = float(stdtrit(count - 1, 0.975)) * deviation / math.sqrt(count)
    low, high = limits
    return [max(mean - half_width, low), min(mean + half_width, high)]


def _signed(value: float) -> str:
    return f"{'-' if value < 0 else '+'}{format_score(abs(value))}"
