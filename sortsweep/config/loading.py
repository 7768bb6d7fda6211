"""Loading a recipe or a search space: the defaults, then the file, then dotted overrides.

Every problem is reported at once. A key with a bad value is noted and falls back to its default, so that the rest of
the file can still be checked.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from sortsweep.config import dotted_keys, ranges, schema, space_checks, validation, wandb_hints
from sortsweep.config.embed_sources import embed_sources
from sortsweep.config.markers import KeywordArguments, SearchableItems, is_section, marked_keys
from sortsweep.config.overrides import Overrides, apply_overrides, as_mapping
from sortsweep.config.problems import ConfigError, Problem, render, short_repr
from sortsweep.config.schema import File, Recipe
from sortsweep.config.space import Space
from sortsweep.config.yaml_io import ANCHOR_PREFIXES, Document, parse_yaml, read_text
from sortsweep.results import Tree

Source = str | PathLike[str] | Mapping[str, Any] | Recipe
"""The path of a file, or what a file would hold."""

VERSION_0_1_HEADER = "The search space as run, defaults filled in."
"""The comment that begins a space stored by version 0.1, which took no range from deep within an argument."""


def load_space(source: Source, overrides: Overrides = None) -> Space:
    """Load a search space. Raise ConfigError with all of its problems."""
    return _load(source, overrides, allow_ranges=True)


def load_recipe(source: Source, overrides: Overrides = None) -> tuple[Recipe, list[str]]:
    """Load a recipe, which holds no range, and return it with the warnings about it."""
    space = _load(source, overrides, allow_ranges=False)
    return space.recipe_at({}), space.warnings


def with_overrides(recipe: Recipe, overrides: Mapping[str, Any]) -> Recipe:
    """Return a copy of a recipe with some dotted keys changed, checked as a file would be."""
    return load_recipe(recipe, overrides)[0]


def _load(source: Source, overrides: Overrides, allow_ranges: bool) -> Space:
    # 1. Parse the file, and write the overrides into its tree.
    parsed = _parse(source)
    document = parsed.document
    overridden = apply_overrides(document, as_mapping(overrides))

    # 2. Walk the tree once. The schema supplies the defaults for what is left out.
    walk = _Walk(parsed, overridden, allow_ranges)
    space = walk.read_space()

    # 3. Check what spans several keys.
    checker = space_checks.SpaceChecker(space, walk.problems, overridden)
    checker.check_conflicts()
    if allow_ranges:
        default_name = parsed.path.stem if parsed.path else "sweep"
        space = replace(space, sweep=checker.checked_sweep(default_name))
    else:
        checker.refuse_ranges()
    if checker.problems:
        raise ConfigError(parsed.label, checker.problems, document.lines)

    # 4. Warn about what is allowed but probably not meant.
    warnings = [*walk.warnings, *checker.warnings, *space_checks.recipe_warnings(space)]
    return replace(space, warnings=render(parsed.label, warnings, document.lines))


@dataclass(frozen=True)
class _ParsedSource:
    document: Document
    label: str = "config"
    """What messages call the source."""
    path: Path | None = None
    literal: bool = False
    """See `Space.literal`. A Recipe is literal too, since whatever its arguments hold is meant as it is."""


def _parse(source: Source) -> _ParsedSource:
    """Turn a source into a tree of plain data. Raise ConfigError if it cannot be a sortsweep file at all."""
    if isinstance(source, Recipe):
        parsed = _ParsedSource(Document(dotted_keys.to_plain_data(source.to_dict())), literal=True)
    elif isinstance(source, Mapping):
        parsed = _ParsedSource(Document(dotted_keys.to_plain_data(source)))
    else:
        path = Path(source)
        text = read_text(path)
        literal = text.startswith(f"# {VERSION_0_1_HEADER}")
        parsed = _ParsedSource(parse_yaml(text, str(path)), label=str(path), path=path, literal=literal)

    document = parsed.document
    if document.data is None:
        document.data = {}
    if not isinstance(document.data, dict):
        cause = f"needs `key: value` lines, but holds {short_repr(document.data)}"
        raise ConfigError(parsed.label, [Problem("", cause, line=1)])
    wandb_problem = wandb_hints.recognise(document.data)
    if wandb_problem:
        raise ConfigError(parsed.label, [wandb_problem])
    return parsed


class _BadValue(Exception):
    """Carries a problem from deep within a value up to the key that holds the value."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


