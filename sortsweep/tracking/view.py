"""What an MLflow run should show. Imports no MLflow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sortsweep.config.schema import Recipe
from sortsweep.search.trial import Trial
from sortsweep.store.results import WindowResult

GROUP_TAG = "sortsweep.group"
"""Marks the runs of one sweep or one final training."""
PARENT = "parent"


@dataclass(frozen=True)
class RunView:
    id: str
    """Unique within its group."""
    name: str
    state: str
    """A trial's state, or `interrupted`."""
    recipe: Recipe | None = None
    params: Mapping[str, object] = field(default_factory=dict)
    untrained_key: str | None = None
    windows: Sequence[WindowResult] = ()
    reason: str | None = None

    @classmethod
    def of(cls, trial: Trial, interrupted: bool = False) -> "RunView":
        state = "interrupted" if interrupted and trial.state == "running" else trial.state
        # The UI hides metric columns at first, so the score goes into the name.
        ending = f"{state} at {len(trial.windows)}/{trial.recipe.curriculum.count}"
        if state == "complete":
            count = len(trial.outcomes)
            seeds = f" ({len(trial.fresh)} fresh seeds)" if trial.fresh else f" ({count} seeds)" if count > 1 else ""
            ending = f"{trial.believed['accuracy']:.4f}{seeds}"
        name = trial.name if state == "running" else f"{trial.name} · {ending}"
        untrained, params = next(iter(trial.keys), None), trial.proposal.params
        return cls(str(trial.number), name, state, trial.recipe, params, untrained, tuple(trial.windows), trial.reason)
