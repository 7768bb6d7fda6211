"""A user's function as a loop. It runs in this process."""

import copy
import inspect
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from sortsweep.config.user_code import user_code_at
from sortsweep.errors import BadInput, SortsweepError
from sortsweep.loop import Misused
from sortsweep.loops.follower import Follower, OwnLoop
from sortsweep.results import Tree
from sortsweep.run import Run
from sortsweep.usercode import installed, loader
from sortsweep.utils.seeding import seeded_globals


class _Ended(BaseException):
    """Carries an error of sortsweep's through the user's code, which may catch any Exception."""


class FunctionLoop(OwnLoop):
    def train(self, follower: Follower, device: str, events: Path) -> None:
        def poll() -> None:
            try:
                follower.poll()
            except (Exception, SystemExit) as error:  # Tune stops a trial with SystemExit.
                raise _Ended(error) from None

        run = Run(self.recipe, self.assignment.folder, device, bool(self.assignment.test_dials), events)
        run.on_event = poll
        # Each training runs the user's file anew, as a script would be run.
        installed.start_afresh()
        has_loaded = False
        try:
            with ExitStack() as stack:
                function = stack.enter_context(loader.load_function(user_code_at(self.recipe.loop, "loop.factory")))
                arguments = self._arguments_for(function, follower)
                has_loaded = True
                stack.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(self.assignment.threads)
                stack.enter_context(seeded_globals(run.seed))
                function(run, **arguments)
        except _Ended as ended:
            raise ended.args[0] from None
        except SystemExit as stop:
            if not has_loaded:
                raise Misused(
                    "loop.factory: its file exits when it is imported, as one does that parses the command line. "
                    'Move that beneath `if __name__ == "__main__":`, or run the file with loop.command'
                ) from stop
            if stop.code:
                raise SortsweepError(f"loop.factory called sys.exit({stop.code!r})") from stop
        except loader.FactoryError as error:
            traceback.print_exception(error.__cause__)
            if not has_loaded or isinstance(error.__cause__, BadInput):
                raise Misused(str(error)) from error
            raise

    def _arguments_for(self, function: Callable[..., Any], follower: Follower) -> Tree:
        """Return those of `loop.args` that the function names. It may read the others from `run.args`."""
        signature = inspect.signature(function)
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())
        all_arguments = copy.deepcopy(self.recipe.loop.args)
        arguments = {name: value for name, value in all_arguments.items() if takes_all or name in signature.parameters}
        try:
            signature.bind("run", **arguments)
        except TypeError as error:
            raise TypeError(f"it is called with the run, and with loop.args by name: {error}") from None
        if arguments == all_arguments:
            follower.read.add("args")
        return arguments
