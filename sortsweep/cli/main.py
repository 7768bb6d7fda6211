"""The entry point: every way that a command can end, as a message and an exit status."""

import logging
import os
import signal
import sys
import traceback
from typing import Any

from sortsweep.cli.commands import app
from sortsweep.cli.terminal import Terminal
from sortsweep.errors import SortsweepError, describe, is_full_disk, without_password
from sortsweep.utils.process import stop_signals


def _explain(error: BaseException, terminal: Terminal) -> int:
    if isinstance(error, KeyboardInterrupt):
        return terminal.fail("Interrupted." + (" The same command goes on from here." if terminal.log else ""), 130)
    if isinstance(error, SortsweepError):
        return terminal.fail(describe(error), error.exit_status)
    if isinstance(error, BrokenPipeError):
        return 1
    if is_full_disk(error) or isinstance(error, OSError):
        return terminal.fail(describe(error), 1)
    logging.getLogger("sortsweep").error(without_password("".join(traceback.format_exception(error))))
    return terminal.fail(describe(error) + (f"\nThe traceback is in {terminal.log}" if terminal.log else ""), 1)


def main() -> None:
    state: dict[str, Any] = {}

    def explain(error: BaseException) -> int:
        # A library that is cut off, say while it is imported, may raise an error of its own instead.
        return _explain(state.get("interrupt", error), state.get("terminal") or Terminal())

    def interrupt(*_: object) -> None:
        raise state.setdefault("interrupt", KeyboardInterrupt())

    def unraisable(report: "sys.UnraisableHookArgs") -> None:
        """Python drops an interrupt that lands in a finaliser, and a lock may stay held. Ending is always safe."""
        if isinstance(report.exc_value, KeyboardInterrupt):
            os._exit(explain(report.exc_value))
        sys.__unraisablehook__(report)

    sys.unraisablehook = unraisable
    for number in stop_signals():  # a script's `&` starts us with SIGINT ignored
        signal.signal(number, interrupt)
    try:
        app(obj=state, prog_name="sortsweep")
    except SystemExit as ending:
        if ending.code != 130:  # typer's word for Ctrl-C
            raise
        sys.exit(explain(KeyboardInterrupt()))
    except (Exception, KeyboardInterrupt) as error:
        sys.exit(explain(error))
