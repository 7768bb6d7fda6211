"""Overrides such as `--set model.width=64`, which are applied on top of a file."""

import copy
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from sortsweep.config import dotted_keys
from sortsweep.config.key_rules import marked_keys
from sortsweep.config.markers import ByDial, LaysOutSchedule, NamesCode, NamesFile
from sortsweep.config.problems import OVERRIDE_LINE, ConfigError, Problem
from sortsweep.config.ranges import is_mapping_by_dial
from sortsweep.config.schema import Recipe, recipe_class
from sortsweep.config.yaml_io import Document, parse_yaml
from sortsweep.results import Tree

Overrides = Mapping[str, Any] | Iterable[str] | None
"""Values by dotted key, or `key=value` texts whose values are YAML."""


def as_mapping(overrides: Overrides) -> Tree:
    """Return overrides as plain values by dotted key. Raise ConfigError for texts that cannot be parsed."""
    if overrides is None or isinstance(overrides, Mapping):
        return dict(dotted_keys.to_plain_data(overrides or {}))
    if isinstance(overrides, str):
        overrides = [overrides]

    values = {}
    problems = []
    for text in overrides:
        key, equals_sign, written = (part.strip() for part in text.partition("="))
        if not equals_sign or not key:
            problems.append(Problem(text, "needs the form key=value, such as model.width=64", OVERRIDE_LINE))
            continue
        try:
            document = parse_yaml(written, "--set")
            values[key] = document.data
            yaml_problems = document.problems
        except ConfigError as error:
            yaml_problems = error.problems
        problems += [Problem(key, problem.cause, OVERRIDE_LINE) for problem in yaml_problems]
    if problems:
        raise ConfigError("--set", problems)
    return values


def apply_overrides(document: Document, overrides: Mapping[str, Any]) -> set[str]:
    """Change the document in place, and return the keys that were replaced or dropped."""
    changed = set(overrides)
    for key, value in overrides.items():
        # The file's value is gone, and so is whatever was wrong with it.
        document.problems = [problem for problem in document.problems if not dotted_keys.is_within(problem.key, key)]

        mapping_key = _mapping_by_dial_above(document.data, key)
        if mapping_key:
            _write_out_mapping_by_dial(document.data, mapping_key)

        for displaced in _keys_displaced_by(mapping_key or key):
            section, name = displaced.split(".")
            if displaced not in overrides and isinstance(document.data.get(section), dict):
                document.data[section].pop(name, None)
                changed.add(displaced)

        try:
            _write_out_default_list(document.data, key.rpartition(".")[0])
            dotted_keys.put(document.data, key, value)
        except KeyError as error:
            document.problems.append(Problem(key, error.args[0], OVERRIDE_LINE))

        document.lines = {other: line for other, line in document.lines.items() if not other.startswith(f"{key}.")}
        document.lines[key] = OVERRIDE_LINE
    return changed


def written_dial_names(data: Tree) -> tuple[str, ...]:
    """Return the names under `task.dials` in a file that has not been checked yet."""
    dials = dotted_keys.get(data, "task.dials") if dotted_keys.has(data, "task.dials") else None
    return tuple(str(name) for name in dials) if isinstance(dials, dict) else ()


def _mapping_by_dial_above(data: Tree, key: str) -> str | None:
    """If `key` is a dial's entry in a mapping by dial, such as `curriculum.start.digits`, return the mapping's key."""
    parent, _, name = key.rpartition(".")
    is_entry = parent in marked_keys(ByDial) and is_mapping_by_dial({name: None}, written_dial_names(data))
    return parent if is_entry else None


def _write_out_mapping_by_dial(data: Tree, key: str) -> None:
    """If the file has one setting for all dials at `key`, give it to each dial, so that one can be overridden."""
    setting = dotted_keys.get(data, key) if dotted_keys.has(data, key) else None
    dial_names = written_dial_names(data)
    if setting is not None and not is_mapping_by_dial(setting, dial_names):
        dotted_keys.put(data, key, {name: copy.deepcopy(setting) for name in dial_names})


def _keys_displaced_by(key: str) -> list[str]:
    """Return the keys that overriding `key` drops from the file, because they belong to its old value."""
    code = marked_keys(NamesCode).get(key)
    if code:
        return [dotted_keys.sibling(key, code.source)]
    file = marked_keys(NamesFile).get(key)
    if file:
        return [dotted_keys.sibling(key, file.sha256)]
    if key in marked_keys(LaysOutSchedule):
        return _schedule_keys_displaced_by(key)
    return []


def _schedule_keys_displaced_by(key: str) -> list[str]:
    """Return the keys of the other spelling, and those that only make sense with the old values."""
    markers = marked_keys(LaysOutSchedule)
    own = markers[key]
    part = own.lists or own.generates
    displaced = []
    for other, marker in markers.items():
        other_spelling = marker.generates if own.lists else marker.lists
        is_other_total = own.is_total and marker.is_total and other != key
        if part and (part in (other_spelling, marker.dropped_with) or is_other_total):
            displaced.append(other)
    return displaced


def _write_out_default_list(data: Tree, key: str) -> None:
    """If the file leaves out the list at `key`, write its default in, so that one item can be overridden."""
    if key not in _default_lists(recipe_class(data)):
        return
    written_keys = [written for written in dotted_keys.flatten(data) if "." in written]
    if not dotted_keys.overlaps_any(key, written_keys):
        dotted_keys.put(data, key, list(_default_lists(recipe_class(data))[key]))


@cache
def _default_lists(kind: type[Recipe]) -> dict[str, list[Any]]:
    defaults = dotted_keys.flatten(kind.model_validate({}).model_dump())
    return {key: value for key, value in defaults.items() if isinstance(value, list) and value}
