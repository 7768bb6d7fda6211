"""Giving a command a display of its progress if it runs in Jupyter."""

import functools
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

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
            from sortsweep.api.notebook_progress import NotebookListener  # `train` must work without rich.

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
