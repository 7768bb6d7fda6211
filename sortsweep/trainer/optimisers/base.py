"""What all optimisers share: the parameters are views of one flat vector, and the state can be stored as arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from sortsweep.store.windows import Arrays
from sortsweep.trainer.optimisers.layout import FlatLayout
from sortsweep.trainer.schema import TrainingSection

LossAndGradient = Callable[[], Sequence[Any]]
"""Returns the loss at the current weights, and its gradient as one vector in the optimiser's `layout`.

For a `LibraryOptimiser`, the gradient may be None, and then lies in each parameter's `grad`.
"""

_MOMENTS = ("mean", "variance")


class Optimiser(ABC):
    """The base class of optimisers.

    Building one moves the parameters into the vector `weights`, so that one operation can update them all. A subclass
    implements `step`, and either lists its state in `state_tensors` or overrides `state` and `restore`.
    """

    def __init__(self, parameters: list[nn.Parameter], training: TrainingSection) -> None:
        self.parameters = parameters
        self.training = training
        self.layout = FlatLayout(parameters)
        self.weights = self.layout.flatten([parameter.detach() for parameter in parameters])
        self._weight_slices = self.layout.split(self.weights)
        for parameter, weight_slice in zip(parameters, self._weight_slices, strict=True):
            parameter.data = weight_slice.view_as(parameter)
        self.unused: list[int] = []
        """The indices of the parameters that got no gradient in this step. They are neither updated nor decayed."""
        self.state_tensors: dict[str, Tensor] = {}
        """The optimiser's state, under the names with which it is stored. Change these tensors only in place."""

    @abstractmethod
    def step(self, loss_and_gradient: LossAndGradient, lr: float, step: int) -> Tensor:
        """Update the weights, and return the loss before the update. `step` is the number of earlier steps."""

    def set_mode(self, training: bool) -> None:  # noqa: B027 (most optimisers have no modes)
        """Give the parameters the values to train, or to score. They differ under a schedule-free optimiser."""

    def state(self) -> Arrays:
        """Return a copy of the optimiser's state."""
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_tensors.items()}

    def restore(self, state: Arrays) -> None:
        """Load what `state` returned."""
        for name, tensor in self.state_tensors.items():
            tensor.copy_(torch.tensor(state[name]))

    def release(self) -> None:
        """Give each parameter its own memory again, when a window's training ends.

        How a kernel rounds depends on the alignment of its memory. A model whose parameters are views of one vector
        would therefore not score exactly as the same model does after it is saved and loaded.
        """
        for parameter in self.parameters:
            parameter.data = parameter.data.clone()
            parameter.grad = None

    def reattach(self) -> None:
        """Move back into `weights` any parameter that has been given other memory, or it would stop being trained.

        A user's model may do that to its parameters. An RNN's `flatten_parameters` does it on CUDA.
        """
        for parameter, weight_slice in zip(self.parameters, self._weight_slices, strict=True):
            if parameter.data_ptr() != weight_slice.data_ptr():
                parameter.data = weight_slice.view_as(parameter).copy_(parameter.detach())

    def infinite_if_huge(self, step_size: float) -> float:
        """Replace a step size that could overflow the weights' dtype with infinity.

        The trial then diverges like any other, where torch would raise an overflow error.
        """
        # The margin is there because library optimisers scale the learning rate up.
        largest = 1e-6 * torch.finfo(self.weights.dtype).max
        return step_size if step_size <= largest else torch.inf


class CapturableOptimiser(Optimiser):
    """An optimiser with Adam's two moments, whose `update` can be captured as a CUDA graph.

    A graph launches the same kernels with the same arguments at every step. The numbers that vary from step to step
    are therefore kept in tensors on the device: `step` fills them with `_set_scalars`, and then calls `_update_used`.
    """

    def __init__(self, parameters: list[nn.Parameter], training: TrainingSection) -> None:
        super().__init__(parameters, training)
        self.mean = torch.zeros_like(self.weights)
        self.variance = torch.zeros_like(self.weights)
        self.state_tensors = {"mean": self.mean, "variance": self.variance}

        self.negative_step_size = self.weights.new_zeros(())
        self.eps = self.weights.new_zeros(())
        self.decay_factor = self.weights.new_zeros(())
        """Decoupled weight decay multiplies the weights by this factor."""

        self.graphed_update: Callable[[Tensor], Sequence[Tensor]] | None = None
        """On a GPU, `Stepper` sets this to a CUDA graph of `update`."""

    def state(self) -> Arrays:
        # The moments are stored without the padding that this device needs.
        moments = {name: self.layout.without_padding(self.state_tensors[name]) for name in _MOMENTS}
        return {name: tensor.cpu().numpy().copy() for name, tensor in (self.state_tensors | moments).items()}

    def restore(self, state: Arrays) -> None:
        for name, tensor in self.state_tensors.items():
            stored = torch.tensor(state[name])
            tensor.copy_(self.layout.with_padding(stored) if name in _MOMENTS else stored)

    @abstractmethod
    def update(self, gradient: Tensor) -> tuple[()]:
        """Change the weights and the state in place. The empty tuple stands for a graph that has no outputs."""

    def _update_used(self, gradient: Tensor) -> None:
        """Call `update`, and undo what it does to the weights and the moments of the unused parameters."""
        update = self.graphed_update or self.update
        if not self.unused:
            update(gradient)
            return
        vectors = [self.layout.split(vector) for vector in (self.weights, self.mean, self.variance)]
        spared = [pieces[index] for pieces in vectors for index in self.unused]
        copies = [piece.clone() for piece in spared]
        update(gradient)
        for piece, copy in zip(spared, copies, strict=True):
            piece.copy_(copy)

    def _set_scalars(self, step_size: float, eps: float, lr: float) -> None:
        self.negative_step_size.fill_(-self.infinite_if_huge(step_size))
        self.eps.fill_(eps)
        if self.training.weight_decay:
            self.decay_factor.fill_(1 - self.infinite_if_huge(lr * self.training.weight_decay))
