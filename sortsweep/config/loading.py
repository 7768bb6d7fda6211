"""Defaults, then the file, then overrides; every problem is reported at once."""

import json
import random
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from sortsweep.config import checks, dotted_keys, embed_sources, validation, wandb_hints
from sortsweep.config.fields import valid_name
from sortsweep.config.overrides import Overrides, apply, as_mapping
from sortsweep.config.problems import ConfigError, Problem, closest_match, overlap, render, short_repr
from sortsweep.config.ranges import (
    Range,
    Tie,
    is_only_a_range,
    looks_like_range,
    looks_like_tie,
    read_range,
    read_tie,
    refuse_call,
)
from sortsweep.config.samplers import SAMPLERS
from sortsweep.config.schema import ARGUMENTS, File, Recipe, Sweep
from sortsweep.config.space import Params, Space
from sortsweep.config.yaml_io import ANCHOR_PREFIXES, Document, parse_yaml, read_text
from sortsweep.results import Tree

Source = str | PathLike[str] | Mapping[str, Any] | Recipe
"""A file, or what it would hold."""

MAX_TRIALS = 10**6
STORED_BY_0_1 = "The search space as run, defaults filled in."
"""Begins the spaces in which an argument's inner mappings and texts were never ranges."""
_LISTS = ("curriculum.lambdas", "curriculum.iterations", "curriculum.lrs", "training.betas")
_LAMBDAS = ("curriculum.lambdas", "curriculum.start", "curriculum.end")


def load_space(source: Source, overrides: Overrides = None) -> Space:
    return _Loader(source, overrides).load(allow_ranges=True)


def load_recipe(source: Source, overrides: Overrides = None) -> tuple[Recipe, list[str]]:
    """The recipe, and warnings about it."""
    space = _Loader(source, overrides).load(allow_ranges=False)
    return space.recipe_at({}), space.warnings


def with_overrides(recipe: Recipe, overrides: Mapping[str, Any]) -> Recipe:
    return load_recipe(recipe, overrides)[0]


