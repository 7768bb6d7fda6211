"""Proposals, jobs and trials: the driver's record of what is trained.

A *proposal* says what to train. A *job* is one training of a proposal: a recipe with one seed. A *trial* is a point of
the search, and has one job for each seed that it was trained with. The engine runs jobs, and the search ranks trials.
"""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, cast

from sortsweep.config import choices, schedule
from sortsweep.config.dials import DialValues
from sortsweep.config.objective import Objective
from sortsweep.config.schedule import Window
from sortsweep.config.schema import Recipe
from sortsweep.config.short_schedule import short_schedule
from sortsweep.config.space import Params
from sortsweep.results import Fresh, Metrics, SeedSummary, TestScores, Tree, TrialSummary
from sortsweep.store.windows import WindowResult

State = Literal["complete", "pruned", "failed", "running"]


@dataclass(frozen=True)
class Proposal:
    """What a job should train. The study stores these fields under their names."""

    recipe: Recipe
    params: Params = field(default_factory=dict)
    """The values of the searched keys."""
    label: str | None = None
    """The name of a job that is not a trial's first, such as `control, seed 3`."""
    start_from: int | None = None
    """The index of this point in `sweep.start_from`. It is negative for a point that came from an earlier sweep."""
    test_dials: list[DialValues] = field(default_factory=list)
    """The dials of each test set on which the final model is scored. A search never uses a test set."""
    repeats: int | None = None
    """The number of the trial that this proposal trains again with another seed."""
    held_at: float | None = None
    """For a control that the sampler adds: where its dials stay, from their easy ends, 0, to their targets, 1."""
    branch: Tree | None = None
    """For a trial of the former sampler `branch`, which is no point of the space: where its schedule forked."""

    @property
    def shown_params(self) -> Params:
        """The params as users see them: a choice that has ranges within it shows the value that was built."""
        return choices.shown_params(self.params, self.recipe)


@dataclass(eq=False)
class Job:
    """One training of one recipe with one seed, and what has become of it so far."""

    number: int
    """A trial's first job has the trial's number, also when it is retried. Later seeds have negative numbers."""
    proposal: Proposal
    state: State = "running"
    keys: list[str] = field(default_factory=list)
    """The job's keys in the window store: first the untrained model's, then one for every planned window."""
    windows: list[WindowResult] = field(default_factory=list)
    """The results of the windows that have finished."""
    tests: list[TestScores] = field(default_factory=list)
    """The scores at `proposal.test_dials`."""
    reason: str | None = None
    """Why the job failed or was pruned."""
    diverged: bool = False

    @property
    def recipe(self) -> Recipe:
        return self.proposal.recipe

    @property
    def name(self) -> str:
        return self.proposal.label or f"trial {self.number}"

    @property
    def is_extra_seed(self) -> bool:
        """Whether this job trains an earlier trial again."""
        return self.proposal.repeats is not None

    @property
    def trial_number(self) -> int:
        return self.number if self.proposal.repeats is None else self.proposal.repeats

    @cached_property
    def plan(self) -> list[Window]:
        """The windows that the recipe asks for."""
        return schedule.resolve(self.recipe)

    @cached_property
    def planned_steps(self) -> int:
        return schedule.total_steps(self.recipe)

    @property
    def uses_curriculum(self) -> bool:
        return any(window.dials != self.plan[0].dials for window in self.plan)

    @property
    def recipe_as_run(self) -> Recipe:
        """The recipe with its schedule as lists. For a complete job, the lists say how long each window really ran."""
        if self.state != "complete":
            return schedule.with_explicit_lists(self.recipe)
        return schedule.as_run(self.recipe, [window.iterations for window in self.windows])

    @property
    def short_schedule(self) -> str:
        """The schedule in a few words. A complete job has the steps that it really took."""
        steps = self.windows[-1].steps if self.state == "complete" and self.windows else self.planned_steps
        return short_schedule([window.dials for window in self.plan], steps)

    @property
    def has_result(self) -> bool:
        """Whether the job has a final score. Diverging is a result; any other failure says nothing about the recipe."""
        return self.state == "complete" or self.diverged

    @property
    def metrics(self) -> Metrics:
        """The validation metrics after the latest window. A job that diverged has the worst scores, or none."""
        if self.diverged:
            return _metrics_of_divergence(self)
        return self.windows[-1].metrics


