"""A trial, as the driver knows it."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, cast

from sortsweep.config import schedule
from sortsweep.config.schedule import Window
from sortsweep.config.schema import Recipe
from sortsweep.config.space import Params
from sortsweep.results import Branch, Fresh, Metrics, SeedSummary, TestScores, TrialSummary
from sortsweep.store.windows import WindowResult

State = Literal["complete", "pruned", "failed", "running"]


@dataclass(frozen=True)
class Proposal:
    recipe: Recipe
    params: Params = field(default_factory=dict)
    label: str | None = None
    """Names a trial that is not a point of a search."""
    start_from: int | None = None
    """The entry of `sweep.start_from` that this is; negative for one of an earlier sweep's best."""
    test_lambdas: tuple[float, ...] = ()
    """The windows on whose test sets the final model is scored. A search has none."""
    repeats: int | None = None
    """The trial that this trains again, on another seed."""
    branch: Branch | None = None
    """A branch is no point of the space: its `params` have its schedule as lists."""


@dataclass(eq=False)
class Trial:
    number: int
    """A retried trial keeps its number. A repeat's is negative, and is never shown."""
    proposal: Proposal
    state: State = "running"
    keys: list[str] = field(default_factory=list)
    """In the window store: the untrained model's, then every planned window's."""
    windows: list[WindowResult] = field(default_factory=list)
    tests: list[TestScores] = field(default_factory=list)
    reason: str | None = None
    diverged: bool = False
    repeats: list["Trial"] = field(default_factory=list)
    """On the search's further seeds."""
    fresh: list["Trial"] = field(default_factory=list)
    """On `confirm`'s seeds."""
    tier: int = 0
    """Trials are ranked by this before their scores; see `standing`."""

    @property
    def recipe(self) -> Recipe:
        return self.proposal.recipe

    @cached_property
    def plan(self) -> list[Window]:
        return schedule.resolve(self.recipe)

    @cached_property
    def planned_steps(self) -> int:
        return schedule.total_steps(self.recipe)

    @property
    def schedule(self) -> Recipe:
        """As explicit lists, and as it really ran if it is complete."""
        if self.state != "complete":
            return schedule.with_explicit_lists(self.recipe)
        return schedule.as_run(self.recipe, [window.iterations for window in self.windows])

    @property
    def name(self) -> str:
        return self.proposal.label or f"trial {self.number}"

    @property
    def jobs(self) -> list["Trial"]:
        return [self, *self.repeats]

    @property
    def has_result(self) -> bool:
        return self.state == "complete" or self.diverged

    @property
    def outcomes(self) -> list[Metrics]:
        """One for each of the search's seeds that has a result."""
        return _outcomes(self.jobs)

    @property
    def metrics(self) -> Metrics:
        """The mean over the search's seeds; until it has a result, those of its last window so far."""
        return mean_metrics(self.outcomes) if self.has_result else self.windows[-1].metrics

    @property
    def ranking_metrics(self) -> Metrics:
        """On fresh seeds, where there are any."""
        return mean_metrics(_outcomes(self.fresh)) if self.fresh else self.metrics

    @property
    def confirmed(self) -> Fresh | None:
        return {"seeds": len(self.fresh), "metrics": self.ranking_metrics} if self.fresh else None

    def summary(self, run_ids: Mapping[str, str] | None = None) -> TrialSummary:
        """`run_ids` are MLflow's, by trial number."""
        reused, nothing = sum(window.reused for window in self.windows), dict.fromkeys(Metrics.__annotations__)
        results = dict(zip([job.number for job in self.jobs if job.has_result], self.outcomes, strict=True))
        seeds: list[SeedSummary] = [
            {
                "seed": job.recipe.seed,
                "state": job.state,
                "metrics": results.get(job.number, nothing),
                "mlflow_run_id": (run_ids or {}).get(str(job.number)),
            }
            for job in self.jobs
        ]
        return {
            "number": self.number,
            "name": self.name,
            "state": self.state,
            "reason": self.reason,
            "params": self.proposal.params,
            "branch": self.proposal.branch,
            "metrics": self.metrics if self.windows or self.diverged else nothing,
            "unfinished": not self.has_result,
            "seeds": seeds,
            "fresh": self.confirmed,
            "mlflow_run_id": seeds[0]["mlflow_run_id"],
            "windows_planned": self.recipe.curriculum.count,
            "windows_trained": len(self.windows) - reused,
            "windows_reused": reused,
        }


def without_branches(trials: Iterable[Trial]) -> list[Trial]:
    """Those that are points of the space."""
    return [trial for trial in trials if trial.proposal.branch is None]


def chance_accuracy(recipe: Recipe) -> float | None:
    """That of a user's task is not known."""
    return None if recipe.task.factory else 1 / recipe.task.length


def _outcomes(jobs: Sequence[Trial]) -> list[Metrics]:
    """A seed that diverged counts as chance: leaving it out would flatter the recipe."""
    return [_failure(jobs) if job.diverged else job.windows[-1].metrics for job in jobs if job.has_result]


def _failure(jobs: Sequence[Trial]) -> Metrics:
    scored = sorted((job for job in jobs if job.windows), key=lambda job: job.state != "complete")
    return {
        "accuracy": chance_accuracy(jobs[0].recipe) or 0.0,
        "error": 1e30 if jobs[0].recipe.task.factory else 1.0,
        "precision_limit": None,
        "precision_saturated": False,
        "parameters": scored[0].windows[-1].metrics["parameters"] if scored else 0,
        "flops": scored[0].windows[-1].metrics["flops"] if scored else 0,
    }


def mean_metrics(outcomes: Sequence[Metrics]) -> Metrics:
    """The precision limit's is geometric, and is missing if a seed has none."""
    if len(outcomes) == 1:
        return outcomes[0]
    shared = [name for name in outcomes[0] if all(name in outcome for outcome in outcomes)]
    columns: dict[str, Any] = {name: [dict(outcome)[name] for outcome in outcomes] for name in shared}
    limits, saturated = columns.pop("precision_limit"), all(columns.pop("precision_saturated"))
    means: dict[str, Any] = {name: statistics.fmean(values) for name, values in columns.items()}
    limit = None if None in limits else math.exp(statistics.fmean(map(math.log, limits)))
    costs = {name: round(means[name]) for name in ("parameters", "flops")}
    return cast(Metrics, means | costs | {"precision_limit": limit, "precision_saturated": saturated})
