"""Temporary changes to the state of the process: its environment, its logging and its signal handlers.

A command may be called from a notebook or from a user's script, so it must leave the process as it found it.
"""

import gc
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Self

from sortsweep.errors import without_password

QUIET_MLFLOW = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    # By default MLflow retries a dead server for minutes. sortsweep logs whatever was missed later anyway.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}
"""The environment variables that keep MLflow from contacting the internet, printing, and waiting for a dead server."""


def _in_main_thread() -> bool:
    """Return whether this is the main thread, the only one that may set signal handlers."""
    return threading.current_thread() is threading.main_thread()


@contextmanager
def temporary_environment(values: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables during the block."""
    original_values = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in original_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Keep Python from looking for reference cycles during the block."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _hide_passwords_in_logs() -> Iterator[None]:
    """Remove passwords from every log record that is created during the block.

    Libraries log the tracking URI with its password. They install handlers themselves, so a filter on sortsweep's
    handlers would miss their records.
    """
    original_factory = logging.getLogRecordFactory()

    def make_record(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = original_factory(*arguments, **options)
        # If the arguments do not fit the format string, `logging` itself reports that when it emits the record.
        with suppress(TypeError, ValueError):
            record.msg = without_password(record.getMessage())
            record.args = ()
        if record.exc_info:
            traceback = logging.Formatter().formatException(record.exc_info)
            record.exc_text = without_password(traceback)
        return record

    logging.setLogRecordFactory(make_record)
    try:
        yield
    finally:
        logging.setLogRecordFactory(original_factory)


@contextmanager
def restore_process_state() -> Iterator[None]:
    """Prepare the process for a command, and afterwards undo what the command and its libraries have changed.

    During the block, `QUIET_MLFLOW` applies and log records hold no passwords. Afterwards the environment, `sys.path`,
    the warning filters and the signal handlers are restored. The commands use this as a decorator.
    """
    original_environment = dict(os.environ)
    original_path = list(sys.path)
    original_handlers = {}
    if _in_main_thread():
        original_handlers = {number: signal.getsignal(number) for number in signal.Signals}

    # A variable that the user has set takes precedence.
    os.environ.update(QUIET_MLFLOW | original_environment)
    try:
        with warnings.catch_warnings(), _hide_passwords_in_logs():
            yield
    finally:
        for name in os.environ.keys() - original_environment.keys():
            del os.environ[name]
        os.environ.update(original_environment)
        sys.path[:] = original_path
        for number, handler in original_handlers.items():
            # None stands for a handler that was installed outside Python, which cannot be put back.
            if handler is not None and signal.getsignal(number) != handler:
                signal.signal(number, handler)


@contextmanager
def driver_settings() -> Iterator[None]:
    """Set the interpreter up, during the block, for a process that coordinates workers."""
    thresholds = gc.get_threshold()
    switch_interval = sys.getswitchinterval()
    # With the default of 700, a sixth of a small sweep's driver time goes to collecting during the large imports.
    gc.set_threshold(10_000)
    # Workers wait for the driver's answers, which must not queue behind the thread that draws and logs.
    sys.setswitchinterval(0.001)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        sys.setswitchinterval(switch_interval)


def stop_signals() -> list[signal.Signals]:
    """Return the signals that ask a command to stop. SIGHUP is left out if it is being ignored, as under `nohup`."""
    signals = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signals.append(signal.SIGHUP)
    return signals


class Interrupts:
    """A context manager that turns Ctrl-C, SIGTERM and SIGHUP into a request to save and stop.

    The first signal only sets `requested`, which the code in the block polls. KeyboardInterrupt is then raised when
    the block ends. A second Ctrl-C or SIGTERM raises it at once.
    """

    def __init__(self) -> None:
        self.requested = False
        self._original_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if _in_main_thread():
            self._original_handlers = {number: signal.signal(number, self._handle) for number in stop_signals()}
        return self

    def _handle(self, number: int, _frame: object) -> None:
        # Closing a terminal sends SIGHUP twice, which must not count as a demand to stop at once.
        if self.requested and number != signal.SIGHUP:
            raise KeyboardInterrupt
        self.requested = True

    def __exit__(self, *_: object) -> None:
        for number, handler in self._original_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
        if self.requested:
            raise KeyboardInterrupt
