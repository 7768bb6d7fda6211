"""Objectives. Whatever ranks, prunes, judges or shows a score asks the sweep's objective."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from sortsweep.utils.formatting import format_score

COSTS = ("flops", "parameters")
"""The objectives that measure what a trial costs, and not how well it does."""

NOT_SCORES = (*COSTS, "precision_limit", "precision_saturated")
"""The entries of a trial's metrics that are shown apart from its scores."""
WORST = 1e30
"""A loss that is worse than any real one. It is finite so that it can be averaged."""


@dataclass(frozen=True)
class Objective:
    """One metric, and whether more or less of it is better."""

    name: str
    """The objective as `sweep.objective` has it, such as `accuracy` or `min:mae`."""

    @classmethod
    def main(cls, names: Sequence[str]) -> "Objective":
        """Return the first of a sweep's objectives that is not a cost. This one ranks the trials."""
        return cls(next(name for name in names if name not in COSTS))

    @classmethod
    def reported(cls, names: Sequence[str]) -> "Objective":
        """Return the objective whose metric a sweep's curves, tables and verdicts show.

        That is the main objective, unless that is the precision limit. A model may have no limit at all, and the test
        set gives none, so the accuracy from which it is derived stands in for it.
        """
        main = cls.main(names)
        return cls("accuracy") if main.name == "precision_limit" else main

    @classmethod
    def for_metrics(cls, metrics: Mapping[str, Any]) -> "Objective":
        """Return the objective by which to show a training that belongs to no sweep."""
        if "accuracy" in metrics:
            return cls("accuracy")
        # A user's loop may report neither. Showing its first score needs no direction.
        return cls(
            f"min:{next((name for name in ['loss', *metrics] if name in metrics and name not in COSTS), 'loss')}"
        )

    @property
    def metric(self) -> str:
        """The name of the metric: `mae` for `min:mae`."""
        return self.name.removeprefix("min:") if self.name.startswith("min:") else self.name.removeprefix("max:")

    @property
    def maximize(self) -> bool:
        return self.name == "accuracy" or self.name.startswith("max:")

    @property
    def direction(self) -> Literal["maximize", "minimize"]:
        """The direction in Optuna's words."""
        return "maximize" if self.maximize else "minimize"

    @property
    def is_cost(self) -> bool:
        return self.name in COSTS

    def read(self, metrics: Mapping[str, Any]) -> float | None:
        """Return the metric, or None if there is none, as for a training that diverged or has not been scored."""
        value = metrics.get(self.metric)
        return None if value is None else float(value)

    def value(self, metrics: Mapping[str, Any]) -> float:
        """Return the number that Optuna is told. A missing metric has the worst possible value."""
        value = self.read(metrics)
        if self.name == "precision_limit":
            log_limit = 100 if value is None else math.log10(value)
            # The accuracy term is far smaller than one step of the map's axis, so it only breaks ties.
            return float(log_limit - 1e-6 * metrics["accuracy"])
        return self.signed(WORST) if value is None else value

    def loss(self, metrics: Mapping[str, Any]) -> float:
        """Return `value`, with its sign chosen so that lower is better."""
        return self.signed(self.value(metrics))

    def signed(self, value: float) -> float:
        """Turn a value of the metric into a loss, or a loss into a value of the metric."""
        return -value if self.maximize else value

    def limits(self, values: Sequence[float]) -> tuple[float, float]:
        """Return the range to which a confidence interval of these values is cut. Only an accuracy has a known one."""
        if self.metric == "accuracy" and all(0 <= value <= 1 for value in values):
            return 0, 1
        return -math.inf, math.inf

    def describe(self, metrics: Mapping[str, Any]) -> str:
        """Return a text such as `accuracy 0.8125`."""
        return f"{self.metric} {format_score(self.read(metrics))}"