class _Loader:
    def __init__(self, source: Source, overrides: Overrides) -> None:
        if isinstance(source, Recipe | Mapping):
            self.path, self.label = None, "config"
            data = source.to_dict() if isinstance(source, Recipe) else dict(source)
            self.document = Document(dotted_keys.to_plain_data(data))
            self.literal = isinstance(source, Recipe)
        else:
            self.path = Path(source)
            self.label = str(self.path)
            self.document = parse_yaml(text := read_text(self.path), self.label)
            self.literal = text.startswith(f"# {STORED_BY_0_1}")
        if self.document.data is None:
            self.document.data = {}
        if not isinstance(self.document.data, dict):
            cause = f"needs `key: value` lines, but holds {short_repr(self.document.data)}"
            raise ConfigError(self.label, [Problem("", cause, 1)])
        if problem := wandb_hints.recognise(self.document.data):
            raise ConfigError(self.label, [problem])
        self.overridden = apply(self.document, as_mapping(overrides))
        self.problems = self.document.problems
        self.ranges: dict[str, Range] = {}
        self.ties: dict[str, Tie] = {}
        self.doubts: list[Problem] = []

    def load(self, allow_ranges: bool) -> Space:
        self.allow_ranges = allow_ranges
        self.given = {k: v for k, v in self.document.data.items() if not str(k).startswith(ANCHOR_PREFIXES)}
        data = self.read_section(self.given, "")
        self.problems += embed_sources.embed_sources_in(
            data, self.given, self.path.parent if self.path else Path(), self.overridden
        )
        file, ties = (
            File.model_validate(data),
            {key: tie for key, tie in self.ties.items() if any(overlap(tie.source, k) for k in self.ranges)},
        )
        # Sorted, so that the order of a file's keys changes nothing about its sweep.
        space = Space(file.sweep, file.model_dump(exclude={"sweep"}), dict(sorted(self.ranges.items())), ties=ties)
        for keys in self.document.aliases.values():
            first, *others = [key for key in keys if key in self.ranges and key not in self.overridden] or [""]
            cause = (
                f"shares an anchor with {first}, but is drawn apart from it. For one value, write {{same_as: {first}}}"
            )
            self.doubts += [Problem(key, cause) for key in others]
        broken = [problem.key for problem in self.problems]
        found = [*self.conflicts(space), *checks.sweep_conflicts(space.sweep)]
        self.problems += [problem for problem in found if not problem.touches(broken)]
        if allow_ranges:
            space = replace(space, sweep=self.read_sweep(space, broken))
        else:
            cause = "is a range, but a recipe needs one value. Fix it with --set, or run `tune` and then `best`"
            self.problems += [Problem(key, cause) for key in self.ranges]
        if self.problems:
            raise ConfigError(self.label, self.problems, self.document.lines)
        doubts = {doubt.key: doubt for recipe in space.sample(8) for doubt in checks.doubts(recipe)}
        return replace(
            space,
            literal=self.literal,
            warnings=render(self.label, [*self.doubts, *doubts.values()], self.document.lines),
        )

    def read_section(self, section: Tree, parent: str) -> Tree:
        """The section's valid keys, each range replaced by one of its values."""
        valid = {}
        for name, value in section.items():
            key = f"{parent}.{name}" if parent else str(name)
            field = None if "." in str(name) else validation.known_keys().get(key)
            if field is None:
                self.problems.append(validation.unknown_key(key, parent))
            elif value is None and (validation.is_section(field) or key in (*ARGUMENTS, "sweep.start_from")):
                continue
            elif validation.is_section(field) and isinstance(value, dict):
                valid[name] = self.read_section(value, key)
            elif not any(overlap(key, problem.key) and "comma" in problem.cause for problem in self.problems):
                try:
                    value = self.take_ranges(key, value)
                except ValueError:
                    continue
                if problems := validation.explain(key, value):
                    self.problems += problems
                    self.ranges = {k: r for k, r in self.ranges.items() if not overlap(k, key)}
                else:
                    valid[name] = value
        return valid

    def take_ranges(self, key: str, value: Any) -> Any:
        """Raises ValueError, having noted the problems."""
        children: dict[Any, Any] | None = None
        if key in _LISTS and isinstance(value, list):
            children = dict(enumerate(value))
        elif key in ARGUMENTS and isinstance(value, dict):
            children = value
        if children is None:
            return self.take_range(key, value)
        taken = {}
        for name, child in children.items():
            try:
                taken[name] = self.take_range(f"{key}.{name}", child)
            except ValueError:
                continue
        if len(taken) < len(children):
            self.ranges = {k: r for k, r in self.ranges.items() if not overlap(k, key)}
            raise ValueError(key)
        return list(taken.values()) if isinstance(value, list) else taken

    def take_range(self, key: str, value: Any) -> Any:
        is_argument = validation.is_argument(key)
        inner = is_argument and key.count(".") > 2
        try:
            if is_argument and not inner:
                _check_argument(key.split(".", 2)[2], value)
            if is_argument and self.literal and (inner or not (looks_like_range(value) or looks_like_tie(value))):
                return value
            searchable = validation.is_searchable(key)
            if searchable or is_argument:
                refuse_call(value)
            if is_argument and not searchable and looks_like_tie(value):
                raise ValueError("cannot follow another key: the task is fixed within a sweep. Give its value")
            if searchable and looks_like_tie(value):
                self.ties[key], value = read_tie(key, value, self.given)
                return value
            surely = not inner and looks_like_range(value) and "files" not in key
            if (is_range := surely or is_only_a_range(value)) and is_argument and not (surely or self.allow_ranges):
                self.doubts.append(Problem(key, "looks like a range, but here is passed on as it is"))
                return value
            if is_range or (searchable and isinstance(value, dict) and not is_argument):
                if not searchable:
                    fix = validation.SEVERAL_SEEDS if key == "seed" else "Give one value"
                    raise ValueError(f"cannot be a range: it is fixed within a sweep, so that scores compare. {fix}")
                self.ranges[key] = read_range(key, value)
                return self.ranges[key].extremes[0]
        except ValueError as error:
            self.problems.append(Problem(key, str(error)))
            raise
        if is_argument and isinstance(value, list):
            return [self.take_range(f"{key}.{index}", item) for index, item in enumerate(value)]
        if is_argument and isinstance(value, dict) and all(isinstance(name, str) and "." not in name for name in value):
            return {name: self.take_range(f"{key}.{name}", item) for name, item in value.items()}
        return value

    def conflicts(self, space: Space) -> list[Problem]:
        """A conflict at some points only is no error: the sweep leaves those points out."""
        found = checks.conflicts(space.recipe_at({}))
        for own in (name for name in space.sweep.objectives if ":" in name and not space.base["task"]["factory"]):
            self.problems.append(Problem("sweep.objective", f"{own} needs a task.factory that has that metric"))
        if space.ranges and space.sample(1):
            found = []
        elif space.ranges and not found:
            drawn = checks.conflicts(space.recipe_at(space.draw(random.Random(0))))
            found = [replace(p, cause=f"hardly any point can be built. At one of them: {p.cause}") for p in drawn]
        for key, range_ in space.ranges.items():
            for value in range_.extremes if key.startswith(_LAMBDAS) else ():
                found += [p for p in checks.conflicts(space.recipe_at({key: value})) if "task.sigma_max" in p.involves]
        return found

    def read_sweep(self, space: Space, broken: list[str]) -> Sweep:
        sweep = space.sweep
        name = sweep.name or (self.path.stem if self.path else "sweep")
        try:
            valid_name(name)
        except ValueError as error:
            self.problems.append(Problem("sweep.name", str(error)))
        for key, range_ in space.ranges.items():
            if key == "training.optimizer" and any(".py:" in name for name in range_.extremes):
                self.problems.append(Problem(key, "can list installed classes only. Put the file on PYTHONPATH"))
            if SAMPLERS[sweep.sampler].walks_grid and range_.size is None:
                self.problems.append(Problem(key, "is continuous, so it has no grid. Add `step`, or list `values`"))
        if space.trials > MAX_TRIALS and not self.literal:
            cause = (
                f"{space.trials:,} trials are above the limit of {MAX_TRIALS:,}. Ask for fewer, as with `trials: 100`"
            )
            self.problems.append(Problem("sweep.trials", cause, involves=("sweep.sampler",)))
        points = [self.read_point(space, index, broken) for index in range(len(sweep.start_from))]
        objective = sweep.objectives[0] if len(sweep.objectives) == 1 else sweep.objective
        start_from = [point for point in points if point]
        return sweep.model_copy(update={"name": name, "start_from": start_from, "objective": objective})

    def read_point(self, space: Space, index: int, broken: list[str]) -> Params:
        point = {}
        for key, value in dotted_keys.flatten(space.sweep.start_from[index], keep=frozenset(space.ranges)).items():
            overridden = any(overlap(key, other) for other in self.overridden)
            try:
                if key not in space.ranges:
                    guess = closest_match(key, space.ranges)
                    raise ValueError("is not searched. " + (f"Did you mean `{guess}`?" if guess else "Remove it"))
                value = validation.coerce(key, value)
                if value not in space.ranges[key]:
                    raise ValueError(f"{short_repr(value)} is outside {space.ranges[key].to_dict()}. Widen the range")
                point[key] = value
            except ValueError as error:
                place = f"sweep.start_from.{index}.{key}"
                if overridden and key not in space.ranges:
                    self.doubts.append(Problem(place, "is left out, since --set fixes the key"))
                elif not any(overlap(key, other) for other in broken):
                    way_on = ", or add --set 'sweep.start_from=[]'" if overridden else ""
                    self.problems.append(Problem(place, f"{error}{way_on}"))
        return point


def _check_argument(name: str, value: Any) -> None:
    if not name.isidentifier():
        raise ValueError("cannot name a Python argument")
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError(f"needs plain, finite values, but is {short_repr(value)}") from None
