"""Scoring trials by the sweep's objectives, and putting them in order. Only a complete trial can win.

`rank_trials` is the one place that orders trials. Whatever shows an order or chooses a best trial asks it.
"""

import heapq
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cmp_to_key

from sortsweep import upgrade
from sortsweep.config.objective import COSTS, WORST, Objective
from sortsweep.config.schema import Sweep
from sortsweep.results import Confirmation, Metrics
from sortsweep.search.trial import Job, Trial, mean_metrics

PASSED_OVER = sys.maxsize
"""The `confirmed_place` of a trial that `confirm` saw and did not retrain."""


def reported_values(finished: Job | Trial, objectives: Sequence[str]) -> list[float] | None:
    """The values that Optuna is told, or None for a failure.

    A divergence is reported as the worst score at the highest cost, so that the sampler learns to avoid it.
    """
    if finished.state == "failed" and not finished.diverged:
        return None
    return [
        WORST if finished.diverged and objective in COSTS else Objective(objective).value(finished.metrics)
        for objective in objectives
    ]


def rank_trials(trials: Iterable[Trial], objectives: Sequence[str]) -> list[Trial]:
    """The complete trials, best first. Two trials are compared only on the seeds that both have.

    Scores count before costs. Ties are broken by the accuracy if the task has one, then by FLOPs, then by trial number.
    A trial that has no mean score, because one of its seeds diverged, ranks last.

    The search's seeds give the order, but `confirm` has the last word among the trials that it saw. Only a newer trial
    can rank above its winner.
    """
    scores_first = sorted(objectives, key=lambda objective: objective in COSTS)
    criteria = [*scores_first, "accuracy", "flops"]
    complete = [trial for trial in trials if trial.state == "complete"]
    ranked = _rank_on_common_seeds(complete, criteria)
    main_objective = Objective.main(objectives)
    ranked.sort(key=lambda trial: main_objective.loss(trial.metrics) >= WORST)

    places = {trial: trial.confirmed_place for trial in ranked if trial.confirmed_place is not None}
    if not places:
        return ranked
    winner = min(places, key=lambda trial: places[trial])
    above = [trial for trial in ranked[: ranked.index(winner)] if trial not in places]
    others = [trial for trial in ranked if trial not in above]
    return above + sorted(others, key=lambda trial: places.get(trial, PASSED_OVER))


def pareto_front(trials: Iterable[Trial], objectives: Sequence[str]) -> list[Trial]:
    """The complete trials that no other trial matches or beats in every objective, in the order of the ranking.

    The front goes by the metrics that are shown for each trial. With one objective, it is the best trial alone.
    """
    ranked = rank_trials(trials, objectives)
    if len(objectives) == 1:
        return ranked[:1]
    losses = {trial: _losses(trial.ranking_metrics, objectives) for trial in ranked}
    # In the order of their losses, a trial can be beaten only by one that comes before it.
    front: set[Trial] = set()
    for trial in sorted(ranked, key=lambda trial: losses[trial]):
        if not any(_at_least_as_good(losses[member], losses[trial]) for member in front):
            front.add(trial)
    return [trial for trial in ranked if trial in front]


def leaders(trials: Iterable[Trial], objectives: Sequence[str]) -> list[Trial]:
    """The best trial, and then the rest of the Pareto front.

    The best trial need not be on the front, where a trial with fewer seeds may show a luckier score.
    """
    ranked = rank_trials(trials, objectives)
    if len(objectives) == 1:
        return ranked[:1]
    return list(dict.fromkeys([*ranked[:1], *pareto_front(ranked, objectives)]))


def best_trial(
    trials: Iterable[Trial],
    objectives: Sequence[str],
    max_flops: float | None = None,
    min_accuracy: float | None = None,
) -> Trial | None:
    """The best trial within `max_flops`. With `min_accuracy`, the cheapest trial that reaches it."""
    allowed = rank_trials(trials, objectives)
    if max_flops is not None:
        allowed = [trial for trial in allowed if trial.first_job.metrics["flops"] <= max_flops]
    if min_accuracy is not None:
        allowed = [trial for trial in allowed if Objective("accuracy").value(trial.ranking_metrics) >= min_accuracy]
        cost = next((objective for objective in objectives if objective in COSTS), "flops")
        allowed.sort(key=lambda trial: Objective(cost).value(trial.ranking_metrics))
    return allowed[0] if allowed else None


def newer_than_confirmation(trials: Sequence[Trial], confirmation: Confirmation, sweep: Sweep) -> list[Trial]:
    """The complete trials that had not finished when `confirm` chose its leaders."""
    unconfirmed = rank_trials([Trial(trial.jobs) for trial in trials], sweep.objectives)
    seen = upgrade.trials_seen(confirmation, [trial.number for trial in unconfirmed])
    return [trial for trial in trials if trial.state == "complete" and trial.number not in seen]


def _rank_on_common_seeds(trials: Sequence[Trial], criteria: Sequence[str]) -> list[Trial]:
    """Sort the trials that have the same seeds by their means, and merge those lists, the one with most seeds first.

    Comparisons on different seeds can form a circle, so no order may agree with all of them. In this order each trial
    is at least as good as the next one, and a trial that beats every other comes first.
    """
    metrics = {trial: trial.metrics_by_seed for trial in trials}
    groups: dict[tuple[int, ...], list[Trial]] = defaultdict(list)
    for trial in trials:
        groups[tuple(metrics[trial])].append(trial)

    def key_on(trial: Trial, seeds: Iterable[int]) -> tuple[float, ...]:
        means = mean_metrics([metrics[trial][seed] for seed in seeds])
        return (*_losses(means, criteria), trial.number)

    def compare(trial: Trial, other: Trial) -> int:
        common_seeds = [seed for seed in metrics[trial] if seed in metrics[other]]
        return -1 if key_on(trial, common_seeds) < key_on(other, common_seeds) else 1

    ranked: list[Trial] = []
    for seeds in sorted(groups, key=lambda seeds: (-len(seeds), seeds)):
        group = sorted(groups[seeds], key=lambda trial: key_on(trial, metrics[trial]))
        ranked = list(heapq.merge(ranked, group, key=cmp_to_key(compare)))
    return ranked


def _losses(metrics: Metrics, objectives: Sequence[str]) -> tuple[float, ...]:
    return tuple(Objective(objective).loss(metrics) for objective in objectives)


def _at_least_as_good(losses: Sequence[float], other_losses: Sequence[float]) -> bool:
    return all(loss <= other for loss, other in zip(losses, other_losses, strict=True))
