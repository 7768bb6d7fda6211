"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each weight's gradient covariances.

The update is that of pytorch-optimizer's SOAP, against which it is tested. Here, weights of the same shape are stacked
and updated together, because a small model would spend over a quarter of its step on the library's many small calls.
"""

import itertools
import math

import torch
from torch import Tensor, nn

from sortsweep.trainer.optimiser_cost import SOAP_DEFAULTS, Shape
from sortsweep.trainer.optimisers.base import CapturableOptimiser, LossAndGradient
from sortsweep.trainer.optimisers.qr import orthonormal_factors
from sortsweep.trainer.schema import TrainingSection

DEFAULT_BETAS = (0.95, 0.95)


class Soap(CapturableOptimiser):
    """SOAP for weights with two dimensions or more. Biases and norms are not rotated, so they get plain Adam."""

    def __init__(self, parameters: list[nn.Parameter], training: TrainingSection) -> None:
        # Sorting puts weights of the same shape side by side in the flat vector.
        super().__init__(sorted(parameters, key=lambda parameter: parameter.shape), training)
        settings = SOAP_DEFAULTS | training.optimizer_args
        self.betas = training.betas or DEFAULT_BETAS
        self.precondition_frequency = settings["precondition_frequency"]
        self.stacks = self._build_stacks(settings["max_precondition_dim"])
        for index, stack in enumerate(self.stacks):
            for axis, covariance in stack.covariances.items():
                self.state_tensors[f"covariance.{index}.{axis}"] = covariance
            for axis, basis in stack.bases.items():
                self.state_tensors[f"basis.{index}.{axis}"] = basis

    def _build_stacks(self, max_precondition_dim: int) -> list["WeightStack"]:
        stacks = []
        start = 0
        shapes = [parameter.shape for parameter in self.parameters]
        for (shape, slot_size), group in itertools.groupby(zip(shapes, self.layout.slot_sizes, strict=True)):
            count = len(list(group))
            span = slice(start, start + count * slot_size)
            if len(shape) > 1:
                stacks.append(WeightStack(self.weights, span, count, shape, max_precondition_dim))
            start = span.stop
        return stacks

    def step(self, loss_and_gradient: LossAndGradient, lr: float, step: int) -> Tensor:
        beta_1, beta_2 = self.betas
        loss, gradient = loss_and_gradient()
        if step == 0:
            # The first gradient only sets up the bases. The weights stay as they are.
            for stack in self.stacks:
                stack.update_covariances(gradient, beta_2)
                stack.initialise_bases()
            return loss

        step_size = lr * math.sqrt(1 - beta_2**step) / (1 - beta_1**step)
        self._set_scalars(step_size=step_size, eps=self.training.eps, lr=lr)
        self._update_used(gradient)
        if step % self.precondition_frequency == 0:
            for stack in self.stacks:
                stack.refresh_bases(self.variance)
        return loss

    def update(self, gradient: Tensor) -> tuple[()]:
        beta_1, beta_2 = self.betas
        # The mean is kept in the weights' own basis, and the variance in the eigenbasis.
        self.mean.lerp_(gradient, 1 - beta_1)
        self.variance.lerp_(self._rotated(gradient).square_(), 1 - beta_2)
        direction = self._rotated(self.mean).div_(self.variance.sqrt().add_(self.eps))
        self.weights.addcmul_(self._rotated(direction, back=True), self.negative_step_size)
        if self.training.weight_decay:
            self.weights.mul_(self.decay_factor)
        for stack in self.stacks:
            stack.update_covariances(gradient, beta_2)
        return ()

    def _rotated(self, flat: Tensor, back: bool = False) -> Tensor:
        """Return a copy of a flat vector, rotated into the eigenbases or back out of them."""
        rotated = flat.clone()
        for stack in self.stacks:
            stack.rotate(rotated, back)
        return rotated


class WeightStack:
    """`count` weights of the same shape, whose slots lie side by side in the part `span` of the flat vector.

    The stack has the shape (count, *shape), so a weight's own axes are numbered from 1. Each axis that is no longer
    than `max_precondition_dim` has a covariance and an eigenbasis, both of the shape (count, side, side).
    """

    def __init__(self, weights: Tensor, span: slice, count: int, shape: Shape, max_precondition_dim: int) -> None:
        self.shape = (count, *shape)
        self.span = span
        self.weight_size = math.prod(shape)
        sides = {axis: side for axis, side in enumerate(shape, 1) if side <= max_precondition_dim}
        self.covariances = {axis: weights.new_zeros(count, side, side) for axis, side in sides.items()}
        self.bases = {axis: weights.new_zeros(count, side, side) for axis, side in sides.items()}

    def view_of(self, flat: Tensor) -> Tensor:
        """Return this stack's part of a flat vector, in the stack's shape."""
        slots = flat[self.span].view(self.shape[0], -1)
        return slots[:, : self.weight_size].view(self.shape)

    def rotate(self, flat: Tensor, back: bool = False) -> None:
        """Rotate this stack's part of a flat vector in place, into the eigenbasis or back out of it."""
        count, *sides = self.shape
        stack = self.view_of(flat)
        x = stack
        # Each round moves a weight's first axis to the end, so after the last round the axes are in order again.
        for axis, side in enumerate(sides, 1):
            x = x.reshape(count, side, -1).mT  # (count, other axes, side)
            basis = self.bases.get(axis)
            if basis is not None:
                x = torch.bmm(x, basis.mT if back else basis)
        stack.copy_(x.reshape(self.shape))

    def update_covariances(self, gradient: Tensor, beta: float) -> None:
        """Add a gradient to each axis's moving average."""
        for axis, covariance in self.covariances.items():
            rows = self.view_of(gradient).movedim(axis, 1).flatten(2)  # (count, side, other axes)
            covariance.baddbmm_(rows, rows.mT, beta=beta, alpha=1 - beta)

    def initialise_bases(self) -> None:
        """Set each basis to its covariance's eigenvectors, the largest eigenvalue first."""
        for axis, covariance in self.covariances.items():
            # `eigh` raises on NaN, and may not converge in float32.
            finite_covariance = covariance.double().nan_to_num(nan=0, posinf=0, neginf=0)
            _, eigenvectors = torch.linalg.eigh(finite_covariance)
            self.bases[axis].copy_(eigenvectors.flip(2))

    def refresh_bases(self, variance: Tensor) -> None:
        """Take one round of power iteration. The directions are sorted by eigenvalue, and their variances with them."""
        stack_variance = self.view_of(variance)
        for axis, basis in self.bases.items():
            product = torch.bmm(self.covariances[axis], basis)
            eigenvalues = (basis * product).sum(1, keepdim=True)  # (count, 1, side)
            order = eigenvalues.argsort(dim=2, descending=True, stable=True)
            basis.copy_(orthonormal_factors(product.gather(2, order.expand_as(product))))

            order_shape = [size if dim in (0, axis) else 1 for dim, size in enumerate(self.shape)]
            stack_variance.copy_(stack_variance.gather(axis, order.view(order_shape).expand(self.shape)))
