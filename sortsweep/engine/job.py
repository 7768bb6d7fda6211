"""What the driver tells a worker about a job, and how a worker reports a failure. Imports neither Ray nor torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sortsweep.config.dials import DialValues
from sortsweep.config.schema import Recipe
from sortsweep.errors import SortsweepError


@dataclass(frozen=True)
class JobConfig:
    """All that a worker needs to run a job. A Tune trial's config holds it under `job`, beside the searched keys."""

    number: int
    """The job's number in the study."""
    name: str
    """The job's name for the user, such as `trial 3` or `control, seed 2`."""
    recipe: Recipe
    owner: str
    """The name with which the job marks the windows that it trains."""
    salt: str
    """Jobs share windows only if they have the same salt."""
    cpus: float
    gpus: float
    device: str
    versions: dict[str, str]
    """The versions of sortsweep and torch that the worker must have."""
    test_dials: list[DialValues]
    """The dials of each test set on which the final model is scored."""
    home: str | None
    """The user's real HOME, if the cluster was started under a private one."""

    folder: Path
    """Where the job's loop may keep its own files."""
    needed_scores: list[str]
    working_directory: Path
    """The driver's. A node that has this folder opens relative paths there, as the user's script would."""

    def __repr__(self) -> str:
        # Tune prints the config in its table and its logs, where the whole recipe would not fit.
        return f"Job({self.number})"


@dataclass(frozen=True)
class Failure:
    """Why a job raised. The kind `sweep` stands for a `SweepFailed`, and `misuse` for a `Misused`."""

    kind: Literal["diverged", "out of memory", "error", "misuse", "sweep"]
    reason: str


class SweepFailed(SortsweepError):
    """An error that is not the job's fault. It stops the sweep, and the job resumes once the cause is fixed."""


def require_versions(host: str, installed: Mapping[str, str], required: Mapping[str, str], required_by: str) -> None:
    """Raise unless `host` has the `required` versions. `required_by` says in the message who has those."""
    for package, version in required.items():
        if installed[package] != version:
            cause = f"the worker on {host} has {package} {installed[package]}, but {required_by} has {version}"
            raise SweepFailed(f"{cause}. Install the same one on every node")