@dataclass(eq=False)
class Trial:
    """One point of a search. Its first job gives it its number, recipe, state and windows."""

    jobs: list[Job]
    """One job for each seed that the search has given this trial."""
    fresh: list[Job] = field(default_factory=list)
    """The jobs in which `confirm` trained this trial on seeds that the search did not use."""
    confirmed_place: int | None = None
    """The place that `confirm` gave the trial, counted from 0. Those that it passed over share the last."""

    @property
    def first_job(self) -> Job:
        return self.jobs[0]

    @property
    def number(self) -> int:
        return self.first_job.number

    @property
    def name(self) -> str:
        return self.first_job.name

    @property
    def proposal(self) -> Proposal:
        return self.first_job.proposal

    @property
    def recipe(self) -> Recipe:
        return self.first_job.recipe

    @property
    def recipe_as_run(self) -> Recipe:
        return self.first_job.recipe_as_run

    @property
    def uses_curriculum(self) -> bool:
        return self.first_job.uses_curriculum

    @property
    def state(self) -> State:
        return self.first_job.state

    @property
    def diverged(self) -> bool:
        return self.first_job.diverged

    @property
    def windows(self) -> list[WindowResult]:
        return self.first_job.windows

    @property
    def metrics_by_seed(self) -> dict[int, Metrics]:
        """The final metrics of each of the search's seeds that has a result, by its position in `jobs`."""
        return self._final_metrics(self.jobs)

    @property
    def fresh_metrics(self) -> list[Metrics]:
        """The final metrics of each fresh seed."""
        return list(self._final_metrics(self.fresh).values())

    @property
    def seed_metrics(self) -> list[Metrics]:
        """The final metrics of each of the search's seeds that has a result."""
        return list(self.metrics_by_seed.values())

    @property
    def metrics(self) -> Metrics:
        """The mean over the search's seeds. An unfinished trial has the metrics of its latest window."""
        if not self.first_job.has_result:
            return self.first_job.metrics
        return mean_metrics(self.seed_metrics)

    @property
    def ranking_metrics(self) -> Metrics:
        """The metrics that are shown: the mean over `confirm`'s fresh seeds if the trial has any, else `metrics`."""
        return mean_metrics(self.fresh_metrics) if self.fresh else self.metrics

    @property
    def confirmed(self) -> Fresh | None:
        """What `confirm` measured, or None if it did not train this trial."""
        if not self.fresh:
            return None
        return {"seeds": len(self.fresh), "metrics": self.ranking_metrics}

    def summary(self, run_ids: Mapping[str, str] | None = None, objective: Objective | None = None) -> TrialSummary:
        """The trial as `status` returns it. `run_ids` maps job numbers to MLflow's run ids.

        `objective` is the one that the sweep reports. Without it, the task's default is assumed.
        """
        objective = objective or Objective(self.recipe.sweep_defaults["objective"])
        no_metrics = dict.fromkeys([*self.recipe.preset.score_names, "parameters", "flops"])
        finished_jobs = [job for job in self.jobs if job.has_result]
        metrics_by_job = dict(zip(finished_jobs, self.seed_metrics, strict=True))
        seeds: list[SeedSummary] = [
            {
                "seed": job.recipe.seed,
                "state": job.state,
                "metrics": metrics_by_job.get(job, no_metrics),
                "mlflow_run_id": (run_ids or {}).get(str(job.number)),
            }
            for job in self.jobs
        ]
        reused = sum(window.reused for window in self.windows)
        return {
            "number": self.number,
            "name": self.name,
            "state": self.state,
            "reason": self.first_job.reason,
            "objective": objective.name,
            "params": self.proposal.shown_params,
            "branch": self.proposal.branch,
            "metrics": self.metrics if self.windows or self.diverged else no_metrics,
            "unfinished": not self.first_job.has_result,
            "seeds": seeds,
            "fresh": self.confirmed,
            "mlflow_run_id": seeds[0]["mlflow_run_id"],
            "windows_planned": self.recipe.curriculum.count,
            "windows_trained": len(self.windows) - reused,
            "windows_reused": reused,
            "schedule": self.first_job.short_schedule,
            "uses_curriculum": self.uses_curriculum,
        }

    def _final_metrics(self, jobs: Sequence[Job]) -> dict[int, Metrics]:
        """A seed that diverged counts with the worst scores, since leaving it out would flatter the recipe."""
        return {
            position: _metrics_of_divergence(self.first_job) if job.diverged else job.metrics
            for position, job in enumerate(jobs)
            if job.has_result
        }


def all_jobs(trials: Iterable[Trial]) -> list[Job]:
    return [job for trial in trials for job in trial.jobs]


def points_of(trials: Iterable[Trial]) -> list[Trial]:
    """The trials that are points of the search space."""
    return [trial for trial in trials if trial.proposal.branch is None and trial.proposal.held_at is None]


def mean_metrics(seed_metrics: Sequence[Metrics]) -> Metrics:
    """Average metrics over seeds. A metric that some seed lacks is left out.

    The precision limit spans decades, so its mean is geometric. It is None if any seed has no limit.
    """
    if len(seed_metrics) == 1:
        return seed_metrics[0]
    rows: list[dict[str, Any]] = [dict(metrics) for metrics in seed_metrics]
    shared_names = [name for name in rows[0] if all(name in row for row in rows)]
    columns = {name: [row[name] for row in rows] for name in shared_names}
    means: dict[str, Any] = {}
    for name, values in columns.items():
        if name == "precision_limit":
            means[name] = None if None in values else math.exp(statistics.fmean(map(math.log, values)))
        elif name == "precision_saturated":
            means[name] = all(values)
        elif name in ("parameters", "flops"):
            means[name] = round(statistics.fmean(values))
        else:
            means[name] = statistics.fmean(values)
    return cast(Metrics, means)


def _metrics_of_divergence(first_job: Job) -> Metrics:
    """The metrics of a seed that diverged, for the trial that has this first job.

    A score without a known worst value is left out. The costs are those of the first job, so that diverging on a later
    seed saves nothing.
    """
    metrics = cast(Metrics, first_job.recipe.preset.scores_of_divergence() | {"parameters": 0, "flops": 0})
    if first_job.windows:
        measured = first_job.windows[-1].metrics
        metrics["parameters"] = measured["parameters"]
        metrics["flops"] = measured["flops"]
        if "accuracy" not in measured:
            metrics.pop("accuracy", None)
    return metrics
