"""Find a training curriculum for networks that learn to sort continuous vectors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from sortsweep.api.best import best
    from sortsweep.api.check import check
    from sortsweep.api.clean import clean
    from sortsweep.api.compare import compare
    from sortsweep.api.confirm import confirm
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

__all__ = [
    "best",
    "check",
    "clean",
    "compare",
    "confirm",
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


def __getattr__(name: str) -> Any:
    """Imported on first use: torch, Ray and MLflow take seconds, and most commands need none or one of them."""
    if name not in __all__:
        raise AttributeError(f"module 'sortsweep' has no attribute {name!r}")
    return getattr(import_module(f"sortsweep.api.{name}"), name)
