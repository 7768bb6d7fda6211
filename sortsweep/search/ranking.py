"""Scoring trials by the sweep's objectives, and putting them in order. Only a complete trial can win."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from sortsweep.config.objective import COSTS, WORST, Objective
from sortsweep.config.schema import Sweep
from sortsweep.results import Confirmation
from sortsweep.search.baselines import seed_label
from sortsweep.search.trial import Job, Trial

_NEWER_AND_BETTER = 0
_CONFIRMED = 1
_UNCONFIRMED = 2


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
    """The complete trials, best first. Scores count before costs.

    Ties are broken by the accuracy if the task has one, then by FLOPs, then by trial number.
    """
    scores_first = sorted(objectives, key=lambda objective: objective in COSTS)
    criteria = [*scores_first, "accuracy", "flops"]
    complete = [trial for trial in trials if trial.state == "complete"]
    return sorted(complete, key=lambda trial: (trial.tier, _losses(trial, criteria), trial.number))


def pareto_front(trials: Iterable[Trial], objectives: Sequence[str]) -> list[Trial]:
    """The complete trials that no other trial matches or beats in every objective, best first."""
    ranked = rank_trials(trials, objectives)
    if len(objectives) == 1:
        return ranked[:1]
    # In ranking order, a trial can be beaten only by one that comes before it.
    front: dict[Trial, tuple[float, ...]] = {}
    for trial in ranked:
        losses = _losses(trial, objectives)
        if not any(_at_least_as_good(member_losses, losses) for member_losses in front.values()):
            front[trial] = losses
    return list(front)


def best_trial(
    trials: Iterable[Trial],
    objectives: Sequence[str],
    max_flops: float | None = None,
    min_accuracy: float | None = None,
) -> Trial | None:
    """The best trial within `max_flops`. With `min_accuracy`, the cheapest trial that reaches it."""
    allowed = rank_trials(trials, objectives)
    if max_flops is not None:
        allowed = [trial for trial in allowed if trial.ranking_metrics["flops"] <= max_flops]
    if min_accuracy is not None:
        allowed = [trial for trial in allowed if Objective("accuracy").value(trial.ranking_metrics) >= min_accuracy]
        cost = next((objective for objective in objectives if objective in COSTS), "flops")
        allowed.sort(key=lambda trial: Objective(cost).value(trial.ranking_metrics))
    return allowed[0] if allowed else None


def with_fresh_seeds(
    trials: Sequence[Trial], confirmation: Confirmation, confirmation_jobs: Sequence[Job], sweep: Sweep
) -> list[Trial]:
    """Copies of `trials` that have the jobs which `confirm` ran for them, and a tier.

    A leader's score in the search is partly luck, so it usually falls on fresh seeds. The trials that it beat in the
    search still have their luck, and must not overtake it for that reason. Confirmed trials therefore rank above them.
    Only a trial that finished after the confirmation, and scores better than every confirmed one, ranks higher still.
    """
    jobs_by_name = {job.name: job for job in confirmation_jobs if job.has_result}
    copies = []
    for trial in trials:
        fresh = []
        if trial.number in confirmation["trials"]:
            names = [seed_label(trial.name, seed) for seed in confirmation["seeds"]]
            fresh = [jobs_by_name[name] for name in names if name in jobs_by_name]
        copies.append(replace(trial, fresh=fresh, tier=_CONFIRMED if fresh else _UNCONFIRMED))

    confirmed_losses = [sweep.main_objective.loss(trial.ranking_metrics) for trial in copies if trial.fresh]
    if confirmed_losses:
        for trial in newer_than_confirmation(copies, confirmation, sweep):
            is_better = sweep.main_objective.loss(trial.metrics) < min(confirmed_losses)
            trial.tier = _NEWER_AND_BETTER if is_better else _UNCONFIRMED
    return copies


def newer_than_confirmation(trials: Sequence[Trial], confirmation: Confirmation, sweep: Sweep) -> list[Trial]:
    """The complete trials that had not finished when `confirm` chose its leaders."""
    seen = confirmation.get("chosen_among")
    if seen is None:
        seen = _guess_seen_trials(trials, confirmation, sweep)
    return [trial for trial in trials if trial.state == "complete" and trial.number not in seen]


def _guess_seen_trials(trials: Sequence[Trial], confirmation: Confirmation, sweep: Sweep) -> list[int]:
    """Version 0.1 did not record which trials it saw. It would have confirmed any that beat a confirmed one."""
    unconfirmed = [Trial(trial.jobs) for trial in trials]
    numbers = [trial.number for trial in rank_trials(unconfirmed, sweep.objectives)]
    confirmed_places = [place for place, number in enumerate(numbers) if number in confirmation["trials"]]
    return [*confirmation["trials"], *numbers[max(confirmed_places, default=0) :]]


def _losses(trial: Trial, objectives: Sequence[str]) -> tuple[float, ...]:
    metrics = trial.ranking_metrics
    return tuple(Objective(objective).loss(metrics) for objective in objectives)


def _at_least_as_good(losses: Sequence[float], other_losses: Sequence[float]) -> bool:
    return all(loss <= other for loss, other in zip(losses, other_losses, strict=True))
