"""`--set key=value`, applied on top of a file."""

from collections.abc import Iterable, Mapping
from typing import Any

from sortsweep.config import dotted_keys, user_code
from sortsweep.config.problems import OVERRIDE, ConfigError, Problem, overlap
from sortsweep.config.schema import PAPER_LAMBDAS, SPELLINGS, Task
from sortsweep.config.yaml_io import Document, parse_yaml
from sortsweep.results import Tree

Overrides = Mapping[str, Any] | Iterable[str] | None
"""Values by dotted key, or `key=value` texts whose values are YAML."""

_DEFAULT_LISTS = {"curriculum.lambdas": PAPER_LAMBDAS, "task.mu": Task().mu}


def as_mapping(overrides: Overrides) -> Tree:
    if overrides is None or isinstance(overrides, Mapping):
        return dict(dotted_keys.to_plain_data(overrides or {}))
    values, problems = {}, []
    for text in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, written = (part.strip() for part in text.partition("="))
        if not equals or not key:
            problems.append(Problem(text, "needs the form key=value, such as model.width=64", OVERRIDE))
            continue
        try:
            document = parse_yaml(written, "--set")
            values[key], found = document.data, document.problems
        except ConfigError as error:
            found = error.problems
        problems += [Problem(key, problem.cause, OVERRIDE) for problem in found]
    if problems:
        raise ConfigError("--set", problems)
    return values


def apply(document: Document, overrides: Mapping[str, Any]) -> set[str]:
    """Change the document in place, and return the keys that were replaced or dropped."""
    touched = set(overrides)
    for key, value in overrides.items():
        document.problems = [found for found in document.problems if not f"{found.key}.".startswith(f"{key}.")]
        for rival in _rivals(key):
            section, name = rival.split(".")
            if rival not in overrides and isinstance(document.data.get(section), dict):
                document.data[section].pop(name, None)
                touched.add(rival)
        try:
            parent = key.rpartition(".")[0]
            if parent in _DEFAULT_LISTS and not any(
                overlap(parent, k) for k in dotted_keys.flatten(document.data) if "." in k
            ):
                dotted_keys.put(document.data, parent, list(_DEFAULT_LISTS[parent]))
            dotted_keys.put(document.data, key, value)
        except KeyError as error:
            document.problems.append(Problem(key, error.args[0], OVERRIDE))
        document.lines = {k: line for k, line in document.lines.items() if not k.startswith(f"{key}.")}
        document.lines[key] = OVERRIDE
    return touched


def _rivals(key: str) -> list[str]:
    """The keys that setting `key` drops."""
    if key in user_code.KEYS:
        return [f"{key.partition('.')[0]}.{user_code.KEYS[key][0]}"]
    if key in ("task.data", "model.init"):
        return [f"{key}_sha256"]
    for listed, generators in SPELLINGS:
        planned = ["curriculum.planned"] * (listed == "iterations")
        if key == f"curriculum.{listed}":
            return [f"curriculum.{name}" for name in generators] + planned
        if key in (f"curriculum.{name}" for name in generators):
            return [f"curriculum.{listed}", *planned]
    return []
