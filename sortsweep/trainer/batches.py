"""Inputs, targets and outputs of any structure: converting, slicing and joining them.

A batch is a tensor, or a mapping, tuple, list or dataclass of batches. Anything else in it is a leaf that is passed on
as it is.
"""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

_MAX_FIELDS = 8
"""A list or tuple that is longer than this holds examples, and not the fields of a batch."""
_CONSTANTS = (str, bytes, int, float, np.generic, type(None))


class CannotJoin(Exception):
    """The parts do not have one row for each example, or their rows differ in shape."""


# Walking through a batch


def _children(batch: Any) -> dict[Any, Any] | None:
    """Return a container's items by key, index or field name, or None for a leaf."""
    # A packed sequence is a named tuple, but one of its tensors has to stay on the CPU.
    if isinstance(batch, Tensor | PackedSequence):
        return None
    if isinstance(batch, Mapping):
        return dict(batch.items())
    if isinstance(batch, list | tuple):
        return dict(enumerate(batch))
    if dataclasses.is_dataclass(batch) and not isinstance(batch, type):
        return {field.name: getattr(batch, field.name) for field in dataclasses.fields(batch)}
    return None


def with_children(batch: Any, children: dict[Any, Any]) -> Any:
    """Return a container of the same type that has other items."""
    if isinstance(batch, MutableMapping):
        # Copying keeps subclasses whose constructors differ, such as Hugging Face's outputs and BatchEncoding.
        rebuilt = copy.copy(batch)
        for key, child in children.items():
            rebuilt[key] = child
        return rebuilt
    if isinstance(batch, Mapping):
        return children
    if isinstance(batch, tuple) and hasattr(batch, "_fields"):
        return type(batch)(*children.values())
    if isinstance(batch, list | tuple):
        return type(batch)(children.values())
    rebuilt = copy.copy(batch)
    for name, child in children.items():
        object.__setattr__(rebuilt, name, child)  # The dataclass may be frozen.
    return rebuilt


def leaves(batch: Any) -> Iterator[Any]:
    children = _children(batch)
    if children is None:
        yield batch
        return
    for child in children.values():
        yield from leaves(child)


def tensors(batch: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(batch) if isinstance(leaf, Tensor)]


def map_leaves(function: Callable[[Any], Any], batch: Any) -> Any:
    children = _children(batch)
    if children is None:
        return function(batch)
    return with_children(batch, {key: map_leaves(function, child) for key, child in children.items()})


def map_tensors(function: Callable[[Tensor], Any], batch: Any) -> Any:
    return map_leaves(lambda leaf: function(leaf) if isinstance(leaf, Tensor) else leaf, batch)


def byte_count(batch: Any) -> int:
    """Return the size of the batch's dense tensors."""
    return sum(tensor.nbytes for tensor in tensors(batch) if tensor.layout == torch.strided)


def has_nan(batch: Any) -> bool:
    return any(tensor.isnan().any() for tensor in tensors(batch))


def shapes(batch: Any) -> Any:
    """Return the batch with each tensor's shape, and each other leaf's type, in its place. This is for messages."""
    if isinstance(batch, Tensor):
        return tuple(batch.shape)
    children = _children(batch)
    if children is None or len(children) > _MAX_FIELDS:
        return type(batch).__name__
    described = {key: shapes(child) for key, child in children.items()}
    return list(described.values()) if isinstance(batch, list | tuple) else described


# Converting


def as_tensors(batch: Any, dtype: torch.dtype) -> Any:
    """Turn arrays of numbers into tensors, and floats into `dtype`. Integers, such as token ids, keep their type."""

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc":
            torch_can_share = leaf.flags.writeable and all(stride >= 0 for stride in leaf.strides)
            leaf = torch.from_numpy(leaf if torch_can_share else leaf.copy())
        if isinstance(leaf, Tensor) and leaf.is_floating_point():
            return leaf.to(dtype)
        return leaf

    return map_leaves(convert, batch)


