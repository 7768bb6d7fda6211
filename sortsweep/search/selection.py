"""Ranking trials. Only complete ones can win."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from sortsweep.config.fields import metric_of
from sortsweep.config.schema import COSTS
from sortsweep.search.trial import Trial

WORST = 1e30


def direction(objective: str) -> Literal["maximize", "minimize"]:
    return "maximize" if objective == "accuracy" or objective.startswith("max:") else "minimize"


def value(metrics: Mapping[str, Any], objective: str) -> float:
    """What Optuna is told."""
    if objective != "precision_limit":
        # A seed that diverged has none of a task's own metrics.
        return float(metrics.get(metric_of(objective), WORST * (-1 if direction(objective) == "maximize" else 1)))
    # Its logarithm, less far under one step of the map's axis, so that accuracy only breaks ties.
    limit = metrics[objective]
    return float((100 if limit is None else math.log10(limit)) - 1e-6 * metrics["accuracy"])


def told(trial: Trial, objectives: Sequence[str]) -> list[float] | None:
    """A finished trial's values. A divergence is chance at no saving: a failure would teach the sampler nothing."""
    if trial.state == "failed" and not trial.diverged:
        return None
    return [WORST if trial.diverged and name in COSTS else value(trial.metrics, name) for name in objectives]


def loss(metrics: Mapping[str, Any], objective: str) -> float:
    """Lower is better."""
    return value(metrics, objective) * (-1 if direction(objective) == "maximize" else 1)


def _losses(trial: Trial, objectives: Sequence[str]) -> tuple[float, ...]:
    metrics = trial.believed
    return tuple(loss(metrics, name) for name in objectives)


def ranked(trials: Iterable[Trial], objectives: Sequence[str]) -> list[Trial]:
    """The complete trials, best first: by score before cost, then by accuracy, FLOPs and number."""
    order = [*sorted(objectives, key=lambda name: name in COSTS), "accuracy", "flops"]
    complete = (trial for trial in trials if trial.state == "complete")
    return sorted(complete, key=lambda trial: (trial.tier, _losses(trial, order), trial.number))


def front(trials: Iterable[Trial], objectives: Sequence[str]) -> list[Trial]:
    """The complete trials that no other beats in one objective without losing in another, best first."""
    kept: list[tuple[Trial, tuple[float, ...]]] = []
    for trial in ranked(trials, objectives):  # in this order, a trial can be beaten only by an earlier one
        mine = _losses(trial, objectives)
        if len(objectives) == 1 and kept:
            break
        if not any(all(a <= b for a, b in zip(theirs, mine, strict=True)) for _, theirs in kept):
            kept.append((trial, mine))
    return [trial for trial, _ in kept]


def pick(
    trials: Iterable[Trial],
    objectives: Sequence[str],
    max_flops: float | None = None,
    min_accuracy: float | None = None,
) -> Trial | None:
    """The best within `max_flops`; with `min_accuracy`, the cheapest that reaches it."""
    allowed = [
        trial
        for trial in ranked(trials, objectives)
        if trial.believed["flops"] <= (math.inf if max_flops is None else max_flops)
        and trial.believed["accuracy"] >= (min_accuracy or 0)
    ]
    if min_accuracy is not None:
        cost = next((name for name in objectives if name in COSTS), "flops")
        allowed.sort(key=lambda trial: value(trial.believed, cost))
    return allowed[0] if allowed else None
