"""What a worker is told, and how it fails. Imports neither Ray nor torch."""

from dataclasses import dataclass, field
from typing import Literal

from sortsweep import __version__
from sortsweep.config.schema import Recipe
from sortsweep.engine.placement import Placement
from sortsweep.errors import SortsweepError
from sortsweep.store.version import code_version


def version() -> str:
    return f"sortsweep {__version__} (training code {code_version()})"


@dataclass(frozen=True)
class Job:
    """In a trial's Tune config, beside its searched keys."""

    number: int
    recipe: Recipe
    owner: str
    """Marks the windows that it trains."""
    share: bool
    placement: Placement
    test_lambdas: tuple[float, ...]
    home: str | None
    """The user's HOME, where the cluster was started under a private one."""
    version: str = field(default_factory=version)

    def __repr__(self) -> str:
        return f"Job({self.number})"


@dataclass(frozen=True)
class Failure:
    kind: Literal["diverged", "out of memory", "error", "sweep"]
    reason: str


class SweepFailed(SortsweepError):
    """No fault of the trial's, which can go on once the cause is mended."""


def require_version(host: str, theirs: str, ours: str) -> None:
    if theirs != ours:
        raise SweepFailed(f"the worker on {host} has {theirs}, but this is {ours}. Install the same one on every node")
