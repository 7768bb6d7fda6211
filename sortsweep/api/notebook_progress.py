"""Showing a command's messages and progress in Jupyter, as one display that is updated in place.

The display needs no widgets, so it works in every front end and stays in the saved notebook.
"""

import io
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from rich.console import Console, RenderableType
from rich.text import Text

from sortsweep.reports.progress import ProgressDisplay
from sortsweep.results import TrialSummary
from sortsweep.utils.formatting import format_path

_REFRESH_SECONDS = 1.0
_MAX_MESSAGES = 30


class NotebookListener(ProgressDisplay):
    """Shows one command in the cell that runs it. Call `close` when the command ends.

    The messages are part of the display, because what another thread prints may appear under another cell.
    """

    def __init__(self) -> None:
        from IPython.display import display

        super().__init__()
        self._lock = threading.RLock()
        self._messages: deque[Text] = deque(maxlen=_MAX_MESSAGES)
        self._message_count = 0
        self._display: RenderableType = ""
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
        self._add_message(f"warning: {message}", style="#b26a00")

    def show_progress(self, text: str, display: RenderableType, leaders: Sequence[TrialSummary]) -> None:
        with self._lock:
            self._display = display
            if time.monotonic() >= self._next_refresh:
                self._next_refresh = time.monotonic() + _REFRESH_SECONDS
                self._refresh()

    def close(self, has_finished: bool, lines: Sequence[str] = ()) -> None:
        """Give standard error back, and show the final state, which ends with `lines`."""
        with self._lock:
            self._closing_lines = list(lines)
            if has_finished:
                self._display = ""  # A bar would look as if the command still ran.
            if self._log is not None:
                self._log.restore()
                if not has_finished:
                    self._closing_lines.append(f"The log is in {format_path(self._log.path)}.")
            self._refresh()

    def _add_message(self, message: str, style: str = "") -> None:
        with self._lock:
            self._messages.append(Text(message, style))
            self._message_count += 1
            if self._log is not None:
                self._log.record(f"{time.strftime('%Y-%m-%d %H:%M:%S')} sortsweep: {message}\n")
            # A message is not throttled, because a long silence may follow it, as it does "Starting Ray...".
            self._refresh()

    def _refresh(self) -> None:
        self._handle.update(self._bundle(), raw=True)

    def _bundle(self) -> dict[str, str]:
        """Return the display by MIME type."""
        console = Console(
            file=io.StringIO(), record=True, width=100, markup=False, highlight=False, emoji=False, force_jupyter=False
        )
        if self._message_count > len(self._messages):
            console.print(f"({self._message_count - len(self._messages)} earlier messages are not shown.)")
        for line in self._messages:
            console.print(line, soft_wrap=True)
        console.print(self._display)
        for closing_line in self._closing_lines:
            console.print(closing_line, soft_wrap=True)
        # Without these classes, MathJax would typeset whatever stands between two dollar signs.
        page = '<pre class="tex2jax_ignore mathjax_ignore" style="white-space: pre-wrap">{code}</pre>'
        return {
            "text/plain": console.export_text(clear=False).strip(),
            "text/html": console.export_html(code_format=page, inline_styles=True),
        }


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
