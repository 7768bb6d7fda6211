"""The progress display that the terminal and a notebook both show: a bar, the running trials and the best ones."""

import math
import time
from collections import deque
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table

from sortsweep.config.objective import Objective
from sortsweep.listener import Listener
from sortsweep.reports import tables
from sortsweep.results import RunningTrial, TrialSummary
from sortsweep.utils.formatting import format_duration

_SETTLING_SECONDS = 2
"""Progress that comes this soon after the first is taken to be resumed work, which says nothing about speed."""
_NEW_STAGE_DROP = 0.2
"""If progress falls by more than this, the command has begun a new stage."""
_TRUSTED_SHARE = 0.05
_TRUSTED_SECONDS = 10
_LONGEST_MEASUREMENT_SECONDS = 120
"""A speed is trusted once it was measured over that share of the work and that many seconds, or for this long."""
_RECENT_SECONDS = 50
"""The speed is that of the last seconds, or of the last `_TRUSTED_SHARE` of the work if that took longer."""


class ProgressDisplay(Listener):
    """Turns a command's progress into one of rich's renderables. A subclass shows it."""

    def __init__(self) -> None:
        self._running_jobs: Sequence[RunningTrial] = ()
        self._activity = ""
        self._pace = Pace()

    def running(self, trials: Sequence[RunningTrial]) -> None:
        self._running_jobs = trials

    def activity(self, text: str) -> None:
        self._activity = text

    def progress(self, label: str, done: float, leaders: Sequence[TrialSummary] = ()) -> None:
        text = f"{label}, {done:.0%}"
        if self._activity:
            text += f", {self._activity}"
        seconds_left = self._pace.seconds_left(done, time.monotonic(), is_held_up=bool(self._activity))
        if seconds_left is not None:
            text += f", about {format_duration(seconds_left)} left"

        bar = Table.grid(padding=(0, 1))
        bar.add_row(ProgressBar(total=1, completed=done, width=24), text)
        parts: list[RenderableType] = [bar]
        if self._running_jobs:
            parts += ["", tables.running(self._running_jobs)]
        if leaders:
            parts += ["", tables.leaderboard(leaders, Objective(leaders[0]["objective"]), brief=True)]
        self.show_progress(text, Group(*parts), leaders)

    def show_progress(self, text: str, display: RenderableType, leaders: Sequence[TrialSummary]) -> None:
        """Show the whole `display`, or `text`, which is its first line."""


class Pace:
    """Estimates the time that a command has left, from its recent speed."""

    def __init__(self) -> None:
        self._first_progress_time = math.inf
        self._history: deque[tuple[float, float]] = deque([(0.0, math.inf)])
        """The times over which the speed is measured, each with the share of the work that was done by then."""
        self._is_trusted = False

    def seconds_left(self, done: float, now: float, is_held_up: bool = False) -> float | None:
        """Record that the share `done` is finished at the time `now`. Return None while the speed is not known.

        `is_held_up` says that workers are starting or compiling. Until the speed is known, that restarts its
        measurement, since the first such wait is by far the longest. Later ones count as part of the speed.
        """
        history = self._history
        _, last_done = history[-1]
        if done < last_done - _NEW_STAGE_DROP:
            self._first_progress_time = math.inf
        elif done != last_done:
            self._first_progress_time = min(self._first_progress_time, now)

        if now < self._first_progress_time + _SETTLING_SECONDS or (is_held_up and not self._is_trusted):
            history.clear()
        history.append((now, done))
        while len(history) > 1 and now - history[1][0] >= _RECENT_SECONDS and done - history[1][1] >= _TRUSTED_SHARE:
            history.popleft()

        start_time, start_done = history[0]
        elapsed = now - start_time
        gained = done - start_done
        seconds_needed = _TRUSTED_SECONDS if gained >= _TRUSTED_SHARE else _LONGEST_MEASUREMENT_SECONDS
        self._is_trusted = gained > 0 and elapsed >= seconds_needed
        if not self._is_trusted:
            return None
        return (1 - done) * elapsed / gained
