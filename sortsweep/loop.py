"""The seam between the core and whatever trains. A *loop* follows a schedule, and reports after each window.

A sweep's worker and `train` both do the same: they give a recipe's loop an `Assignment`, a store and an `Observer`,
and call `run`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sortsweep.config.dials import DialValues
from sortsweep.config.schema import Recipe
from sortsweep.errors import BadInput, SortsweepError
from sortsweep.results import RuntimeIdentity, TestScores, Tree
from sortsweep.store.windows import Store, WindowResult


class Diverged(SortsweepError):
    """The loss, the weights or the predictions contain NaN or infinity."""


class Misused(BadInput):
    """A user's loop breaks the rules in a way that every trial would repeat."""


class Killed(SortsweepError):
    """A signal has ended the process that trains. That is no result, so a sweep tries the job again."""


class Paused(BaseException):
    """Training stopped because the observer asked it to, and can be resumed. `except Exception` lets this pass."""


class Observer:
    """The callbacks of a loop. They do nothing by default, and any of them may raise to end the run."""

    heartbeat_seconds = 0.5
    """The time between two calls of `heartbeat`."""

    def begin(self, keys: list[str]) -> None:
        """Receive the keys of the untrained model and of each window.

        If compiling fails, the run starts again under other keys, and this method is called a second time.
        """

    def report(self, window: WindowResult, tests: Sequence[TestScores] = ()) -> None:
        """Receive a finished window. The last one comes with the scores that `Assignment.test_dials` asks for."""

    def claim(self, key: str) -> None:
        """Wait until no other process is training the window with this key."""

    def heartbeat(self, steps: int) -> bool:
        """Receive the number of the schedule's steps that are done. Return False to pause the run."""
        return True

    def note(self, message: str) -> None:
        """Receive a message that the user should see."""

    def activity(self, text: str) -> None:
        """Receive what the run is busy with before a long wait, such as "compiling the model", and "" after it."""


@dataclass(frozen=True)
class Assignment:
    """How a recipe is to be trained this time."""

    device: str | None
    """`cpu`, `cuda` or `cuda:N`. None means a GPU if there is one."""
    threads: int
    owner: str
    """The name with which the training marks the windows that it trains."""
    salt: str
    """Trainings share windows only if they have the same salt."""
    folder: Path
    """A folder for the loop's own files, which need not exist yet. Every attempt gets the same one."""
    test_dials: Sequence[DialValues] = ()
    """The dials of each test set on which the final model is scored."""
    model_file: Path | None = None
    """Where to save the final model, if it is wanted."""
    needed_scores: Sequence[str] = ()
    """The metrics by which a sweep ranks this training."""


class Loop(ABC):
    """One training of a recipe."""

    def __init__(self, recipe: Recipe, assignment: Assignment, store: Store, observer: Observer) -> None:
        self.recipe = recipe
        self.assignment = assignment
        self.store = store
        self.observer = observer

    @classmethod
    @abstractmethod
    def runtime_of(cls, recipe: Any, device: str | None, threads: int) -> RuntimeIdentity:
        """Return what a training would run on. Raise SortsweepError if the device cannot be used."""

    @abstractmethod
    def run(self) -> Tree:
        """Train, and report each window to the observer. Return the fields that the loop adds to `train`'s result."""
