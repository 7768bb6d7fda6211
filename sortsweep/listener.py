"""How a job tells its caller what is going on."""

import logging
from collections.abc import Sequence
from pathlib import Path

from sortsweep.results import RunningTrial, TrialSummary

logger = logging.getLogger("sortsweep")


class Listener:
    """By default, messages go to the `sortsweep` logger. Calls may come from any thread."""

    def say(self, message: str) -> None:
        logger.info(message)

    def warn(self, message: str) -> None:
        logger.warning(message)

    def progress(self, label: str, done: float, leaders: Sequence[TrialSummary] = ()) -> None:
        """`done` runs from 0 to 1; `leaders` are the best trials so far, as `status` gives them."""

    def running(self, trials: Sequence[RunningTrial]) -> None:
        """Comes before each `progress` of a sweep."""

    def log_to(self, path: Path) -> None:
        """Libraries are about to chatter, and this is the place for it."""
