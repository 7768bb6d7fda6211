"""Dotted keys into nested data: `curriculum.lambdas.1`."""

from collections.abc import Mapping
from typing import Any

from sortsweep.results import Tree


def _index(container: Any, part: str) -> Any:
    if isinstance(container, dict):
        return part
    if isinstance(container, list) and part.isdecimal() and int(part) < len(container):
        return int(part)
    size = f"a list of {len(container)}, counted from 0" if isinstance(container, list) else "a single value"
    raise KeyError(f"there is no `{part}` in {size}")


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
