"""Find a training curriculum for networks that learn to sort continuous vectors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from sortsweep.api.checking import check
    from sortsweep.api.cleaning import clean
    from sortsweep.api.confirming import confirm
    from sortsweep.api.inference import evaluate, load_model, sort
    from sortsweep.api.reporting import report
    from sortsweep.api.reproducing import reproduce
    from sortsweep.api.results import best, status
    from sortsweep.api.shipped import init
    from sortsweep.api.training import train
    from sortsweep.api.tuning import tune

# Imported on first use: torch, Ray and MLflow take seconds, and most commands need none or one of them.
_HOMES = {
    "best": "results",
    "check": "checking",
    "clean": "cleaning",
    "confirm": "confirming",
    "evaluate": "inference",
    "init": "shipped",
    "load_model": "inference",
    "report": "reporting",
    "reproduce": "reproducing",
    "sort": "inference",
    "status": "results",
    "train": "training",
    "tune": "tuning",
}

__all__ = [
    "best",
    "check",
    "clean",
    "confirm",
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
    if name not in _HOMES:
        raise AttributeError(f"module 'sortsweep' has no attribute {name!r}")
    return getattr(import_module(f"sortsweep.api.{_HOMES[name]}"), name)
