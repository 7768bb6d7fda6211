"""Showing a command's messages and progress in Jupyter, as one display that is updated in place.

The display needs no widgets, so it works in every front end and stays in the saved notebook.
"""

import functools
import html
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ParamSpec, TextIO, TypeVar

from sortsweep.config.dials import format_dials
from sortsweep.config.objective import Objective, format_score
from sortsweep.listener import Listener
from sortsweep.results import RunningTrial, TrialSummary, best_known_metrics
from sortsweep.utils.formatting import format_choices, format_path

_REFRESH_SECONDS = 1.0
_MAX_MESSAGES = 30
_MAX_RUNNING_ROWS = 8

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def shown_in_notebook(
    closing_lines: Callable[[Any], Sequence[str]] = lambda result: (),
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Return a decorator that gives a command a `NotebookListener`, if it runs in a kernel and is given no listener.

    `closing_lines` turns the command's result into the lines with which the display ends.
    """

    def decorate(command: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        @functools.wraps(command)
        def run(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
            if options.get("listener") is not None or not _in_kernel():
                return command(*arguments, **options)
            listener = NotebookListener()
            options["listener"] = listener
            try:
                with warnings.catch_warnings():
                    # Optuna imports tqdm, which asks for ipywidgets. The display needs neither.
                    warnings.filterwarnings("ignore", message="IProgress not found")
                    result = command(*arguments, **options)
            except BaseException:
                listener.close(has_finished=False)
                raise
            listener.close(has_finished=True, lines=closing_lines(result))
            return result

        return run

    return decorate


def _in_kernel() -> bool:
    """Return whether this process is a Jupyter kernel. IPython in a terminal is not, and cannot update a display."""
    ipython = sys.modules.get("IPython")
    return ipython is not None and getattr(ipython.get_ipython(), "kernel", None) is not None


@dataclass(frozen=True)
class _Block:
    """A part of the display, in both of the forms that a front end may choose."""

    text: str
    markup: str


class NotebookListener(Listener):
    """Shows one command in the cell that runs it. Call `close` when the command ends.

    The messages are part of the display, because what another thread prints may appear under another cell.
    """

    def __init__(self) -> None:
        from IPython.display import display

        self._lock = threading.RLock()
        self._messages: deque[_Block] = deque(maxlen=_MAX_MESSAGES)
        self._message_count = 0
        self._label: str | None = None
        self._done = 0.0
        self._activity = ""
        self._running: Sequence[RunningTrial] = ()
        self._leaders: Sequence[TrialSummary] = ()
        self._closing_lines: Sequence[str] = ()
        self._log: _DivertedStream | None = None
        self._next_refresh = 0.0
        self._handle = display(self._bundle(), raw=True, display_id=True)

    def log_to(self, path: Path) -> None:
        """Append standard error to the file `path` until `close`. Ray, MLflow and Optuna write their logs there."""
        with self._lock:
            if self._log is not None:
                self._log.restore()
            self._log = _DivertedStream(path)

    def say(self, message: str) -> None:
        self._add_message(message)

    def warn(self, message: str) -> None:
        self._add_message(f"warning: {message}", style="color: #b26a00")

    def running(self, trials: Sequence[RunningTrial]) -> None:
        with self._lock:
            self._running = list(trials)

    def activity(self, text: str) -> None:
        with self._lock:
            self._activity = text

    def progress(self, label: str, done: float, leaders: Sequence[TrialSummary] = ()) -> None:
        with self._lock:
            self._label = label
            self._done = done
            self._leaders = list(leaders)
            if time.monotonic() >= self._next_refresh:
                self._next_refresh = time.monotonic() + _REFRESH_SECONDS
                self._refresh()

    def close(self, has_finished: bool, lines: Sequence[str] = ()) -> None:
        """Give standard error back, and show the final state, which ends with `lines`."""
        with self._lock:
            self._running = ()
            self._activity = ""
            self._closing_lines = list(lines)
            if has_finished and self._done < 1:
                self._label = None  # A bar that is not full would look as if the command still ran.
            if self._log is not None:
                self._log.restore()
                if not has_finished:
                    self._closing_lines.append(f"The log is in {format_path(self._log.path)}.")
            self._refresh()

    def _add_message(self, message: str, style: str = "") -> None:
        with self._lock:
            self._messages.append(_line(message, style))
            self._message_count += 1
            if self._log is not None:
                self._log.record(f"{time.strftime('%Y-%m-%d %H:%M:%S')} sortsweep: {message}\n")
            # A message is not throttled, because a long silence may follow it, as it does "Starting Ray...".
            self._refresh()

    def _refresh(self) -> None:
        self._handle.update(self._bundle(), raw=True)

    def _bundle(self) -> dict[str, str]:
        """Return the display by MIME type."""
        blocks = list(self._messages)
        if self._message_count > len(blocks):
            blocks.insert(0, _line(f"({self._message_count - len(blocks)} earlier messages are not shown.)"))
        if self._label is not None:
            blocks.append(_bar(self._label, self._done, self._activity))
        if self._running:
            blocks.append(_running_table(self._running))
        if self._leaders:
            blocks.append(_leaders_table(self._leaders))
        blocks += [_line(line) for line in self._closing_lines]
        markup = "".join(block.markup for block in blocks)
        return {
            "text/plain": "\n".join(block.text for block in blocks),
            # Without these classes, MathJax would typeset whatever stands between two dollar signs.
            "text/html": f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>',
        }


def _line(text: str, style: str = "") -> _Block:
    return _Block(text, f'<div style="white-space: pre-wrap; {style}">{html.escape(text)}</div>')


def _bar(label: str, done: float, activity: str) -> _Block:
    text = f"{label}, {done:.0%}"
    if activity:
        text += f", {activity}"
    return _Block(text, f'<div><progress max="1" value="{done:.3f}"></progress> {html.escape(text)}</div>')


def _running_table(trials: Sequence[RunningTrial]) -> _Block:
    rows = []
    for trial in trials[:_MAX_RUNNING_ROWS]:
        score = "" if trial["score"] is None else format_score(trial["score"])
        rows.append([trial["name"], f"{trial['window']}/{trial['windows']}", format_dials(trial["dials"]), score])
    if len(trials) > _MAX_RUNNING_ROWS:
        rows.append([f"and {len(trials) - _MAX_RUNNING_ROWS} more"])
    return _table(["running", "window", "dials", f"target {trials[0]['metric']} so far"], rows)


def _leaders_table(trials: Sequence[TrialSummary]) -> _Block:
    rows = []
    for trial in trials:
        metrics, _ = best_known_metrics(trial)
        score = format_score(Objective(trial["objective"]).read(metrics))
        choices = format_choices(trial["params"], trial["branch"], trial["schedule"])
        rows.append([str(trial["number"]), score, choices or trial["name"]])
    return _table(["best trials", Objective(trials[0]["objective"]).metric, "params"], rows)


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> _Block:
    def row_markup(cells: Iterable[str], tag: str) -> str:
        cell_markup = "".join(f'<{tag} style="text-align: left">{html.escape(cell)}</{tag}>' for cell in cells)
        return f"<tr>{cell_markup}</tr>"

    text = "\n".join(" | ".join(cells) for cells in [headers, *rows])
    body = "".join(row_markup(cells, "td") for cells in rows)
    return _Block(text, f"<table><thead>{row_markup(headers, 'th')}</thead><tbody>{body}</tbody></table>")


class _DivertedStream:
    """Takes the place of `sys.stderr`, and appends to a file what is written to it.

    A logging handler that is created meanwhile keeps this object, so after `restore` it writes to the real stream.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._original: TextIO = sys.stderr
        self._is_diverting = True
        sys.stderr = self

    def write(self, text: str) -> int:
        if not self._is_diverting:
            return self._original.write(text)
        self.record(text)
        return len(text)

    def record(self, text: str) -> None:
        """Append to the file. A log that cannot be written, as on a full disk, must not end the command."""
        with suppress(OSError), self.path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)

    def restore(self) -> None:
        self._is_diverting = False
        if sys.stderr is self:
            sys.stderr = self._original

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)
