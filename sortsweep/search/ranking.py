"""Ranking trials. Only complete ones can win."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from sortsweep.config.fields import metric_of
from sortsweep.config.schema import COSTS, Sweep
from sortsweep.results import Confirmation
from sortsweep.search.baselines import seed_label
from sortsweep.search.trial import Trial

WORST = 1e30


def direction(objective: str) -> Literal["maximize", "minimize"]:
    return "maximize" if objective == "accuracy" or objective.startswith("max:") else "minimize"


def objective_value(metrics: Mapping[str, Any], objective: str) -> float:
    """What Optuna is told."""
    if objective != "precision_limit":
        # A seed that diverged has none of a task's own metrics.
        return float(metrics.get(metric_of(objective), WORST * (-1 if direction(objective) == "maximize" else 1)))
    # Its logarithm, less far under one step of the map's axis, so that accuracy only breaks ties.
    limit = metrics[objective]
    return float((100 if limit is None else math.log10(limit)) - 1e-6 * metrics["accuracy"])


def reported_values(trial: Trial, objectives: Sequence[str]) -> list[float] | None:
    """A finished trial's values. A divergence is chance at no saving: a failure would teach the sampler nothing."""
    if trial.state == "failed" and not trial.diverged:
        return None
    return [WORST if trial.diverged and name in COSTS else objective_value(trial.metrics, name) for name in objectives]


def objective_loss(metrics: Mapping[str, Any], objective: str) -> float:
    """Lower is better."""
    return objective_value(metrics, objective) * (-1 if direction(objective) == "maximize" else 1)


def _losses(trial: Trial, objectives: Sequence[str]) -> tuple[float, ...]:
    metrics = trial.ranking_metrics
    return tuple(objective_loss(metrics, name) for name in objectives)


def rank_trials(trials: Iterable[Trial], objectives: Sequence[str]) -> list[Trial]:
    """The complete trials, best first: by score before cost, then by accuracy, FLOPs and number."""
    order = [*sorted(objectives, key=lambda name: name in COSTS), "accuracy", "flops"]
    complete = (trial for trial in trials if trial.state == "complete")
    return sorted(complete, key=lambda trial: (trial.tier, _losses(trial, order), trial.number))


def pareto_front(trials: Iterable[Trial], objectives: Sequence[str]) -> list[Trial]:
    """The complete trials that no other beats in one objective without losing in another, best first."""
    kept: list[tuple[Trial, tuple[float, ...]]] = []
    for trial in rank_trials(trials, objectives):  # in this order, a trial can be beaten only by an earlier one
        mine = _losses(trial, objectives)
        if len(objectives) == 1 and kept:
            break
        if not any(all(a <= b for a, b in zip(theirs, mine, strict=True)) for _, theirs in kept):
            kept.append((trial, mine))
    return [trial for trial, _ in kept]


def best_trial(
    trials: Iterable[Trial],
    objectives: Sequence[str],
    max_flops: float | None = None,
    min_accuracy: float | None = None,
) -> Trial | None:
    """The best within `max_flops`; with `min_accuracy`, the cheapest that reaches it."""
    allowed = [
        trial
        for trial in rank_trials(trials, objectives)
        if trial.ranking_metrics["flops"] <= (math.inf if max_flops is None else max_flops)
        and trial.ranking_metrics["accuracy"] >= (min_accuracy or 0)
    ]
    if min_accuracy is not None:
        cost = next((name for name in objectives if name in COSTS), "flops")
        allowed.sort(key=lambda trial: objective_value(trial.ranking_metrics, cost))
    return allowed[0] if allowed else None


# How far a confirmation is believed.


def with_fresh_seeds(
    trials: Sequence[Trial], confirmation: Confirmation, retrained: Sequence[Trial], sweep: Sweep
) -> list[Trial]:
    """The confirmed trials get their fresh seeds. They rank above those that they were chosen over, whose scores
    hold luck that theirs have lost, and below a newer trial that scores better.
    """
    by_name, found = {trial.name: trial for trial in retrained if trial.has_result}, []
    for trial in trials:
        labels = [seed_label(trial.name, seed) for seed in confirmation["seeds"]]
        fresh = [by_name[label] for label in labels if label in by_name and trial.number in confirmation["trials"]]
        found.append(replace(trial, fresh=fresh, tier=1 if fresh else 2))
    if confirmed := [objective_loss(trial.ranking_metrics, sweep.score) for trial in found if trial.fresh]:
        for trial in newer_than_confirmation(found, confirmation, sweep):
            trial.tier = 0 if objective_loss(trial.metrics, sweep.score) < min(confirmed) else 2
    return found


def newer_than_confirmation(trials: Sequence[Trial], confirmation: Confirmation, sweep: Sweep) -> list[Trial]:
    """The complete trials that the confirmation never saw."""
    ranked = rank_trials([replace(trial, fresh=[], tier=0) for trial in trials], sweep.objectives)
    numbers = [trial.number for trial in ranked]
    # Where they are not recorded, a trial that would have been confirmed and was not is newer.
    last = max((place for place, number in enumerate(numbers) if number in confirmation["trials"]), default=0)
    seen = confirmation.get("chosen_among", [*confirmation["trials"], *numbers[last:]])
    return [trial for trial in trials if trial.state == "complete" and trial.number not in seen]
