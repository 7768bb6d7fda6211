"""What every optimiser has: the parameters as views of one vector, and state that can be stored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from sortsweep.config.schema import Training
from sortsweep.store.windows import Arrays

Differentiate = Callable[[], Sequence[Tensor]]
"""The loss at the current weights, and its gradient as one vector in the order of `parameters`."""


class Optimiser(ABC):
    def __init__(self, parameters: list[nn.Parameter], training: Training) -> None:
        self.parameters, self.training = parameters, training
        self.weights = flatten([parameter.detach() for parameter in parameters])
        nn.utils.vector_to_parameters(self.weights, parameters)
        self._slots = self.weights.split([parameter.numel() for parameter in parameters])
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

    def reattach(self) -> None:
        """User's code may give a parameter new memory, as `flatten_parameters` does on CUDA. It would stop training."""
        for parameter, slot in zip(self.parameters, self._slots, strict=True):
            if parameter.data_ptr() != slot.data_ptr():
                parameter.data = slot.view_as(parameter).copy_(parameter.detach())

    def bounded(self, size: float) -> float:
        """A step too large for the dtype is a divergence like any other, rather than an overflow error."""
        return size if size <= 1e-6 * torch.finfo(self.weights.dtype).max else torch.inf  # libraries scale it up


class Capturable(Optimiser):
    """Its `update` launches the same kernels at every step: what varies is in tensors on the device."""

    def __init__(self, parameters: list[nn.Parameter], training: Training) -> None:
        super().__init__(parameters, training)
        self.mean, self.variance = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self.tensors = {"mean": self.mean, "variance": self.variance}
        self.size, self.eps, self.shrink = (self.weights.new_zeros(()) for _ in range(3))
        self.update: Callable[[Tensor], Sequence[Tensor]] = self._update

    @abstractmethod
    def _update(self, gradient: Tensor) -> tuple[()]: ...

    def _set(self, size: float, eps: float, lr: float) -> None:
        self.size.fill_(-self.bounded(size))
        self.eps.fill_(eps)
        if self.training.weight_decay:
            self.shrink.fill_(1 - self.bounded(lr * self.training.weight_decay))


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])
