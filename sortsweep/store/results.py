"""A finished window as one training sees it. Imports no torch."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any, cast

from sortsweep.results import Metrics, Scores, TrainedWindow


@dataclass(frozen=True)
class WindowResult:
    number: int
    """From 1."""
    key: str
    lam: float
    lr: float
    iterations: int
    steps: int
    """Of the schedule up to this window's end, as are the `flops` in `metrics`."""
    metrics: Metrics
    """On the target window."""
    window: Scores
    """Accuracy and error on the window itself."""
    seconds: float
    """What the window took whoever trained it, its evaluation included."""
    step_seconds: float
    reused: bool

    def to_dict(self) -> TrainedWindow:
        return cast(TrainedWindow, {"lambda" if name == "lam" else name: value for name, value in asdict(self).items()})

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "WindowResult":
        return cls(**{"lam" if name == "lambda" else name: value for name, value in data.items()})


def flops_by_window(windows: list[WindowResult]) -> list[int]:
    totals = [0, *(window.metrics["flops"] for window in windows)]
    return [after - before for before, after in pairwise(totals)]
