"""Borrowing the caller's process, and giving it back as it was."""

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
    # By default a dead server is retried for minutes. What is missed is logged later anyway.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


@contextmanager
def temporary_environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})


@contextmanager
def _logging_no_password() -> Iterator[None]:
    """Libraries log the tracking URI as it is, through handlers of their own."""
    factory = logging.getLogRecordFactory()

    def record(*arguments: Any, **options: Any) -> logging.LogRecord:
        made = factory(*arguments, **options)
        with suppress(TypeError, ValueError):  # logging itself reports arguments that do not fit
            made.msg, made.args = without_password(made.getMessage()), ()
        if made.exc_info:
            made.exc_text = without_password(logging.Formatter().formatException(made.exc_info))
        return made

    logging.setLogRecordFactory(record)
    try:
        yield
    finally:
        logging.setLogRecordFactory(factory)


@contextmanager
def restore_process_state() -> Iterator[None]:
    """Around a command. It sets MLflow's variables, and undoes that and what the libraries change."""
    variables, path = dict(os.environ), list(sys.path)
    in_charge = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in signal.Signals if in_charge}
    os.environ.update(QUIET_MLFLOW | variables)
    try:
        with warnings.catch_warnings(), _logging_no_password():
            yield
    finally:
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update(variables)
        sys.path[:] = path
        for number, handler in handlers.items():
            if handler is not None and signal.getsignal(number) != handler:
                signal.signal(number, handler)


# Ctrl-C, SIGTERM and SIGHUP as a request to save and stop; a second Ctrl-C or SIGTERM stops at once.


def stop_signals() -> list[signal.Signals]:
    """Without SIGHUP under `nohup`."""
    return [signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)]


class Interrupts:
    """On leaving, raises KeyboardInterrupt if a signal came."""

    def __init__(self) -> None:
        self.requested = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._handle) for number in stop_signals()}
        return self

    def _handle(self, number: int, _: object) -> None:
        if self.requested and number != signal.SIGHUP:  # a closed terminal sends that one twice
            raise KeyboardInterrupt
        self.requested = True

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
        if self.requested:
            raise KeyboardInterrupt
