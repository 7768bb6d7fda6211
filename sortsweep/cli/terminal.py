"""The user's terminal. Results go to standard output, progress to standard error, and libraries' output to a log."""

import errno
import io
import json
import logging
import os
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, overload

from rich.console import Console, RenderableType
from rich.live import Live
from rich.table import Table

from sortsweep.config.objective import Objective
from sortsweep.reports.progress import ProgressDisplay
from sortsweep.results import TrialSummary

INTERRUPTED_STATUS = 130
"""The exit status after Ctrl-C or another stop signal."""

_STDOUT = 1
_STDERR = 2
_STDOUT_PATHS = ("/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")
_PROGRESS_LINE_SECONDS = 30
"""The time between progress lines when standard error is a file or a pipe."""


class Terminal(ProgressDisplay):
    """Shows one command's messages, progress and result.

    It keeps private copies of standard output and standard error, and points the process's standard output at standard
    error. So neither a library nor a user's code can print into a result.
    """

    def __init__(self, as_json: bool = False) -> None:
        super().__init__()
        self.as_json = as_json
        self.log_file: Path | None = None
        self._out = _private_console(_STDOUT)
        self._err = _private_console(_STDERR)
        os.dup2(_STDERR, _STDOUT)
        # This reference keeps standard output open when `resolve_output` replaces `_out`.
        self._real_stdout = self._out.file
        self._printed_activities = {""}
        self._live: Live | None = None
        self._last_progress_line = time.monotonic()

    def log_to(self, path: Path) -> None:
        """Append everything else that this process and its children print to the file `path`."""
        sys.stdout.flush()
        sys.stderr.flush()
        with path.open("ab") as file:
            os.dup2(file.fileno(), _STDOUT)
            os.dup2(file.fileno(), _STDERR)
        logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
        logging.getLogger("sortsweep").setLevel(logging.INFO)
        self.log_file = path

    def say(self, message: str) -> None:
        self._print_message(message)

    def warn(self, message: str) -> None:
        self._print_message(f"warning: {message}", style="yellow")

    def show_progress(self, text: str, display: RenderableType, leaders: Sequence[TrialSummary]) -> None:
        if self._err.is_terminal:
            self._update_live_display(display)
        else:
            self._print_progress_line(text, leaders)

    @overload
    def resolve_output(self, path: Path) -> Path: ...

    @overload
    def resolve_output(self, path: None) -> None: ...

    def resolve_output(self, path: Path | None) -> Path | None:
        """Return the path to write for the option `-o PATH`.

        `/dev/stdout` has been redirected, so it is replaced by a path to the real standard output. The command's own
        result then goes to standard error, to stay out of the file's content.
        """
        if str(path) not in _STDOUT_PATHS:
            return path
        self._out = self._err
        return Path(f"/dev/fd/{self._real_stdout.fileno()}")

    def show_result(self, result: Mapping[str, object], lines: Sequence[str | Table]) -> None:
        """Print `result` with --json, and `lines` without it."""
        self._stop_live_display()
        if self.as_json:
            self.write(json.dumps(result, indent=1, allow_nan=False) + "\n")
            return
        for line in lines:
            self._out.print(line, soft_wrap=isinstance(line, str))

    def write(self, text: str) -> None:
        """Write `text` to standard output as it is, without wrapping."""
        self._out.file.write(text)
        self._out.file.flush()

    def fail(self, message: str, exit_status: int) -> int:
        """Show why the command ends, and return `exit_status`."""
        self._stop_live_display()
        prefix = "" if exit_status == INTERRUPTED_STATUS else "error: "
        self._print_message(prefix + message, style="red")
        if self.as_json:
            self.write(json.dumps({"error": message, "status": exit_status}) + "\n")
        return exit_status

    def _print_message(self, message: str, style: str | None = None) -> None:
        if self.log_file:
            logging.getLogger("sortsweep").info(message)
        self._err.print(message, style=style, soft_wrap=True)

    def _print_progress_line(self, text: str, leaders: Sequence[TrialSummary]) -> None:
        is_due = time.monotonic() - self._last_progress_line > _PROGRESS_LINE_SECONDS
        if not is_due and self._activity in self._printed_activities:
            return
        self._printed_activities.add(self._activity)
        self._last_progress_line = time.monotonic()
        if leaders:
            best = leaders[0]
            text += f"; best {Objective(best['objective']).describe(best['metrics'])} ({best['name']})"
        self.say(text)

    def _update_live_display(self, display: RenderableType) -> None:
        if self._live is None:
            self._live = Live(
                console=self._err,
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        self._live.update(display, refresh=True)

    def _stop_live_display(self) -> None:
        if self._live is not None:
            self._live.stop()
            self._live = None


class _TolerantStream(io.FileIO):
    """A copy of a standard stream. If its pipe or terminal closes, the output is dropped and the command continues."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(os.dup(descriptor), "w")
        self._carries_result = descriptor == _STDOUT

    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            reader_is_gone = error.errno in (errno.EPIPE, errno.EIO)
            if self._carries_result and not reader_is_gone:
                raise  # A result that is lost, for example to a full disk, must not look as if it was written.
            return len(content)


def _private_console(descriptor: int) -> Console:
    stream = io.BufferedWriter(_TolerantStream(descriptor))
    file = io.TextIOWrapper(stream, encoding="utf-8", errors="backslashreplace")
    width = None if file.isatty() else 200
    # Markup is off because names and error messages are the user's text, and may contain square brackets.
    return Console(file=file, markup=False, highlight=False, emoji=False, width=width)
