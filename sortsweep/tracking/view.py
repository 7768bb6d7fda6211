"""What an MLflow run should show. Imports no MLflow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sortsweep.config.schema import Recipe
from sortsweep.training.results import WindowResult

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
