"""Dotted keys into nested data: `curriculum.lambdas.1`."""

import os
from collections.abc import Mapping
from typing import Any

from sortsweep.results import Tree

_MAX_ITEMS = 50_000


def _index(container: Any, part: str) -> Any:
    if isinstance(container, dict):
        return part
    if isinstance(container, list) and part.isdecimal() and int(part) < len(container):
        return int(part)
    size = f"a list of {len(container)}, counted from 0" if isinstance(container, list) else "a single value"
    raise KeyError(f"there is no `{part}` in {size}")


def get(data: Any, key: str) -> Any:
    """Raises KeyError."""
    for part in key.split("."):
        data = data[_index(data, part)]
    return data


def to_plain_data(value: Any) -> Any:
    """A copy, in which numpy's values, tuples, ranges and paths are as a file would have them."""
    if isinstance(value, Mapping):
        return {to_plain_data(key): to_plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [to_plain_data(item) for item in value] if len(value[: _MAX_ITEMS + 1]) <= _MAX_ITEMS else value
    if hasattr(value, "tolist"):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def put(data: Tree, key: str, value: Any) -> None:
    *parents, last = key.split(".")
    node: Any = data
    for part in parents:
        index = _index(node, part)
        if isinstance(node, dict) and node.get(index) is None:
            node[index] = {}
        node = node[index]
    node[_index(node, last)] = value


def flatten(data: Mapping[str, Any], prefix: str = "", keep: frozenset[str] = frozenset()) -> Tree:
    """Leaves by dotted key. Lists stay whole, as do the mappings named in `keep`."""
    flat: Tree = {}
    for name, value in data.items():
        key = f"{prefix}{name}"
        nested = isinstance(value, Mapping) and value and key not in keep
        flat |= flatten(value, f"{key}.", keep) if nested else {key: value}
    return flat
