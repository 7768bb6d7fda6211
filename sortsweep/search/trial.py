"""A trial, as the driver knows it."""

from dataclasses import dataclass, field
from typing import Literal

from sortsweep.config.schema import Recipe
from sortsweep.config.space import Params
from sortsweep.results import Metrics, TestScores, TrialSummary
from sortsweep.store.results import WindowResult

State = Literal["complete", "pruned", "failed", "running"]


@dataclass(frozen=True)
class Proposal:
    recipe: Recipe
    params: Params = field(default_factory=dict)
    label: str | None = None
    """Names a trial that is not a point of a search."""
    start_from: int | None = None
    """The entry of `sweep.start_from` that this is."""
    test_lambdas: tuple[float, ...] = ()
    """The windows on whose test sets the final model is scored. A search has none."""


@dataclass
class Trial:
    number: int
    """Optuna's. A retried trial keeps the number of its first attempt."""
    proposal: Proposal
    state: State = "running"
    keys: list[str] = field(default_factory=list)
    """In the window store: the untrained model's, then every planned window's."""
    windows: list[WindowResult] = field(default_factory=list)
    tests: list[TestScores] = field(default_factory=list)
    reason: str | None = None
    diverged: bool = False

    @property
    def recipe(self) -> Recipe:
        return self.proposal.recipe

    @property
    def metrics(self) -> Metrics:
        """At its last window so far."""
        return self.windows[-1].metrics

    @property
    def name(self) -> str:
        return self.proposal.label or f"trial {self.number}"

    def summary(self, mlflow_run_id: str | None = None) -> TrialSummary:
        reused = sum(window.reused for window in self.windows)
        return {
            "number": self.number,
            "name": self.name,
            "state": self.state,
            "reason": self.reason,
            "params": self.proposal.params,
            "metrics": self.metrics if self.windows else dict.fromkeys(Metrics.__annotations__),
            "mlflow_run_id": mlflow_run_id,
            "windows_planned": self.recipe.curriculum.count,
            "windows_trained": len(self.windows) - reused,
            "windows_reused": reused,
        }
