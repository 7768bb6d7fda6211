"""A search space: a recipe with ranges in it."""

import copy
import math
import random
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sortsweep.config import checks, dotted_keys
from sortsweep.config.ranges import Range, Tie
from sortsweep.config.samplers import SAMPLERS
from sortsweep.config.schema import Recipe, Sweep
from sortsweep.results import Tree

DEFAULT_TRIALS = 20
_DRAWS = 640
_FREE_TO_CHANGE = {"name", "trials", "seeds", "parallel", "resources", "max_disk", "stall_seconds"}

Params = Tree
"""A point of a space: one value for each searched key."""


@dataclass(frozen=True)
class Space:
    sweep: Sweep
    base: Tree
    """A whole recipe, in which each searched key holds one of its values."""
    ranges: dict[str, Range]
    warnings: list[str] = field(default_factory=list)
    literal: bool = False
    """Its arguments' inner mappings and texts are no ranges, as in a space that 0.1 stored."""
    ties: dict[str, Tie] = field(default_factory=dict)
    """The keys that follow a searched one."""

    @property
    def size(self) -> int | None:
        """The number of points; None if a range is continuous."""
        sizes = [range_.size or 0 for range_ in self.ranges.values()]
        return math.prod(sizes) or None

    @property
    def trials(self) -> int:
        return self.sweep.trials or (SAMPLERS[self.sweep.sampler].walks_grid and self.size) or DEFAULT_TRIALS

    @property
    def possible_trials(self) -> int:
        return (
            min(self.trials, self.size) if self.size and not SAMPLERS[self.sweep.sampler].leaves_space else self.trials
        )

    def recipe_at(self, params: Mapping[str, Any]) -> Recipe:
        data = copy.deepcopy(self.base)
        for key, value in params.items():
            dotted_keys.put(data, key, value)
        for key, tie in self.ties.items():
            dotted_keys.put(data, key, tie.of(dotted_keys.get(data, tie.source)))
        return Recipe.model_validate(data)

    def unbuildable_starts(self) -> list[str]:
        """Why points of `sweep.start_from` cannot be built, whatever is sampled for the keys that they leave out."""
        rng, found = random.Random(0), []
        for index, point in enumerate(self.sweep.start_from):
            tries = (self.draw(rng) | point for _ in range(200))
            if all(conflicts := checks.conflicts(self.recipe_at(params)) for params in tries):
                found.append(f"sweep.start_from.{index} cannot be built: {conflicts[0]}")
        return found

    def point(self, index: int) -> Params:
        """The `index`-th point of a finite space."""
        params = {}
        for key, range_ in self.ranges.items():
            index, digit = divmod(index, range_.size or 1)
            params[key] = range_.at(digit)
        return params

    def draw(self, rng: random.Random) -> Params:
        return {key: range_.draw(rng) for key, range_ in self.ranges.items()}

    def sample(self, count: int) -> list[Recipe]:
        """Up to `count` recipes that can be built, for checks and estimates; all of a small space."""
        rng = random.Random(0)
        if self.size and self.size <= _DRAWS:
            points = (self.point(index) for index in rng.sample(range(self.size), self.size))
        else:
            points = (self.draw(rng) for _ in range(_DRAWS))
        found = []
        for recipe in map(self.recipe_at, points):
            if not checks.conflicts(recipe):
                found.append(recipe)
            if len(found) == count:
                break
        return found

    def to_dict(self) -> Tree:
        """As a file would spell it, defaults filled in."""
        data = self.recipe_at({}).to_dict()
        for key, spelt in (self.ranges | self.ties).items():
            dotted_keys.put(data, key, spelt.to_dict())
        return {"sweep": self.sweep.model_dump() | {"trials": self.trials}, **data}

    def differences(self, other: "Space") -> dict[str, tuple[Any, Any]]:
        """(this space's, the other's) for each key in which they are different searches."""
        whole = frozenset(self.ranges) | frozenset(other.ranges)
        ours, theirs = (dotted_keys.flatten(space.to_dict(), keep=whole) for space in (self, other))
        for key in self.ranges.keys() ^ other.ranges.keys():  # 0.1 passed a range within an argument on as it was
            fixed = theirs if key in self.ranges else ours
            fixed[key] = f"the constant {fixed[key]}" if isinstance(fixed.get(key), dict) else fixed.get(key)
        return {
            key: (ours.get(key), theirs.get(key))
            for key in ours | theirs
            if ours.get(key) != theirs.get(key)
            and not (key.startswith("sweep.") and key.split(".")[1] in _FREE_TO_CHANGE)
            and not re.fullmatch(r"task\.data|model\.init|\w+\.\w*files\..*\.path", key)  # their content counts
        }
