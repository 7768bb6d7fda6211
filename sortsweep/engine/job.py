"""What a worker is told, and how it fails. Imports neither Ray nor torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from sortsweep.config.schema import Recipe
from sortsweep.errors import SortsweepError


@dataclass(frozen=True)
class JobConfig:
    """In a trial's Tune config, beside its searched keys."""

    number: int
    recipe: Recipe
    owner: str
    """Marks the windows that it trains."""
    share: bool
    cpus: float
    gpus: float
    device: str
    versions: dict[str, str]
    test_lambdas: tuple[float, ...]
    home: str | None
    """The user's HOME, where the cluster was started under a private one."""

    def __repr__(self) -> str:
        return f"Job({self.number})"


@dataclass(frozen=True)
class Failure:
    kind: Literal["diverged", "out of memory", "error", "sweep"]
    reason: str


class SweepFailed(SortsweepError):
    """No fault of the trial's, which can go on once the cause is mended."""


def require_versions(host: str, found: Mapping[str, str], wanted: Mapping[str, str], other: str) -> None:
    for name, version in wanted.items():
        if found[name] != version:
            cause = f"the worker on {host} has {name} {found[name]}, but {other} has {version}"
            raise SweepFailed(f"{cause}. Install the same one on every node")
