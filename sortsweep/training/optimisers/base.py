"""What every optimiser has: the parameters as views of one vector, and state that can be stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from sortsweep.config.schema import Training
from sortsweep.store.windows import Arrays

Differentiate = Callable[[], tuple[Tensor, Tensor]]
"""The loss at the current weights, and its gradient as one vector in the order of `parameters`."""


class Optimiser(ABC):
    def __init__(self, parameters: list[nn.Parameter], training: Training) -> None:
        self.parameters, self.training = parameters, training
        self.weights = flatten([parameter.detach() for parameter in parameters])
        nn.utils.vector_to_parameters(self.weights, parameters)
        self.tensors: dict[str, Tensor] = {}
        """The state, which is only ever changed in place."""

    @abstractmethod
    def step(self, differentiate: Differentiate, lr: float, count: int) -> Tensor:
        """Update the weights, and return the loss before the update. `count` steps came before."""

    def state(self) -> Arrays:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.tensors.items()}

    def restore(self, state: Arrays) -> None:
        for name, tensor in self.tensors.items():
            tensor.copy_(torch.tensor(state[name]))

    def release(self) -> None:
        """Give each parameter its own memory: kernels round by alignment, and a loaded model must match."""
        for parameter in self.parameters:
            parameter.data, parameter.grad = parameter.data.clone(), None

    def bounded(self, size: float) -> float:
        """A step too large for the dtype is a divergence like any other, rather than an overflow error."""
        return size if size <= 1e-6 * torch.finfo(self.weights.dtype).max else torch.inf  # libraries scale it up


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])