class _Walk:
    """One walk over a file's tree, from sections to keys to the values within them.

    The walk validates each key, takes out ranges and ties, and embeds the code and files that a section names. Each
    `_read_...` method returns its part of the tree with every range or tie replaced by one of its values, so that
    the result is an ordinary recipe.
    """

    def __init__(self, parsed: _ParsedSource, overridden: set[str], allow_ranges: bool) -> None:
        data = parsed.document.data
        self.tree = {name: value for name, value in data.items() if not str(name).startswith(ANCHOR_PREFIXES)}
        self.aliases = parsed.document.aliases
        self.folder = parsed.path.parent if parsed.path else Path()
        self.literal = parsed.literal
        self.overridden = overridden
        self.allow_ranges = allow_ranges

        self.ranges: dict[str, ranges.Range] = {}
        self.ties: dict[str, ranges.Tie] = {}
        self.problems = list(parsed.document.problems)
        self.warnings: list[Problem] = []

    def read_space(self) -> Space:
        file = File.model_validate(self._read_section("", self.tree))
        self._warn_of_shared_anchors()
        return Space(
            sweep=file.sweep,
            base=file.model_dump(exclude={"sweep"}),
            # Sorted, so that the order of a file's keys changes nothing about its sweep.
            ranges=dict(sorted(self.ranges.items())),
            literal=self.literal,
            # A tie to a fixed key is a constant, and the base already holds its value.
            ties={key: tie for key, tie in self.ties.items() if dotted_keys.overlaps_any(tie.source, self.ranges)},
        )

    def _read_section(self, section_key: str, written: Tree) -> Tree:
        """Return the valid keys of a section, and note a problem for each of the others."""
        valid = {}
        for name, value in written.items():
            key = dotted_keys.child(section_key, name)
            # A dotted name is for --set. In a file, the key must stand inside its section.
            field = None if "." in str(name) else schema.known_keys().get(key)
            if field is None:
                self.problems.append(validation.unknown_key(key, section_key))
            elif value is None and _may_be_left_blank(key):
                continue
            elif is_section(field) and isinstance(value, dict):
                valid[name] = self._read_section(key, value)
            elif not self._has_decimal_comma(key):
                value, problems = self._read_key(key, value)
                if problems:
                    self.problems += problems
                    self._forget_ranges_in(key)
                else:
                    valid[name] = value
        self.problems += embed_sources(section_key, valid, written, self.folder, self.overridden)
        return valid

    def _read_key(self, key: str, value: Any) -> tuple[Any, list[Problem]]:
        """Return the value of one key of the schema, and its problems. Each item or argument may have its own."""
        problems = []

        def read(part_key: str, part: Any) -> Any:
            try:
                return self._read_value(part_key, part)
            except _BadValue as error:
                problems.append(error.problem)
                return None

        if isinstance(value, list) and key in marked_keys(File, SearchableItems):
            value = [read(f"{key}.{index}", item) for index, item in enumerate(value)]
        elif isinstance(value, dict) and key in marked_keys(File, KeywordArguments):
            value = {name: read(f"{key}.{name}", argument) for name, argument in value.items()}
        else:
            value = read(key, value)
        return value, problems or validation.problems_with(key, value)

    def _read_value(self, key: str, value: Any) -> Any:
        """Read a value that may be a range or a tie. Raise _BadValue if it is a wrong one."""
        try:
            if schema.is_argument(key):
                return self._read_argument(key, value)
            return self._read_typed_value(key, value)
        except ValueError as error:
            raise _BadValue(Problem(key, str(error))) from None

    def _read_typed_value(self, key: str, value: Any) -> Any:
        """Read a value whose type the schema gives. A searchable key takes no mapping, so one is a range or a tie."""
        if schema.is_searchable(key):
            ranges.refuse_call_syntax(value)
            if ranges.looks_like_tie(value):
                return self._take_tie(key, value)
            if isinstance(value, dict):
                return self._take_range(key, value)
            return value

        # In a mapping of files, `values` or `min` may be the name of a file.
        has_range_word = ranges.looks_like_range(value) and key not in schema.file_list_keys()
        if has_range_word or ranges.is_only_a_range(value):
            raise _cannot_be_searched(key)
        return value

    def _read_argument(self, key: str, value: Any) -> Any:
        """Read a keyword argument, or a part of one. Here a mapping may be a range, or may be meant as it is."""
        name = key.split(".", 2)[2]
        is_nested = "." in name
        is_tie = ranges.looks_like_tie(value)
        has_range_word = ranges.looks_like_range(value)
        if not is_nested:
            _check_argument(name, value)
        if self.literal and (is_nested or not (has_range_word or is_tie)):
            return value

        ranges.refuse_call_syntax(value)
        if is_tie:
            return self._take_tie(key, value)
        # One word of a range suffices for a whole argument, unless that may be a mapping of files.
        if has_range_word and not is_nested and "files" not in name:
            return self._take_range(key, value)
        if ranges.is_only_a_range(value):
            if self.allow_ranges:
                return self._take_range(key, value)
            self.warnings.append(Problem(key, "looks like a range, but here is passed on as it is"))
            return value

        if isinstance(value, list):
            return [self._read_value(f"{key}.{index}", item) for index, item in enumerate(value)]
        # A range needs a dotted key, so there can be none beneath a name that a dotted key cannot hold.
        if isinstance(value, dict) and all(isinstance(inner, str) and "." not in inner for inner in value):
            return {inner: self._read_value(f"{key}.{inner}", item) for inner, item in value.items()}
        return value

    def _take_range(self, key: str, written: Tree) -> Any:
        """Note a range, and return its first value."""
        if not schema.is_searchable(key):
            raise _cannot_be_searched(key)
        self.ranges[key] = ranges.read_range(key, written)
        return self.ranges[key].extremes[0]

    def _take_tie(self, key: str, written: Tree) -> Any:
        """Note a tie, and return the value that follows from its source's first value."""
        if not schema.is_searchable(key):
            raise ValueError("cannot follow another key: the task is fixed within a sweep. Give its value")
        tie, value = ranges.read_tie(key, written, self.tree)
        self.ties[key] = tie
        return value

    def _forget_ranges_in(self, key: str) -> None:
        self.ranges = {other: range_ for other, range_ in self.ranges.items() if not dotted_keys.overlap(other, key)}

    def _has_decimal_comma(self, key: str) -> bool:
        """Return whether the parser found a decimal comma here. It split the value, so more errors would mislead."""
        return any(dotted_keys.overlap(key, problem.key) and "comma" in problem.cause for problem in self.problems)

    def _warn_of_shared_anchors(self) -> None:
        """Warn where a YAML anchor repeats a range. That looks like one shared value, but gives separate ranges."""
        for keys in self.aliases.values():
            searched = [key for key in keys if key in self.ranges and key not in self.overridden]
            for key in searched[1:]:
                fix = f"For one value, write {{same_as: {searched[0]}}}"
                cause = f"shares an anchor with {searched[0]}, but is drawn apart from it. {fix}"
                self.warnings.append(Problem(key, cause))


def _may_be_left_blank(key: str) -> bool:
    """Return whether a key is a heading for indented lines, so that with none beneath it, it keeps its default."""
    return (
        is_section(schema.known_keys()[key]) or key in marked_keys(File, KeywordArguments) or key == "sweep.start_from"
    )


def _cannot_be_searched(key: str) -> ValueError:
    fix = validation.SEVERAL_SEEDS if key == "seed" else "Give one value"
    return ValueError(f"cannot be a range: it is fixed within a sweep, so that scores compare. {fix}")


def _check_argument(name: str, value: Any) -> None:
    """Raise ValueError unless an argument can be passed to Python code and be stored as JSON."""
    if not name.isidentifier():
        raise ValueError("cannot name a Python argument")
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError(f"needs plain, finite values, but is {short_repr(value)}") from None
