"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each weight's gradient covariances.

The update is that of pytorch-optimizer's SOAP, against which it is tested. Here weights of one shape are
stacked, since a small model would otherwise spend over a quarter of its step on the library's many calls.
"""

import itertools
import math

import torch
from torch import Tensor, nn

from sortsweep.config.cost import SOAP_DEFAULTS, Shape
from sortsweep.config.schema import Training
from sortsweep.training.optimisers.base import Capturable, Differentiate


class Stack:
    """`count` weights of one shape that lie side by side in the flat vector. Its tensors are (count, *shape)."""

    def __init__(self, flat: Tensor, start: int, count: int, shape: Shape, largest: int) -> None:
        self.shape, self.span = (count, *shape), slice(start, start + count * math.prod(shape))
        sides = {axis: side for axis, side in enumerate(shape, 1) if side <= largest}
        self.covariances = {axis: flat.new_zeros(count, side, side) for axis, side in sides.items()}
        self.bases = {axis: flat.new_zeros(count, side, side) for axis, side in sides.items()}

    def of(self, flat: Tensor) -> Tensor:
        return flat[self.span].view(self.shape)

    def rotate(self, flat: Tensor, back: bool = False) -> None:
        """In place, into the eigenbasis or out of it. Each turn moves the first axis to the end."""
        x = flat[self.span]
        for axis, side in enumerate(self.shape[1:], 1):
            x = x.reshape(self.shape[0], side, -1).mT
            if (basis := self.bases.get(axis)) is not None:
                x = torch.bmm(x, basis.mT if back else basis)
        flat[self.span] = x.reshape(-1)

    def observe(self, gradient: Tensor, beta: float) -> None:
        for axis, covariance in self.covariances.items():
            rows = self.of(gradient).movedim(axis, 1).flatten(2)
            covariance.baddbmm_(rows, rows.mT, beta=beta, alpha=1 - beta)

    def first_bases(self) -> None:
        for axis, covariance in self.covariances.items():
            # eigh raises on NaN, and in float32 may not converge.
            self.bases[axis].copy_(torch.linalg.eigh(covariance.double().nan_to_num(0, 0, 0))[1].flip(2))

    def refresh_bases(self, variance: Tensor) -> None:
        """One round of power iteration. Directions are sorted by size, and their variances follow them."""
        for axis, basis in self.bases.items():
            product = torch.bmm(self.covariances[axis], basis)
            order = (basis * product).sum(1, keepdim=True).argsort(dim=2, descending=True, stable=True)
            basis.copy_(torch.linalg.qr(product.gather(2, order.expand_as(product)))[0])
            along = [size if dim in (0, axis) else 1 for dim, size in enumerate(self.shape)]
            self.of(variance).copy_(self.of(variance).gather(axis, order.view(along).expand(self.shape)))


class Soap(Capturable):
    """Biases and norms are not rotated, and so get Adam."""

    def __init__(self, parameters: list[nn.Parameter], training: Training) -> None:
        super().__init__(sorted(parameters, key=lambda parameter: parameter.shape), training)
        settings = SOAP_DEFAULTS | training.optimizer_args
        self.frequency, self.stacks, start = settings["precondition_frequency"], [], 0
        for shape, alike in itertools.groupby(parameter.shape for parameter in self.parameters):
            stack = Stack(self.weights, start, len(list(alike)), shape, settings["max_precondition_dim"])
            start = stack.span.stop
            if len(shape) > 1:
                self.stacks.append(stack)
        self.betas = training.betas or (0.95, 0.95)
        for index, stack in enumerate(self.stacks):
            self.tensors |= {f"covariance.{index}.{axis}": tensor for axis, tensor in stack.covariances.items()}
            self.tensors |= {f"basis.{index}.{axis}": tensor for axis, tensor in stack.bases.items()}

    def step(self, differentiate: Differentiate, lr: float, count: int) -> Tensor:
        (beta_1, beta_2), (loss, gradient) = self.betas, differentiate()
        if count:
            self._set(lr * math.sqrt(1 - beta_2**count) / (1 - beta_1**count), self.training.eps, lr)
            self.update(gradient)
        for stack in self.stacks:
            if count == 0:  # the first gradient only gives the bases
                stack.observe(gradient, beta_2)
                stack.first_bases()
            elif count % self.frequency == 0:
                stack.refresh_bases(self.variance)
        return loss

    def _update(self, gradient: Tensor) -> tuple[()]:
        beta_1, beta_2 = self.betas
        self.mean.lerp_(gradient, 1 - beta_1)
        self.variance.lerp_(self._rotated(gradient).square_(), 1 - beta_2)
        update = self._rotated(self.mean).div_(self.variance.sqrt().add_(self.eps))
        self.weights.addcmul_(self._rotated(update, back=True), self.size)
        if self.training.weight_decay:
            self.weights.mul_(self.shrink)
        for stack in self.stacks:
            stack.observe(gradient, beta_2)
        return ()

    def _rotated(self, flat: Tensor, back: bool = False) -> Tensor:
        rotated = flat.clone()
        for stack in self.stacks:
            stack.rotate(rotated, back)
        return rotated
