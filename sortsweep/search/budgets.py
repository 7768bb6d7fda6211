"""The best trial at each budget, for a space that searches the budget. The largest would hide the others."""

import math
from collections.abc import Sequence

import numpy as np

from sortsweep.config.ranges import Choice, Range
from sortsweep.config.space import Space
from sortsweep.results import BestAtBudget
from sortsweep.search.trial import Trial

BUDGET_UNITS = {
    "curriculum.total_iterations": "iterations",
    "curriculum.total_steps": "steps",
    "curriculum.total_flops": "FLOPs",
}
"""The keys that set a budget, each with what it counts."""
_MAX_STEPPED_BUDGETS = 5
_PARTS_OF_AN_INTERVAL = 3


def best_at_each_budget(space: Space, trials: Sequence[Trial], ranking: Sequence[int]) -> list[BestAtBudget]:
    """The best trial at each budget that has a complete one, from the smallest budget to the largest.

    A trial counts for the smallest budget that it fits into. `ranking` has the complete trials' numbers, best first.
    """
    key = next((key for key in BUDGET_UNITS if key in space.ranges), None)
    if key is None:
        return []
    budgets = _budgets(space.ranges[key])
    if len(budgets) < 2:
        return []
    trials_by_number = {trial.number: trial for trial in trials}
    best_numbers: dict[float, int] = {}
    for number in ranking:
        needed = trials_by_number[number].proposal.params.get(key) or math.inf
        large_enough = [budget for budget in budgets if needed <= budget]
        if large_enough:
            best_numbers.setdefault(large_enough[0], number)
    return [{"key": key, "budget": budget, "trial": best_numbers[budget]} for budget in sorted(best_numbers)]


def _budgets(range_: Range) -> list[float]:
    """A range's values in rising order. An interval with many values is cut into parts, which give their upper ends."""
    if isinstance(range_, Choice):
        return sorted(value for value in range_.values if value is not None)
    if range_.size is not None and range_.size <= _MAX_STEPPED_BUDGETS:
        return [range_.at(index) for index in range(range_.size)]
    low, high = range_.extremes
    spaced = np.geomspace if range_.log else np.linspace
    inner_ends = spaced(low, high, _PARTS_OF_AN_INTERVAL + 1)[1:-1]
    rounded = [range_.snap(float(f"{end:.2g}")) for end in inner_ends]
    return sorted({*(end for end in rounded if low <= end < high), high})
