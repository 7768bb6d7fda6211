"""The entry point: every way that a command can end, as a message and an exit status."""

import logging
import signal
import sys
from typing import Any

from sortsweep.cli.commands import app
from sortsweep.cli.terminal import Terminal
from sortsweep.errors import SortsweepError, describe, is_full_disk


def _explain(error: BaseException, terminal: Terminal) -> int:
    if isinstance(error, KeyboardInterrupt):
        return terminal.fail("Interrupted." + (" The same command goes on from here." if terminal.log else ""), 130)
    if isinstance(error, SortsweepError):
        return terminal.fail(describe(error), error.exit_status)
    if isinstance(error, BrokenPipeError):
        return 1
    if is_full_disk(error) or isinstance(error, OSError):
        return terminal.fail(describe(error), 1)
    logging.getLogger("sortsweep").error("unexpected error", exc_info=error)
    return terminal.fail(describe(error) + (f"\nThe traceback is in {terminal.log}" if terminal.log else ""), 1)


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # a script's `&` starts us with SIGINT ignored
        signal.signal(number, signal.default_int_handler)
    state: dict[str, Any] = {}
    try:
        app(obj=state, prog_name="sortsweep")
    except SystemExit as ending:
        if ending.code != 130:  # typer's word for Ctrl-C
            raise
        sys.exit(_explain(KeyboardInterrupt(), state.get("terminal") or Terminal()))
    except (Exception, KeyboardInterrupt) as error:
        sys.exit(_explain(error, state.get("terminal") or Terminal()))
