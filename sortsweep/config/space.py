"""A search space: a recipe with ranges in it."""

import copy
import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sortsweep import upgrade
from sortsweep.config import budget, checks, choices, dotted_keys, key_rules, schedule
from sortsweep.config.ranges import Range, Tie
from sortsweep.config.samplers import SAMPLERS
from sortsweep.config.schema import Recipe, Sweep
from sortsweep.results import Tree
from sortsweep.utils.files import digest

DEFAULT_TRIALS = 20
_SAMPLE_DRAWS = 640
"""The most points that `Space.sample` tries."""
_START_DRAWS = 200
"""How often the keys that a start point leaves out are drawn, before the point counts as unbuildable."""


Params = Tree
"""A point of a space: one value for each searched key."""


@dataclass(frozen=True)
class Space:
    """The recipes that a sweep may try, and the sweep's settings."""

    sweep: Sweep
    kind: type[Recipe]
    base: Tree
    """A whole recipe, in which each searched key holds one of its values."""
    ranges: dict[str, Range]
    """The searched keys. A range within a choice has a key of its own, as `choices.py` describes."""
    warnings: list[str] = field(default_factory=list)
    literal: bool = False
    """Whether mappings and texts within the arguments were taken as they are, and never as ranges."""
    ties: dict[str, Tie] = field(default_factory=dict)
    """The keys that follow a searched key."""
    count_flops: budget.FlopCounter | None = None
    """Counts the FLOPs of a user's task or model, by running it. See `budget.py`."""
    expanded: Tree | None = None
    """For a file with `sweep.ranges: auto`: the file as it was written, with those ranges in place of that key."""

    @property
    def size(self) -> int | None:
        """The number of points, or None if a range is continuous."""
        return choices.count_points(self.ranges, choices.outermost(self.ranges)) or None

    @property
    def trials(self) -> int:
        """The number of trials that the sweep asks for."""
        if self.sweep.trials:
            return self.sweep.trials
        if SAMPLERS[self.sweep.sampler].walks_grid and self.size:
            return self.size
        return DEFAULT_TRIALS

    @property
    def possible_trials(self) -> int:
        """The number of trials that can run, which is fewer than `trials` if the space runs out of points."""
        size = self.size or self.trials
        # The sampler `auto` adds a control for every three points.
        return min(self.trials, size + size // 3 if self.sweep.sampler == "auto" else size)

    def recipe_at(self, params: Mapping[str, Any]) -> Recipe:
        """Return the recipe at a point. A searched key that `params` leaves out keeps its value in `base`.

        The recipe is fitted to its `curriculum.total_flops`, if the space can count its FLOPs.
        """
        recipe = self._written_recipe_at(params)
        can_count = self.count_flops is not None or recipe.preset.flops_are_known
        if budget.is_fitted(recipe) or not can_count or checks.conflicts(recipe):
            return recipe
        return budget.fitted(recipe, self.cost_of)

    def cost_of(self, recipe: Recipe) -> float:
        """Return the cost of a training in the unit in which the space fixes its budget: FLOPs, or else steps."""
        if not self.has_flops_budget:
            return schedule.total_steps(recipe)
        return self.count_flops(recipe) if self.count_flops else recipe.preset.training_flops()

    @property
    def has_flops_budget(self) -> bool:
        return self.base["curriculum"]["total_flops"] is not None or "curriculum.total_flops" in self.ranges

    def _written_recipe_at(self, params: Mapping[str, Any]) -> Recipe:
        data = copy.deepcopy(self.base)
        for key, value in self._applied(params).items():
            dotted_keys.put(data, key, value)
        for key, tie in self.ties.items():
            dotted_keys.put(data, key, tie.value_for(dotted_keys.get(data, tie.source)))
        return self.kind.model_validate(data)

    def _applied(self, params: Mapping[str, Any]) -> Params:
        """Return a point's values as its recipe has them.

        The ranges within a choice are filled in, and their own keys are left out. Keys that are not searched stay.
        """
        outermost = choices.outermost(self.ranges)
        values = {}
        for key, value in params.items():
            if key in self.ranges:
                outer_key = next(outer for outer in outermost if dotted_keys.is_within(key, outer))
                values[outer_key] = choices.filled_in(self.ranges, outer_key, params)
            else:
                values[key] = value
        return values

    def point(self, index: int) -> Params:
        """Return the point with this index in a finite space. The first key varies fastest."""
        params = choices.point_at(self.ranges, choices.outermost(self.ranges), index)
        # A range within an option that is not taken has no effect, but a point has a value for every key.
        return {key: params.get(key, range_.at(0)) for key, range_ in self.ranges.items()}

    def draw(self, rng: random.Random) -> Params:
        """Return a random point, which may have conflicts."""
        return {key: range_.draw(rng) for key, range_ in self.ranges.items()}

    def sample(self, count: int) -> list[Recipe]:
        """Return up to `count` recipes that can be built, for checks and estimates. They are the same every time.

        Every point of a small space is tried, so that none that can be built is missed.
        """
        rng = random.Random(0)
        if self.size and self.size <= _SAMPLE_DRAWS:
            points = (self.point(index) for index in rng.sample(range(self.size), self.size))
        else:
            points = (self.draw(rng) for _ in range(_SAMPLE_DRAWS))
        recipes = []
        for point in points:
            recipe = self.recipe_at(point)
            if not checks.conflicts(recipe):
                recipes.append(recipe)
            if len(recipes) == count:
                break
        return recipes

    def unbuildable_starts(self) -> list[str]:
        """Return a message for each point of `sweep.start_from` that cannot be built, however it is completed."""
        rng = random.Random(0)
        messages = []
        for index, point in enumerate(self.sweep.start_from):
            for _ in range(_START_DRAWS):
                conflicts = checks.conflicts(self.recipe_at(self.draw(rng) | point))
                if not conflicts:
                    break
            if conflicts:
                messages.append(f"sweep.start_from.{index} cannot be built: {conflicts[0]}")
        return messages

    def to_dict(self) -> Tree:
        """Return the space as a file would have it, with the defaults filled in."""
        data = self._written_recipe_at({}).to_dict()
        # A choice's options already hold the ranges within them.
        outermost = {key: self.ranges[key] for key in choices.outermost(self.ranges)}
        for key, range_or_tie in (outermost | self.ties).items():
            section, name, *item = key.split(".")
            if item and name not in data[section]:
                # The list that holds this range was left out, because the range's first value makes it the default.
                data[section][name] = copy.deepcopy(self.base[section][name])
            dotted_keys.put(data, key, range_or_tie.to_dict())
        sweep = self.sweep.to_dict() | {"trials": self.trials}
        if len(outermost) < len(self.ranges):
            data[upgrade.SEARCHES_WITHIN_CHOICES] = True
        return {"sweep": sweep, **data}

    def differences(self, other: "Space") -> dict[str, tuple[Any, Any]]:
        """Return (this space's value, the other's value) for each key that makes them different searches."""
        searched = frozenset(self.ranges) | frozenset(other.ranges)
        values = self.comparable_values(searched)
        other_values = other.comparable_values(searched)
        differences = {}
        for key in values | other_values:
            # A file may move. If it is edited, the key that holds its hash differs.
            may_differ = key_rules.is_free_to_change(key) or key_rules.holds_file_path(key)
            # To a dial and to the user's code, 1 and 1.0 are different values.
            is_typed = key.startswith("task.dials.") or key_rules.is_argument(key)
            compared = digest if is_typed else lambda value: value
            if compared(values.get(key)) != compared(other_values.get(key)) and not may_differ:
                differences[key] = (values.get(key), other_values.get(key))
        return differences

    def comparable_values(self, searched: frozenset[str]) -> Tree:
        """Return the values by dotted key. `searched` holds the keys that either of two spaces searches."""
        values = dotted_keys.flatten(self.to_dict(), keep=searched)
        values.pop(upgrade.SEARCHES_WITHIN_CHOICES, None)
        for key in self.ranges.keys() - set(choices.outermost(self.ranges)):
            values[key] = self.ranges[key].to_dict()
        for key in searched - self.ranges.keys():
            # In a literal space, a constant may be written like a range.
            value = values.get(key)
            values[key] = f"the constant {value}" if isinstance(value, dict) else value
        return values
