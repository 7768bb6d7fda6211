"""Pacing a dataset: the order in which its examples open, and the batch that each step takes from the open ones.

Training and `Schedule.sampler` both call these functions, so they give the same batches. This module imports no torch.
"""

import math
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

# These tags keep the two uses of one seed independent.
_OPENING_STREAM = 1
_PASS_STREAM = 2


def opening_order(difficulty: ArrayLike, order: str, seed: int) -> np.ndarray:
    """Return the indices of the examples in the order in which they open. A seeded shuffle breaks ties.

    Args:
        difficulty: One number for each example. Larger is harder.
        order: `easy_first`, `hard_first` or `random`.
        seed: The recipe's seed.
    """
    values = np.asarray(difficulty, dtype=np.float64)
    shuffled = np.random.default_rng([_OPENING_STREAM, seed]).permutation(len(values))
    if order == "random":
        return shuffled
    sign = {"easy_first": 1, "hard_first": -1}[order]
    return shuffled[np.argsort(sign * values[shuffled], kind="stable")]


def open_count(share: float, total: int) -> int:
    """Return ceil(share * total), and at least 1. The share is read as a decimal, since in floats 0.07 * 100 > 7."""
    return min(max(math.ceil(Fraction(str(share)) * total), 1), total)


def batch_indices(opened: np.ndarray, share: float, batch_size: int, seed: int, position: int, step: int) -> np.ndarray:
    """Return the indices of one step's batch.

    A window's batches are consecutive slices of an endless series of shuffled passes over the open examples. Every
    batch is therefore full, and one may span several passes.

    Args:
        opened: The result of `opening_order`.
        share: The part of `opened`, from its start, that is open.
        batch_size: The number of indices to return.
        seed: The recipe's seed.
        position: The window's position, counted from 1.
        step: The step, counted from the start of the window.
    """
    count = open_count(share, len(opened))
    pass_number, offset = divmod(step * batch_size, count)
    pieces = []
    missing = batch_size
    while missing > 0:
        piece = _shuffled_pass(count, seed, position, pass_number)[offset : offset + missing]
        pieces.append(piece)
        missing -= len(piece)
        pass_number += 1
        offset = 0
    return opened[np.concatenate(pieces)]


@lru_cache(maxsize=16)  # With replay, the passes of several shares are in use at once.
def _shuffled_pass(count: int, seed: int, position: int, pass_number: int) -> np.ndarray:
    """Return a permutation of range(count), in the smallest type that holds it, since it stays in the cache."""
    rng = np.random.default_rng([_PASS_STREAM, position, pass_number, count, seed])
    return rng.permutation(count).astype(np.min_scalar_type(count))
