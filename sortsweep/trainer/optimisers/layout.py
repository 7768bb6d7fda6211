"""Where each parameter lies in an optimiser's flat vectors."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

ALIGNMENT_BYTES = {"cuda": 16}
"""The boundary on which each parameter starts, by device type. Other devices pack the parameters without gaps.

torch.compile assumes that a parameter which was aligned when a CUDA kernel was built is always aligned, and it reuses
that kernel for any model of the same shape. Gaps on a CPU would change the last bits of its results.
"""


class FlatLayout:
    """A vector with one slot for each tensor. A slot holds the tensor's values, followed by any zeros of padding."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        first = tensors[0]
        alignment = max(1, ALIGNMENT_BYTES.get(first.device.type, 0) // first.element_size())
        self.sizes = [tensor.numel() for tensor in tensors]
        self.slot_sizes = [math.ceil(size / alignment) * alignment for size in self.sizes]
        self._zeros = first.new_zeros(alignment)

    def flatten(self, tensors: Sequence[Tensor]) -> Tensor:
        """Copy the tensors into a new vector."""
        pieces = []
        for tensor, size, slot_size in zip(tensors, self.sizes, self.slot_sizes, strict=True):
            pieces.append(tensor.reshape(-1))
            if slot_size > size:
                pieces.append(self._zeros[: slot_size - size])
        return torch.cat(pieces)

    def split(self, vector: Tensor) -> Sequence[Tensor]:
        """Return a flat view of each tensor's values."""
        slots = vector.split(self.slot_sizes)
        if self.slot_sizes == self.sizes:
            return slots
        return [slot[:size] for slot, size in zip(slots, self.sizes, strict=True)]

    def without_padding(self, vector: Tensor) -> Tensor:
        """Return a copy of a vector as it is stored, which is the same on every device."""
        return torch.cat(list(self.split(vector)))

    def with_padding(self, stored: Tensor) -> Tensor:
        """Return the vector for which `without_padding` returned `stored`."""
        return self.flatten(stored.to(self._zeros.device).split(self.sizes))
