"""Nested data, addressed by dotted keys such as `curriculum.lambdas.1`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from sortsweep.results import Tree

_MAX_ITEMS = 50_000
"""A longer sequence is not copied, since a `range` can be far larger than the memory."""


def is_within(key: str, parent: str) -> bool:
    """Return whether `key` is `parent` or lies beneath it."""
    return f"{key}.".startswith(f"{parent}.")


def overlap(first: str, second: str) -> bool:
    """Return whether two keys are equal, or one lies beneath the other."""
    return is_within(first, second) or is_within(second, first)


def overlaps_any(key: str, others: Iterable[str]) -> bool:
    return any(overlap(key, other) for other in others)


def child(parent: str, name: object) -> str:
    """Return the key of `name` beneath `parent`. The parent of a top-level key is the empty text."""
    return f"{parent}.{name}" if parent else str(name)


def sibling(key: str, name: str) -> str:
    """Return the key of `name` in the section of `key`."""
    return child(key.rpartition(".")[0], name)


def get(data: Any, key: str) -> Any:
    """Return the value at `key`. Raise KeyError if there is none."""
    for part in key.split("."):
        data = data[_index(data, part)]
    return data


def has(data: Any, key: str) -> bool:
    try:
        get(data, key)
    except KeyError:
        return False
    return True


def put(data: Tree, key: str, value: Any) -> None:
    """Set the value at `key`, and create missing mappings above it. Raise KeyError if a list has no such item."""
    *parents, last = key.split(".")
    node: Any = data
    for part in parents:
        index = _index(node, part)
        if isinstance(node, dict) and node.get(index) is None:
            node[index] = {}
        node = node[index]
    node[_index(node, last)] = value


def _index(container: Any, part: str) -> Any:
    """Turn one part of a dotted key into an index of `container`."""
    if isinstance(container, dict):
        return part
    if not isinstance(container, list):
        raise KeyError(f"there is no `{part}` in a single value")
    if not part.isdecimal() or int(part) >= len(container):
        raise KeyError(f"there is no `{part}` in a list of {len(container)}, counted from 0")
    return int(part)


def flatten(data: Mapping[str, Any], prefix: str = "", keep: frozenset[str] = frozenset()) -> Tree:
    """Return the leaves by dotted key. Lists stay whole, as do empty mappings and those whose keys are in `keep`."""
    flat: Tree = {}
    for name, value in data.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and value and key not in keep:
            flat |= flatten(value, f"{key}.", keep)
        else:
            flat[key] = value
    return flat


def to_plain_data(value: Any) -> Any:
    """Return a copy in which numpy's values, tuples, ranges and paths are as a file would have them."""
    if isinstance(value, Mapping):
        return {to_plain_data(key): to_plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        # The slice comes first because `len` overflows on a huge range.
        if len(value[: _MAX_ITEMS + 1]) > _MAX_ITEMS:
            return value
        return [to_plain_data(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value