def to_device(batch: Any, device: torch.device) -> Any:
    """Move the tensors, and any other leaf that has a method `to`, such as a packed sequence or a batch of graphs."""

    def move(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            # The host need not wait for a copy to a GPU, since the GPU's later work does.
            return leaf.to(device, non_blocking=device.type == "cuda")
        return leaf.to(device) if hasattr(leaf, "to") else leaf

    return map_leaves(move, batch)


# Slicing and joining


def _lists_examples(batch: Any, count: int) -> bool:
    """Return whether the batch is a list or tuple with one item for each example, as a list of texts is."""
    if type(batch) not in (list, tuple) or len(batch) != count:
        return False
    is_fields = count <= _MAX_FIELDS and all(isinstance(item, Tensor) and item.shape[:1] == (count,) for item in batch)
    return not is_fields


def has_rows(batch: Any, count: int) -> bool:
    """Return whether everything in the batch either has one row for each of `count` examples, or is a constant."""
    if isinstance(batch, Tensor) and batch.layout != torch.strided:
        return False
    if isinstance(batch, Tensor | np.ndarray):
        return batch.ndim == 0 or len(batch) == count
    if _lists_examples(batch, count):
        return True
    children = _children(batch)
    if children is None:
        return isinstance(batch, _CONSTANTS)
    if isinstance(batch, list | tuple) and len(batch) > _MAX_FIELDS:
        return False
    return all(has_rows(child, count) for child in children.values())


def row_count(batch: Any) -> int:
    """Return the length of the batch's first tensor, or 1 if it has none."""
    return next((len(tensor) for tensor in tensors(batch) if tensor.ndim > 0), 1)


def take_rows(batch: Any, rows: slice | list[int], count: int) -> Any:
    """Return some rows of a batch for which `has_rows` holds."""
    if isinstance(batch, Tensor | np.ndarray):
        return batch[rows] if batch.ndim > 0 else batch
    if _lists_examples(batch, count):
        return batch[rows] if isinstance(rows, slice) else type(batch)(batch[row] for row in rows)
    children = _children(batch)
    if children is None:
        return batch
    return with_children(batch, {key: take_rows(child, rows, count) for key, child in children.items()})


def join(parts: Sequence[Any], counts: Sequence[int], weights: Sequence[int] | None = None) -> Any:
    """Join batches of `counts` examples into one, or raise CannotJoin.

    A scalar that differs between the parts, such as the `loss` in a model's output, is averaged. Its `weights`
    are by default the counts.
    """
    weights = weights or counts
    first = parts[0]
    if any(type(part) is not type(first) for part in parts):
        raise CannotJoin
    if isinstance(first, Tensor | np.ndarray):
        return _join_arrays(parts, counts, weights)
    if type(first) in (list, tuple) and [len(part) for part in parts] == list(counts):
        return type(first)(item for part in parts for item in part)

    children_by_part = [_children(part) or {} for part in parts]
    keys = children_by_part[0].keys()
    if any(children.keys() != keys for children in children_by_part):
        raise CannotJoin
    if keys:
        return with_children(
            first, {key: join([each[key] for each in children_by_part], counts, weights) for key in keys}
        )
    if isinstance(first, (*_CONSTANTS, list, tuple, dict)) and all(part == first for part in parts):
        return first
    if isinstance(first, float):
        return weighted_mean(parts, weights)
    raise CannotJoin


def _join_arrays(parts: Sequence[Any], counts: Sequence[int], weights: Sequence[int]) -> Any:
    first = parts[0]
    is_tensor = isinstance(first, Tensor)
    if is_tensor and first.layout != torch.strided:
        raise CannotJoin
    if all(part.shape == (count, *first.shape[1:]) for part, count in zip(parts, counts, strict=True)):
        return torch.cat(list(parts)) if is_tensor else np.concatenate(parts)
    if all(part.shape == first.shape and (part == first).all() for part in parts):
        return first
    if is_tensor and first.is_floating_point() and all(part.ndim == 0 for part in parts):
        return weighted_mean(parts, weights)
    raise CannotJoin


def weighted_mean(values: Sequence[Any], weights: Sequence[int]) -> Any:
    """Return the mean of the values that have any weight. The others may be NaN, as a mean over no token is."""
    return sum(value * weight for value, weight in zip(values, weights, strict=True) if weight) / max(sum(weights), 1)


def update_hash(content_hash: Any, batch: Any) -> None:
    """Add the values in a batch to one of hashlib's hashes. An object of an unknown type counts by its tensors."""
    for leaf in leaves(batch):
        if isinstance(leaf, Tensor):
            values = leaf.detach().cpu().to_dense().contiguous()
            content_hash.update(values.reshape(-1).view(torch.uint8).numpy().tobytes() + repr(values.shape).encode())
        elif isinstance(leaf, np.ndarray | PackedSequence):
            update_hash(content_hash, leaf.tolist() if isinstance(leaf, np.ndarray) else list(leaf))
        elif isinstance(leaf, _CONSTANTS):
            content_hash.update(repr(leaf).encode())
        else:
            update_hash(
                content_hash, [value for value in getattr(leaf, "__dict__", {}).values() if isinstance(value, Tensor)]
            )
