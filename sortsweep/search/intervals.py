"""Means over seeds, with Student's 95% intervals."""

import math
import statistics
from collections.abc import Sequence

from scipy.special import stdtrit

from sortsweep.results import Difference, Mean


def mean_with_interval(values: Sequence[float], low: float = -math.inf, high: float = math.inf) -> Mean:
    """A single value has no interval. One is cut where the values themselves must end."""
    mean, count = statistics.fmean(values), len(values)
    if count < 2:
        return {"mean": mean, "interval": None}
    half = float(stdtrit(count - 1, 0.975)) * statistics.stdev(values) / math.sqrt(count)
    return {"mean": mean, "interval": [max(mean - half, low), min(mean + half, high)]}


def paired_difference(ours: Sequence[float], theirs: Sequence[float], most: float = 1) -> Difference:
    """Seed by seed, since equal seeds share their data and, where the models are alike, their first weights."""
    found = mean_with_interval([a - b for a, b in zip(ours, theirs, strict=True)], -most, most)
    return {**found, "within_noise": found["interval"] is None or found["interval"][0] <= 0 <= found["interval"][1]}


def verdict(subject: str, difference: Difference) -> str:
    if difference["interval"] is None:
        return f"{subject}: {difference['mean']:+.4f}, which one seed cannot tell from noise."
    low, high = difference["interval"]
    judgement = "within noise" if difference["within_noise"] else "beyond noise"
    return f"{subject}: {difference['mean']:+.4f} ({low:+.4f} to {high:+.4f}), {judgement}."
