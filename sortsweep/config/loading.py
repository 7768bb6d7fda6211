"""Loading a recipe or a search space: the defaults, then the file, then dotted overrides.

Every problem is reported at once. A key with a bad value is noted and falls back to its default, so that the rest of
the file can still be checked.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, cast

from sortsweep import upgrade
from sortsweep.config import (
    auto_ranges,
    choices,
    dial_checks,
    dotted_keys,
    file_refs,
    ranges,
    schema,
    space_checks,
    validation,
    wandb_hints,
)
from sortsweep.config.dials import Dial
from sortsweep.config.embed_sources import embed_sources
from sortsweep.config.key_rules import file_list_keys, is_argument, is_searchable, known_keys, marked_keys
from sortsweep.config.markers import ByDial, KeywordArguments, is_section
from sortsweep.config.overrides import Overrides, apply_overrides, as_mapping, written_dial_names
from sortsweep.config.problems import ConfigError, Problem, render, short_repr
from sortsweep.config.schema import AnyRecipe, Recipe, Sweep, Task
from sortsweep.config.space import Space
from sortsweep.config.yaml_io import ANCHOR_PREFIXES, Document, parse_yaml, read_text
from sortsweep.results import Tree

Source = str | PathLike[str] | Mapping[str, Any] | Recipe
"""The path of a file, or what a file would hold."""


def load_space(source: Source, overrides: Overrides = None) -> Space:
    """Load a search space. Raise ConfigError with all of its problems."""
    return _load(source, overrides, allow_ranges=True)


def load_recipe(source: Source, overrides: Overrides = None) -> tuple[Recipe, list[str]]:
    """Load a recipe, which holds no range, and return it with the warnings about it."""
    space = load_single_point(source, overrides)
    return space.recipe_at({}), space.warnings


def load_single_point(source: Source, overrides: Overrides = None) -> Space:
    """Load a recipe as a space that has no range."""
    return _load(source, overrides, allow_ranges=False)


def load_recipe_alone(source: Source) -> Recipe:
    """Load a recipe without looking for the code, packages and files that it names. It may not be fit to train."""
    return _load(source, None, allow_ranges=False, embed=False).recipe_at({})


def with_overrides(recipe: AnyRecipe, overrides: Mapping[str, Any]) -> AnyRecipe:
    """Return a copy of a recipe with some dotted keys changed, checked as a file would be."""
    return cast(AnyRecipe, load_recipe(recipe, overrides)[0])


def written_tree(source: Source, overrides: Tree) -> Tree:
    """Return a file with its overrides, as it is written. Nothing in it has been checked."""
    document = _parse(source).document
    apply_overrides(document, overrides)
    return document.data


def _load(source: Source, overrides: Overrides, allow_ranges: bool, embed: bool = True) -> Space:
    # 1. Parse the file, and write the overrides into its tree.
    parsed = _parse(source)
    document = parsed.document
    overridden = apply_overrides(document, as_mapping(overrides))
    is_expanded = auto_ranges.expand(document)

    # 2. Walk the tree once. The schema supplies the defaults for what is left out.
    walk = _Walk(parsed, overridden, allow_ranges, embed)
    space = walk.read_space()

    # 3. Check what spans several keys.
    checker = space_checks.SpaceChecker(space, walk.problems, overridden)
    checker.check_conflicts()
    if allow_ranges:
        default_name = parsed.path.stem if parsed.path else "sweep"
        space = replace(space, sweep=checker.checked_sweep(default_name))
        if is_expanded:
            # The name is written out, so that a copy of the file under another name is the same sweep.
            expanded = document.data | {"sweep": {"name": space.sweep.name} | document.data["sweep"]}
            space = replace(space, expanded=expanded)
    elif embed:
        checker.refuse_ranges("Fix it with --set, or run `tune` and then `best`")
    else:
        checker.refuse_ranges("This is a search space: run `tune`, and load the recipe that `best` writes")
    if checker.problems:
        raise ConfigError(parsed.label, checker.problems, document.lines)

    # 4. Warn about what is allowed but probably not meant.
    warnings = [*walk.warnings, *checker.warnings, *space_checks.recipe_warnings(space, walk.tree, overridden)]
    return replace(space, warnings=render(parsed.label, warnings, document.lines))


@dataclass(frozen=True)
class _ParsedSource:
    document: Document
    label: str = "config"
    """What messages call the source."""
    path: Path | None = None
    literal: bool = False
    """See `Space.literal`. A Recipe is literal too, since whatever its arguments hold is meant as it is."""
    literal_options: bool = False
    """Whether the options of a choice are taken as they are. See `upgrade.stored_space`."""


def _parse(source: Source) -> _ParsedSource:
    """Turn a source into a tree of plain data. Raise ConfigError if it cannot be a sortsweep file at all."""
    if isinstance(source, Recipe):
        parsed = _ParsedSource(Document(dotted_keys.to_plain_data(source.to_dict())), literal=True)
    elif isinstance(source, Mapping):
        parsed = _ParsedSource(Document(dotted_keys.to_plain_data(source)))
    else:
        path = Path(source)
        text = read_text(path)
        document = parse_yaml(text, str(path))
        literal, literal_options = upgrade.stored_space(text, document.data)
        file_refs.follow_moved_files(document.data, near=path)
        parsed = _ParsedSource(document, label=str(path), path=path, literal=literal, literal_options=literal_options)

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

    def __init__(self, parsed: _ParsedSource, overridden: set[str], allow_ranges: bool, embed: bool) -> None:
        data = parsed.document.data
        self.tree = {name: value for name, value in data.items() if not str(name).startswith(ANCHOR_PREFIXES)}
        self.aliases = parsed.document.aliases
        self.folder = parsed.path.parent if parsed.path else Path()
        self.literal = parsed.literal
        self.literal_options = parsed.literal_options
        self.overridden = overridden
        self.allow_ranges = allow_ranges
        self.embed = embed

        # The task's dials decide which keys a file may have, and the types of some, so they are read first.
        self.dial_names = written_dial_names(self.tree)
        self.dials = _valid_dials(self.tree) if self.dial_names else []
        self.kind = schema.recipe_class(self.tree)

        self.ranges: dict[str, ranges.Range] = {}
        self.ties: dict[str, ranges.Tie] = {}
        self.problems = list(parsed.document.problems)
        self.warnings: list[Problem] = []

    def read_space(self) -> Space:
        valid = self._read_section("", self.tree)
        sweep = Sweep.model_validate(self.kind.sweep_defaults | valid.pop("sweep", {}))
        self._warn_of_shared_anchors()
        return Space(
            sweep=sweep,
            kind=self.kind,
            base=self.kind.model_validate(valid).model_dump(),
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
            field = None if "." in str(name) else known_keys().get(key)
            refusal = validation.refusal(key, self.kind, self.dial_names)
            if field is None:
                self.problems.append(validation.unknown_key(key, section_key, self.kind, self.dial_names))
            elif value is None and (_may_be_left_blank(key) or refusal):
                continue
            elif refusal:
                self.problems.append(Problem(key, refusal))
            elif is_section(field) and isinstance(value, dict):
                valid[name] = self._read_section(key, value)
            elif not self._has_decimal_comma(key):
                value, problems = self._read_key(key, value)
                if problems:
                    self.problems += problems
                    self._forget_ranges_and_ties_in(key)
                else:
                    valid[name] = value
        if self.embed:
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

        def read_items(list_key: str, items: list[Any]) -> list[Any]:
            return [read(f"{list_key}.{index}", item) for index, item in enumerate(items)]

        def read_dial_entry(name: str, entry: Any) -> Any:
            if name not in self.dial_names:
                problems.append(dial_checks.unknown_dial(key, name, self.dial_names))
                return None
            return read_items(f"{key}.{name}", entry) if isinstance(entry, list) else read(f"{key}.{name}", entry)

        if isinstance(value, list) and is_searchable(key):
            value = read_items(key, value)
        elif key in marked_keys(ByDial) and ranges.is_mapping_by_dial(value, self.dial_names):
            value = {name: read_dial_entry(name, entry) for name, entry in value.items()}
        elif isinstance(value, dict) and key in marked_keys(KeywordArguments):
            value = {name: read(f"{key}.{name}", argument) for name, argument in value.items()}
        else:
            value = read(key, value)
        return value, problems or validation.problems_with(key, value, has_named_dials=bool(self.dial_names))

    def _read_value(self, key: str, value: Any) -> Any:
        """Read a value that may be a range or a tie. Raise _BadValue if it is a wrong one."""
        try:
            if is_argument(key):
                return self._read_argument(key, value)
            return self._read_typed_value(key, value)
        except ValueError as error:
            raise _BadValue(Problem(key, str(error))) from None

    def _read_typed_value(self, key: str, value: Any) -> Any:
        """Read a value whose type the schema gives. A searchable key takes no mapping, so one is a range or a tie."""
        if is_searchable(key):
            ranges.refuse_call_syntax(value)
            if ranges.looks_like_tie(value):
                return self._take_tie(key, value)
            if isinstance(value, dict):
                return self._take_range(key, value)
            return value

        if key == "task.dials":
            return value  # Its own type explains a range, and a dial may have the name `low`.
        # In a mapping of files, `values` or `min` may be the name of a file.
        has_range_word = ranges.looks_like_range(value) and key not in file_list_keys()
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
        if not is_searchable(key):
            raise _cannot_be_searched(key)
        range_ = ranges.read_range(key, written, self.dials)
        self.ranges[key] = range_
        if isinstance(range_, ranges.Choice) and is_argument(key) and self.allow_ranges:
            return self._read_options(key, range_)[0]
        return range_.extremes[0]

    def _read_options(self, key: str, choice: ranges.Choice) -> list[Any]:
        """Note the ranges within a choice of arguments, and return its options with their first values."""
        options = list(choice.values)
        if not self.literal_options:
            return [self._read_value(choices.option_key(key, index), option) for index, option in enumerate(options)]
        if ranges.holds_a_range(options):
            fix = "To search it in a new sweep, remove the file's first line"
            self.warnings.append(
                Problem(key, f"holds a range, which is passed on as it is in this stored space. {fix}")
            )
        return options

    def _take_tie(self, key: str, written: Tree) -> Any:
        """Note a tie, and return the value that follows from its source's first value."""
        if not is_searchable(key):
            raise ValueError("cannot follow another key: the task is fixed within a sweep. Give its value")
        if any(key.startswith(f"{searched}.") for searched in self.ranges):
            raise ValueError("cannot follow another key, since it stands within `values`. Give its value")
        tie, value = ranges.read_tie(key, written, self.tree, self.dials)
        self.ties[key] = tie
        return value

    def _forget_ranges_and_ties_in(self, key: str) -> None:
        """Forget what a bad key held. The key falls back to its default, which may have no place for them."""
        self.ties = {other: tie for other, tie in self.ties.items() if not dotted_keys.overlap(other, key)}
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


def _valid_dials(tree: Tree) -> list[Dial]:
    """Return the file's named dials, or none if they have a problem. The walk reports that when it gets there."""
    try:
        return Task(dials=tree["task"]["dials"]).all_dials()
    except ValueError:
        return []


def _may_be_left_blank(key: str) -> bool:
    """Return whether a key is a heading for indented lines, so that with none beneath it, it keeps its default."""
    is_heading = is_section(known_keys()[key]) or key in marked_keys(KeywordArguments)
    return is_heading or key in ("sweep.start_from", "task.dials")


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
