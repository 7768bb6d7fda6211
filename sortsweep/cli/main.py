"""The entry point. It turns every way that a command can end into a message and an exit status."""

import gc
import logging
import os
import signal
import sys
import traceback
from typing import Any

from sortsweep.cli.commands import app
from sortsweep.cli.terminal import INTERRUPTED_STATUS, Terminal
from sortsweep.errors import SortsweepError, describe, is_full_disk, without_password
from sortsweep.utils.process import stop_signals


def main() -> None:
    # The command stores its "terminal" here, and the signal handler stores the "interrupt" that it raised.
    state: dict[str, Any] = {}

    def report(error: BaseException) -> int:
        # A library that is interrupted, for example during its import, may raise an error of its own instead.
        cause = state.get("interrupt", error)
        terminal = state.get("terminal") or Terminal()
        return _report_error(cause, terminal)

    def raise_interrupt(*_: object) -> None:
        raise state.setdefault("interrupt", KeyboardInterrupt())

    def exit_on_lost_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
        """Python ignores an interrupt that is raised inside `__del__`, and a lock may then stay held.

        Exiting at once is safe, because every command survives being killed.
        """
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            os._exit(report(unraisable.exc_value))
        sys.__unraisablehook__(unraisable)

    sys.unraisablehook = exit_on_lost_interrupt
    # SIGINT needs a handler too: a shell script's `&` starts a process with SIGINT ignored.
    for signal_number in stop_signals():
        signal.signal(signal_number, raise_interrupt)

    try:
        app(obj=state, prog_name="sortsweep")
    except SystemExit as system_exit:
        # Typer turns a KeyboardInterrupt into this exit status, without a message.
        if system_exit.code != INTERRUPTED_STATUS:
            raise
        sys.exit(report(KeyboardInterrupt()))
    except (Exception, KeyboardInterrupt) as error:
        sys.exit(report(error))
    finally:
        # After a KeyboardInterrupt inside an `exec`, even one that was caught, `python -m` ends by SIGINT in place of
        # the exit status. Another `exec` makes Python forget that interrupt.
        exec("")
        gc.freeze()  # At its exit, Python would spend a second on collecting the objects of torch, Ray and MLflow.


def _report_error(error: BaseException, terminal: Terminal) -> int:
    """Tell the user what went wrong, and return the exit status."""
    if isinstance(error, KeyboardInterrupt):
        message = "Interrupted."
        if terminal.log_file:  # Only a command that has begun to train has a log, and something to resume.
            message += " Run the same command again to resume."
        return terminal.fail(message, INTERRUPTED_STATUS)
    if isinstance(error, SortsweepError):
        return terminal.fail(describe(error), error.exit_status)
    if isinstance(error, BrokenPipeError):
        return 1
    if is_full_disk(error) or isinstance(error, OSError):
        return terminal.fail(describe(error), 1)

    # Any other error is unexpected, so its traceback is worth keeping.
    logging.getLogger("sortsweep").error(without_password("".join(traceback.format_exception(error))))
    message = describe(error)
    if terminal.log_file:
        message += f"\nThe traceback is in {terminal.log_file}"
    return terminal.fail(message, 1)
