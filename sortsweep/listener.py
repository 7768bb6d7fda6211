"""The class through which a running command reports messages and progress to its caller."""

import logging
from collections.abc import Sequence
from pathlib import Path

from sortsweep.results import RunningTrial, TrialSummary

logger = logging.getLogger("sortsweep")


class Listener:
    """Receives the messages and the progress of a command.

    This base class sends messages to the `sortsweep` logger and ignores the rest. To show more, override its methods
    and pass an instance as `listener=`. Any thread may call the methods.
    """

    def say(self, message: str) -> None:
        """Receive a message about what the command is doing."""
        logger.info(message)

    def warn(self, message: str) -> None:
        """Receive a warning about a problem that does not stop the command."""
        logger.warning(message)

    def progress(self, label: str, done: float, leaders: Sequence[TrialSummary] = ()) -> None:
        """Receive the progress of the current stage.

        Args:
            label: A short description of the stage.
            done: The fraction of the stage that is finished, from 0 to 1.
            leaders: The best trials so far, in the form that `sortsweep.status` returns.
        """

    def running(self, trials: Sequence[RunningTrial]) -> None:
        """Receive the trials that are training. A sweep calls this before each call of `progress`."""

    def activity(self, text: str) -> None:
        """Receive what holds the training up, such as `compiling the model`, or an empty text if nothing does.

        A sweep calls this before each call of `progress`.
        """

    def log_to(self, path: Path) -> None:
        """Receive the path of the command's log file.

        A command calls this before it starts Ray or MLflow, so that the listener can send their output to that file.
        """
