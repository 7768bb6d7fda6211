"""Checks of a whole search space, which loading makes once it has read each key."""

import random
from collections.abc import Collection
from dataclasses import replace

from sortsweep.config import budget, checks, choices, dotted_keys, validation
from sortsweep.config.fields import valid_name
from sortsweep.config.key_rules import keys_of, marked_keys
from sortsweep.config.markers import NamesCode
from sortsweep.config.problems import Problem, closest_match, short_repr
from sortsweep.config.samplers import SAMPLERS
from sortsweep.config.schema import Recipe, Sweep, Task
from sortsweep.config.space import Params, Space
from sortsweep.config.unused_keys import unused_keys
from sortsweep.results import Tree

MAX_TRIALS = 10**6
_RECIPES_TO_WARN_ABOUT = 8
_RECIPES_TO_FIND_A_USE = 64
_ALWAYS_WRITTEN = (
    "seed",
    "task.dtype",
    "training.eps",
    "training.compile",
    "evaluation.per_pixel",
    "curriculum.control",
)
"""Keys that every recipe and space that sortsweep writes has, and that a person hardly ever writes all of."""


class SpaceChecker:
    """Adds the problems that span several keys to those of the single keys."""

    def __init__(self, space: Space, key_problems: list[Problem], overridden: set[str]) -> None:
        self.space = space
        self.recipe = space.kind.model_validate(space.base)
        self.overridden = overridden
        # These keys fell back to their defaults. A conflict with such a default is not the user's mistake.
        self.invalid_keys = [problem.key for problem in key_problems]
        self.problems = list(key_problems)
        self.warnings: list[Problem] = []

    def check_conflicts(self) -> None:
        """Note the values that are valid alone, but not together."""
        space = self.space
        if dotted_keys.overlaps_any("task.dials", self.invalid_keys):
            return  # No schedule can be judged without its dials.
        conflicts = [
            *_recipe_conflicts(space),
            *_ranges_out_of_bounds(space),
            *checks.sweep_conflicts(space.sweep, self.recipe),
        ]
        self.problems += [conflict for conflict in conflicts if not conflict.touches(self.invalid_keys)]

    def refuse_ranges(self, fix: str) -> None:
        """Note every range as a problem, for a file that must be a recipe."""
        cause = f"is a range, but a recipe needs one value. {fix}"
        self.problems += [Problem(key, cause) for key in self.space.ranges]

    def checked_sweep(self, default_name: str) -> Sweep:
        """Check that the sweep can run, and return it with its name, objective and start points in standard form."""
        sweep = self.space.sweep
        name = sweep.name or default_name
        try:
            valid_name(name)
        except ValueError as error:
            self.problems.append(Problem("sweep.name", str(error)))
        self._check_ranges()
        self._check_trial_count()

        points = [self._read_start_point(index) for index in range(len(sweep.start_from))]
        start_from = [point for point in points if point]
        objective = sweep.objectives[0] if len(sweep.objectives) == 1 else sweep.objective
        return sweep.model_copy(update={"name": name, "start_from": start_from, "objective": objective})

    def _check_ranges(self) -> None:
        walks_grid = SAMPLERS[self.space.sweep.sampler].walks_grid
        for key, range_ in self.space.ranges.items():
            # A recipe embeds the text of one file only, so the trials cannot choose among several.
            if key in marked_keys(NamesCode) and any(".py:" in name for name in range_.extremes):
                self.problems.append(Problem(key, "can list installed classes only. Put the file on PYTHONPATH"))
            if walks_grid and range_.size is None:
                self.problems.append(Problem(key, "is continuous, so it has no grid. Add `step`, or list `values`"))

    def _check_trial_count(self) -> None:
        trials = self.space.trials
        # A literal space is a stored one, and must open, whatever its size.
        if trials > MAX_TRIALS and not self.space.literal:
            cause = f"{trials:,} trials are above the limit of {MAX_TRIALS:,}. Ask for fewer, as with `trials: 100`"
            self.problems.append(Problem("sweep.trials", cause, involves=("sweep.sampler",)))

    def _read_start_point(self, index: int) -> Params:
        """Return the valid values of one point of `sweep.start_from`, by dotted key."""
        searched = self.space.ranges
        written = dotted_keys.flatten(self.space.sweep.start_from[index], keep=frozenset(searched))
        point: Params = {}
        for key, value in written.items():
            place = f"sweep.start_from.{index}.{key}"
            is_overridden = dotted_keys.overlaps_any(key, self.overridden)
            if is_overridden and key not in searched:
                self.warnings.append(Problem(place, "is left out, since --set fixes the key"))
                continue
            try:
                point |= self._params_for(key, value, point)
            except ValueError as error:
                if not dotted_keys.overlaps_any(key, self.invalid_keys):
                    other_fix = ", or add --set 'sweep.start_from=[]'" if is_overridden else ""
                    self.problems.append(Problem(place, f"{error}{other_fix}"))
        return point

    def _params_for(self, key: str, value: object, point: Params) -> Params:
        """Return what to add to `point` so that `key` has `value`. Raise ValueError unless its range holds that."""
        searched = self.space.ranges
        if key not in searched:
            guess = closest_match(key, searched)
            fix = f"Did you mean `{guess}`?" if guess else "Remove it"
            raise ValueError(f"is not searched. {fix}")
        value = validation.coerce(key, value, Task(dials=self.recipe.task.dials).all_dials())
        params = choices.params_for(searched, key, value)
        if params is None:
            raise ValueError(f"{short_repr(value)} is outside {searched[key].to_dict()}. Widen the range")
        params |= choices.options_needed(searched, key)
        for other_key, other_value in params.items():
            if point.get(other_key, other_value) != other_value:
                raise ValueError(f"needs another value of {other_key} than this point has. Remove one of the two")
        return params


