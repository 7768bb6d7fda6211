"""Slicing and joining batches of any structure."""

from collections import UserDict, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sortsweep.trainer import batches

COUNT = 12
Pair = namedtuple("Pair", "left right")


@dataclass(frozen=True)
class Box:
    content: object


LEAVES = st.sampled_from(
    [
        torch.arange(COUNT),
        torch.arange(COUNT * 3.0).view(COUNT, 3),
        torch.tensor(2.0),
        np.array([f"word {index}" for index in range(COUNT)]),
        [f"text {index}" for index in range(COUNT)],
        [torch.ones(index) for index in range(COUNT)],
        "a constant",
        None,
    ]
)


def containers(items):
    pairs = st.tuples(items, items)
    mappings = st.dictionaries(st.sampled_from("abc"), items, min_size=1)
    return pairs | pairs.map(list) | pairs.map(Pair._make) | mappings | mappings.map(UserDict) | items.map(Box)


@settings(max_examples=60)
@given(st.recursive(LEAVES, containers, max_leaves=5), st.integers(3, COUNT - 3))
def test_the_parts_of_a_batch_join_to_that_batch(batch, cut):
    assert batches.has_rows(batch, COUNT)
    parts = [batches.take_rows(batch, rows, COUNT) for rows in (slice(0, cut), slice(cut, COUNT))]
    assert batches.has_rows(parts[0], cut)
    assert repr(batches.join(parts, [cut, COUNT - cut])) == repr(batch)


@pytest.mark.parametrize(
    "batch", [(torch.ones(30), torch.ones(COUNT)), {"graph": object()}, torch.eye(COUNT).to_sparse(), list(range(30))]
)
def test_some_batches_have_no_rows(batch):
    assert not batches.has_rows(batch, COUNT)


def test_rows_of_different_lengths_are_not_joined():
    with pytest.raises(batches.CannotJoin):
        batches.join([torch.ones(2, 3), torch.ones(4, 5)], [2, 4])


def test_a_scalar_is_averaged_over_the_examples():
    assert batches.join([{"loss": torch.tensor(1.0)}, {"loss": torch.tensor(5.0)}], [3, 1]) == {"loss": 2}
