"""A sweep's answer: its best schedule, its best control, and which of the two to use."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from sortsweep.config.schema import Sweep
from sortsweep.results import Candidate, Confirmation
from sortsweep.search import ranking, verdicts
from sortsweep.search.baselines import seed_label
from sortsweep.search.trial import Job, Trial


@dataclass(frozen=True)
class Answer:
    """After `confirm`, a side may be a trial that it has changed. That side has the number of the original."""

    winner: Trial
    curriculum: Trial | None
    control: Trial | None
    verdict: str
    confirmation: Confirmation | None = None
    """The sweep's confirmation, unless a newer trial has overtaken its winner."""


def answer_of(
    trials: Sequence[Trial], sweep: Sweep, confirmation: Confirmation | None, confirmation_jobs: Sequence[Job]
) -> Answer | None:
    """Return None if no trial is complete. `trials` must have been through `add_confirmation`."""
    ranked = ranking.rank_trials(trials, sweep.objectives)
    if not ranked:
        return None
    if confirmation is None or ranked[0].confirmed_place is None:
        curriculum = next((trial for trial in ranked if trial.uses_curriculum), None)
        control = next((trial for trial in ranked if not trial.uses_curriculum), None)
        return Answer(ranked[0], curriculum, control, verdicts.first(curriculum, control, sweep.reported_objective))

    by_number: dict[int | None, Trial] = {trial.number: trial for trial in ranked}
    curriculum = _as_confirmed(by_number.get(confirmation["winner"]), confirmation["candidates"][0], confirmation_jobs)
    control = _as_confirmed(
        by_number.get(confirmation["control_trial"]), verdicts.control_in(confirmation), confirmation_jobs
    )
    winner = (curriculum if confirmation["uses_curriculum"] else control) or ranked[0]
    return Answer(winner, curriculum, control, verdicts.confirmed(confirmation), confirmation)


def add_confirmation(trials: Iterable[Trial], confirmation: Confirmation, confirmation_jobs: Sequence[Job]) -> None:
    """Give each trial the place that `confirm` gave it, and the jobs in which it was trained again unchanged."""
    order = [*confirmation["trials"], confirmation["control_trial"]]
    if not confirmation["uses_curriculum"]:
        order.insert(0, confirmation["control_trial"])
    candidates = {candidate["label"]: candidate for candidate in confirmation["candidates"]}
    for trial in trials:
        trial.fresh = _fresh_jobs(candidates[trial.name], confirmation_jobs) if trial.name in candidates else []
        passed_over = ranking.PASSED_OVER if trial.number in confirmation.get("chosen_among", []) else None
        trial.confirmed_place = order.index(trial.number) if trial.number in order else passed_over


def _fresh_jobs(candidate: Candidate, jobs: Sequence[Job]) -> list[Job]:
    by_label = {job.name: job for job in jobs if job.has_result}
    labels = [seed_label(candidate["label"], seed) for seed in candidate["seeds"]]
    return [by_label[label] for label in labels if label in by_label]


def _as_confirmed(origin: Trial | None, candidate: Candidate, jobs: Sequence[Job]) -> Trial | None:
    """Return a side as `confirm` trained it, or None if its trainings are not stored."""
    if origin is None or candidate["label"] == origin.name:
        return origin
    job = next((job for job in jobs if job.name == candidate["label"]), None)
    if job is None:
        return None
    change = "as confirm tuned it" if job.uses_curriculum == origin.uses_curriculum else "with its dials held constant"
    proposal = replace(job.proposal, label=f"{origin.name}, {change}")
    return Trial([replace(job, number=origin.number, proposal=proposal)], _fresh_jobs(candidate, jobs))
