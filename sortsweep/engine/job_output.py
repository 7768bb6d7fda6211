"""Collect what a job prints on a worker, warnings included, for the sweep's log.

Ray's own `log_to_driver` will not do. It labels a line with the worker and not with the job, has no limit for a job,
and loses the lines that come just before the driver ends.
"""

import io
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import cache
from typing import Any, TextIO

FIRST_LINES = 2000
"""The log gets this many of a job's lines while the job runs."""
LAST_LINES = 100
"""Of the lines after those, the log gets this many when the job ends, since they may explain a failure."""
MAX_LINE_BYTES = 1000
_SEND_SECONDS = 0.5


class JobOutput:
    """The lines of one job. `send` takes them as one text, in which each line starts with the job's name."""

    def __init__(self, name: str, send: Callable[[str], None]) -> None:
        self._name = name
        self._send = send
        self._line_count = 0
        self._unsent: deque[str] = deque()
        self._last_lines: deque[str] = deque(maxlen=LAST_LINES)
        self._send_lock = threading.Lock()

    def add(self, line: str) -> None:
        """Take a line. This never waits for the driver, so printing does not slow the training down."""
        self._line_count += 1
        if self._line_count <= FIRST_LINES:
            self._unsent.append(line)
            return
        if self._line_count == FIRST_LINES + 1:
            self._unsent.append(f"[More than {FIRST_LINES} lines. The last {LAST_LINES} follow when the trial ends.]")
        self._last_lines.append(line)

    def flush(self) -> None:
        with self._send_lock:
            lines = [self._unsent.popleft() for _ in range(len(self._unsent))]
            if lines:
                self._send("".join(f"{self._name}: {line}\n" for line in lines))

    def finish(self) -> None:
        left_out = self._line_count - FIRST_LINES - LAST_LINES
        if left_out > 0:
            self._unsent.append(f"[{left_out} lines are left out.]")
        self._unsent.extend(self._last_lines)
        self.flush()


@contextmanager
def capture_output(name: str, send: Callable[[str], None]) -> Iterator[JobOutput]:
    """Pass what Python writes to standard output and standard error during the block to `send`."""
    output = JobOutput(name, send)
    stdout, stdout_lines = _stream(descriptor=1)
    stderr, stderr_lines = _stream(descriptor=2)
    has_ended = threading.Event()

    def keep_sending() -> None:
        # The lines of a job that hangs, or is killed later, must reach the log too.
        while not has_ended.wait(_SEND_SECONDS):
            output.flush()

    # Python shows a warning once in a process. Touching the filters makes it forget those of earlier jobs.
    with warnings.catch_warnings():
        pass
    threading.Thread(target=keep_sending, daemon=True).start()
    try:
        with (
            stdout_lines.directed_to(output),
            stderr_lines.directed_to(output),
            redirect_stdout(stdout),
            redirect_stderr(stderr),
        ):
            yield output
    finally:
        has_ended.set()
        output.finish()


class _LineSplitter(io.RawIOBase):
    """A binary stream that gives its lines to the current job, and drops them between jobs."""

    def __init__(self, descriptor: int) -> None:
        self.name = "<stdout>" if descriptor == 1 else "<stderr>"
        self._descriptor = descriptor
        self._output: JobOutput | None = None
        self._unfinished_line = b""

    @contextmanager
    def directed_to(self, output: JobOutput) -> Iterator[None]:
        self._output = output
        try:
            yield
        finally:
            if self._unfinished_line:
                self.write(b"\n")
            self._output = None

    def write(self, content: Any) -> int:
        output = self._output
        if output is not None:
            *lines, rest = (self._unfinished_line + bytes(content)).split(b"\n")
            self._unfinished_line = _visible_part(rest)
            for line in lines:
                visible = _visible_part(line).removesuffix(b"\r")
                ending = " [cut]" if len(visible) > MAX_LINE_BYTES else ""
                output.add(visible[:MAX_LINE_BYTES].decode(errors="replace") + ending)
        return len(content)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def close(self) -> None:
        """Stay open for the worker's later jobs."""


def _visible_part(line: bytes) -> bytes:
    """Drop what a progress bar has overwritten after a carriage return, and all but one byte beyond the limit."""
    start = line.rfind(b"\r", 0, -1) + 1
    return line[start : start + MAX_LINE_BYTES + 1]


@cache
def _stream(descriptor: int) -> tuple[TextIO, _LineSplitter]:
    """All jobs of a worker share a stream, because a logging handler keeps the one that it first saw."""
    splitter = _LineSplitter(descriptor)
    text = io.TextIOWrapper(splitter, encoding="utf-8", errors="backslashreplace", write_through=True)
    return text, splitter
