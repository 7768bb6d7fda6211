"""What the driver hands a worker, and how both tell that they run the same code."""

from dataclasses import dataclass

from sortsweep import __version__
from sortsweep.config.schema import Recipe
from sortsweep.training.keys import code_version


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    owner: str
    share: bool
    cpus: float
    gpus: float
    test_lambdas: tuple[float, ...]
    home: str | None
    """The user's HOME, where the cluster was started under a private one."""


def version() -> str:
    return f"sortsweep {__version__} (training code {code_version()})"


def version_refusal(host: str, theirs: str) -> str:
    return f"the worker on {host} has {theirs}, but this is {version()}. Install the same one on every node"
