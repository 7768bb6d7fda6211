"""Find a training curriculum for your own training loop, or for any PyTorch task.

Each command of the `sortsweep` program, apart from `ui`, is a function of the same name here, and returns what the
command prints with `--json`. `load_model` opens a saved model, `dataframe` gives a sweep's trials as pandas, and
`Schedule` carries a recipe's dials and learning rates into your own training loop. To search over that loop, it takes a
`Run`, or calls `current_run`.

    sortsweep.tune("search_spaces/lambda.yaml", trials=2, name="first")
    sortsweep.train(sortsweep.best("first")["recipe"])

`sortsweep.results` has the types of the results, `sortsweep.errors` the exceptions, and `sortsweep.listener` the
class that receives messages and progress.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from sortsweep.api.best import best
    from sortsweep.api.check import check
    from sortsweep.api.clean import clean
    from sortsweep.api.compare import compare
    from sortsweep.api.confirm import confirm
    from sortsweep.api.dataframe import dataframe
    from sortsweep.api.doctor import doctor
    from sortsweep.api.evaluate import evaluate
    from sortsweep.api.init import init
    from sortsweep.api.load_model import load_model
    from sortsweep.api.report import report
    from sortsweep.api.reproduce import reproduce
    from sortsweep.api.sort import sort
    from sortsweep.api.status import status
    from sortsweep.api.train import train
    from sortsweep.api.tune import tune
    from sortsweep.run import Run, current_run
    from sortsweep.schedule import Schedule

__all__ = [
    "Run",
    "Schedule",
    "best",
    "check",
    "clean",
    "compare",
    "confirm",
    "current_run",
    "dataframe",
    "doctor",
    "evaluate",
    "init",
    "load_model",
    "report",
    "reproduce",
    "sort",
    "status",
    "train",
    "tune",
]


_MODULES = {"Schedule": "sortsweep.schedule", "Run": "sortsweep.run", "current_run": "sortsweep.run"}


def __getattr__(name: str) -> Any:
    """Import a command's function when it is first used.

    Importing torch, Ray or MLflow takes seconds, and most commands need at most one of them.
    """
    if name not in __all__:
        raise AttributeError(f"module 'sortsweep' has no attribute {name!r}")
    return getattr(import_module(_MODULES.get(name, f"sortsweep.api.{name}")), name)
