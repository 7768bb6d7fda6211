"""The user's terminal: results on standard output, progress on standard error, chatter in a log."""

import errno
import io
import json
import logging
import math
import os
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from sortsweep.cli import tables
from sortsweep.listener import Listener
from sortsweep.results import RunningTrial, TrialSummary
from sortsweep.utils.formatting import format_duration

_PLAIN_SECONDS = 30
"""Between progress lines where there is no terminal."""


class _Stream(io.FileIO):
    """A reader that has gone, or a terminal that has closed, ends the output and nothing else."""

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            if self.name == "out" and error.errno not in (errno.EPIPE, errno.EIO):
                raise  # a result that is lost must not look written
            return len(content)


def _console(descriptor: int) -> Console:
    stream = _Stream(os.dup(descriptor), "w")
    stream.name = "out" if descriptor == 1 else "err"
    file = io.TextIOWrapper(io.BufferedWriter(stream), encoding="utf-8", errors="backslashreplace")
    # No markup: names and reasons are the user's text.
    return Console(file=file, markup=False, highlight=False, emoji=False, width=None if file.isatty() else 200)


class Terminal(Listener):
    """Takes both streams for itself, so that no library or factory can print into a result."""

    def __init__(self) -> None:
        self.as_json = False
        self.out, self.err = _console(1), _console(2)
        os.dup2(2, 1)
        self.log: Path | None = None
        self._running: Sequence[RunningTrial] = ()
        self._live: Live | None = None
        self._pace, self._printed = Pace(), time.monotonic()

    def log_to(self, path: Path) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        with path.open("ab") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
        logging.getLogger("sortsweep").setLevel(logging.INFO)
        self.log = path

    def say(self, message: str) -> None:
        self._tell(message)

    def warn(self, message: str) -> None:
        self._tell(f"warning: {message}", "yellow")

    def _tell(self, message: str, style: str | None = None) -> None:
        if self.log:
            logging.getLogger("sortsweep").info(message)
        self.err.print(message, style=style, soft_wrap=True)

    def output(self, path: Path | None) -> Path | None:
        """For `-o /dev/stdout`, the real one; all that would be printed there then goes to standard error."""
        if str(path) not in ("/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"):
            return path
        self._given_away, self.out = self.out, self.err
        return Path(f"/dev/fd/{self._given_away.file.fileno()}")

    def running(self, trials: Sequence[RunningTrial]) -> None:
        self._running = trials

    def progress(self, label: str, done: float, leaders: Sequence[TrialSummary] = ()) -> None:
        left = self._pace.seconds_left(done, time.monotonic())
        text = f"{label}, {done:.0%}" + ("" if left is None else f", about {format_duration(left)} left")
        if not self.err.is_terminal:
            if time.monotonic() - self._printed > _PLAIN_SECONDS:
                self._printed = time.monotonic()
                self.say(text + "".join(f"; best {t['metrics']['accuracy']:.4f} ({t['name']})" for t in leaders[:1]))
            return
        line = Table.grid(padding=(0, 1))
        line.add_row(ProgressBar(1, done, width=24), text)
        if self._live is None:
            self._live = Live(
                console=self.err,
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        running: list[Any] = ["", tables.running(self._running)] if self._running else []
        best: list[Any] = ["", tables.leaderboard(leaders, brief=True)] if leaders else []
        self._live.update(Group(line, *running, *best), refresh=True)

    def _end_progress(self) -> None:
        if self._live is not None:
            self._live.stop()
            self._live = None

    def result(self, data: Mapping[str, object], parts: Sequence[Any]) -> None:
        """`data` with --json; otherwise `parts`, which are lines of text and tables."""
        self._end_progress()
        if self.as_json:
            self.write(json.dumps(data, indent=1, allow_nan=False) + "\n")
        else:
            for part in parts:
                self.out.print(part, soft_wrap=isinstance(part, str))

    def write(self, text: str) -> None:
        self.out.file.write(text)
        self.out.file.flush()

    def fail(self, message: str, status: int) -> int:
        self._end_progress()
        self._tell(message if status == 130 else f"error: {message}", "red")
        if self.as_json:
            self.write(json.dumps({"error": message, "status": status}) + "\n")
        return status


# The time that a job has left.

_SETTLING_SECONDS = 2
"""Progress this soon after the first is taken for resumed work, not for speed."""


class Pace:
    def __init__(self) -> None:
        self._done = math.inf
        self._moved_at = math.inf
        self._origin = (0.0, 0.0)

    def seconds_left(self, done: float, now: float) -> float | None:
        """By the pace since `done`, from 0 to 1, began to move; None until that is known."""
        if done < self._done - 0.2:  # a new stage
            self._moved_at = math.inf
        elif done != self._done:
            self._moved_at = min(self._moved_at, now)
        self._done = done
        if now < self._moved_at + _SETTLING_SECONDS:
            self._origin = (now, done)
        since, start = self._origin
        return (1 - done) * (now - since) / (done - start) if done > start and now - since >= 1 else None
