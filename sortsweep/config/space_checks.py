"""Checks of a whole search space, which loading makes once it has read each key."""

import random
from dataclasses import replace

from sortsweep.config import checks, dotted_keys, validation
from sortsweep.config.fields import valid_name
from sortsweep.config.markers import HoldsLambdas, NamesCode, marked_keys
from sortsweep.config.problems import Problem, closest_match, short_repr
from sortsweep.config.samplers import SAMPLERS
from sortsweep.config.schema import File, Sweep
from sortsweep.config.space import Params, Space

MAX_TRIALS = 10**6
_RECIPES_TO_WARN_ABOUT = 8


class SpaceChecker:
    """Adds the problems that span several keys to those of the single keys."""

    def __init__(self, space: Space, key_problems: list[Problem], overridden: set[str]) -> None:
        self.space = space
        self.overridden = overridden
        # These keys fell back to their defaults. A conflict with such a default is not the user's mistake.
        self.invalid_keys = [problem.key for problem in key_problems]
        self.problems = list(key_problems)
        self.warnings: list[Problem] = []

    def check_conflicts(self) -> None:
        """Note the values that are valid alone, but not together."""
        space = self.space
        for objective in space.sweep.objectives:
            is_task_metric = ":" in objective
            if is_task_metric and not space.base["task"]["factory"]:
                cause = f"{objective} needs a task.factory that has that metric"
                self.problems.append(Problem("sweep.objective", cause))
        conflicts = [*_recipe_conflicts(space), *_lambdas_above_sigma_max(space), *checks.sweep_conflicts(space.sweep)]
        self.problems += [conflict for conflict in conflicts if not conflict.touches(self.invalid_keys)]

    def refuse_ranges(self) -> None:
        """Note every range as a problem, for a file that must be a recipe."""
        cause = "is a range, but a recipe needs one value. Fix it with --set, or run `tune` and then `best`"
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
            if key in marked_keys(File, NamesCode) and any(".py:" in name for name in range_.extremes):
                self.problems.append(Problem(key, "can list installed classes only. Put the file on PYTHONPATH"))
            if walks_grid and range_.size is None:
                self.problems.append(Problem(key, "is continuous, so it has no grid. Add `step`, or list `values`"))

    def _check_trial_count(self) -> None:
        trials = self.space.trials
        # A space that version 0.1 stored must still open, whatever its size.
        if trials > MAX_TRIALS and not self.space.literal:
            cause = f"{trials:,} trials are above the limit of {MAX_TRIALS:,}. Ask for fewer, as with `trials: 100`"
            self.problems.append(Problem("sweep.trials", cause, involves=("sweep.sampler",)))

    def _read_start_point(self, index: int) -> Params:
        """Return the valid values of one point of `sweep.start_from`, by dotted key."""
        searched = self.space.ranges
        written = dotted_keys.flatten(self.space.sweep.start_from[index], keep=frozenset(searched))
        point = {}
        for key, value in written.items():
            place = f"sweep.start_from.{index}.{key}"
            is_overridden = dotted_keys.overlaps_any(key, self.overridden)
            if is_overridden and key not in searched:
                self.warnings.append(Problem(place, "is left out, since --set fixes the key"))
                continue
            try:
                point[key] = self._value_within_range(key, value)
            except ValueError as error:
                if not dotted_keys.overlaps_any(key, self.invalid_keys):
                    other_fix = ", or add --set 'sweep.start_from=[]'" if is_overridden else ""
                    self.problems.append(Problem(place, f"{error}{other_fix}"))
        return point

    def _value_within_range(self, key: str, value: object) -> object:
        """Return `value` in the key's type. Raise ValueError unless the key's range holds it."""
        searched = self.space.ranges
        if key not in searched:
            guess = closest_match(key, searched)
            fix = f"Did you mean `{guess}`?" if guess else "Remove it"
            raise ValueError(f"is not searched. {fix}")
        value = validation.coerce(key, value)
        if value not in searched[key]:
            raise ValueError(f"{short_repr(value)} is outside {searched[key].to_dict()}. Widen the range")
        return value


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


def _lambdas_above_sigma_max(space: Space) -> list[Problem]:
    """Return a problem for each range of lambdas that reaches above `task.sigma_max`, even if only in part."""
    problems = []
    for key, range_ in space.ranges.items():
        if dotted_keys.overlaps_any(key, marked_keys(File, HoldsLambdas)):
            for value in range_.extremes:
                conflicts = checks.conflicts(space.recipe_at({key: value}))
                problems += [conflict for conflict in conflicts if "task.sigma_max" in conflict.involves]
    return problems


def recipe_warnings(space: Space) -> list[Problem]:
    """Return the warnings about a few of the space's recipes, at most one for each key."""
    by_key = {}
    for recipe in space.sample(_RECIPES_TO_WARN_ABOUT):
        for warning in checks.warnings(recipe):
            by_key[warning.key] = warning
    return list(by_key.values())
