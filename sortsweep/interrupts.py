"""Ctrl-C, SIGTERM and SIGHUP as a request to save and stop; a second Ctrl-C or SIGTERM stops at once."""

import signal
import threading
from typing import Any, Self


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
