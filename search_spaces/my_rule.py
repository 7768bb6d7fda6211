"""A score rule: the vectors are to be sorted by their length."""

from collections.abc import Callable

from torch import Tensor


def build(length: int, dim: int) -> Callable[[Tensor], Tensor]:
    return lambda vectors: vectors.norm(dim=-1)