def _recipe_conflicts(space: Space) -> list[Problem]:
    """Return why no recipe of the space can be built. A conflict at some points is no error: sweeps skip those."""
    if space.ranges and space.sample(1):
        return []
    conflicts = checks.conflicts(space.recipe_at({}))
    if conflicts or not space.ranges:
        return conflicts
    # The base recipe can be built, but none of the sampled ones. Explain one of those.
    drawn = space.recipe_at(space.draw(random.Random(0)))
    return [
        replace(conflict, cause=f"hardly any point can be built. At one of them: {conflict.cause}")
        for conflict in checks.conflicts(drawn)
    ]


def _ranges_out_of_bounds(space: Space) -> list[Problem]:
    """Return a problem for each range that reaches beyond its fixed bounds, such as a dial's, even if only in part."""
    problems = []
    for key, range_ in space.ranges.items():
        if not dotted_keys.is_within(key, "curriculum"):
            continue
        for value in range_.extremes:
            for problem in checks.values_out_of_bounds(space.recipe_at({key: value})):
                has_searched_bound = any(other in space.ranges for other in problem.involves)
                if dotted_keys.overlap(problem.key, key) and not has_searched_bound:
                    problems.append(problem)
    return problems


def recipe_warnings(space: Space, written: Tree, overridden: set[str]) -> list[Problem]:
    """Return the warnings about a few of the space's recipes. `written` is the file with its overrides."""
    recipes = space.sample(_RECIPES_TO_WARN_ABOUT)
    by_key = {}
    for recipe in recipes:
        for warning in budget.with_any_length(recipe).preset.warnings():
            by_key[warning.key] = warning

    chosen = [*overridden, *space.ranges, *space.ties]
    if not _is_written_in_full(written, space.kind):
        chosen += map(str, written)
    unused = _unused_in_all(recipes, written, chosen)
    if unused:
        # The key may have an effect at only a few points.
        unused = _unused_in_all(space.sample(_RECIPES_TO_FIND_A_USE), written, chosen)
    return [*by_key.values(), *unused]


def _is_written_in_full(written: Tree, kind: type[Recipe]) -> bool:
    """Return whether a file has all its defaults, as sortsweep writes it. Nobody chose each key of such a file."""
    return all(dotted_keys.has(written, key) for key in _ALWAYS_WRITTEN if key in keys_of(kind))


def _unused_in_all(recipes: list[Recipe], written: Tree, chosen: Collection[str]) -> list[Problem]:
    """Return a warning for each key that the user gave a value, and that has an effect in none of the recipes."""
    first, *others = [unused_keys(recipe) for recipe in recipes]
    warnings = []
    for key, reason in first.items():
        has_value = dotted_keys.has(written, key) and dotted_keys.get(written, key) is not None
        if has_value and dotted_keys.overlaps_any(key, chosen) and all(key in unused for unused in others):
            warnings.append(Problem(key, f"has no effect, since {reason}"))
    return warnings
