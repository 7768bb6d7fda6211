"""Adam on one flat vector, and the learning rate within a window."""

import math

import torch
from torch import Tensor, nn

BETA_1, BETA_2 = 0.9, 0.999


def learning_rate(peak: float, step: int, steps: int, iteration_steps: int) -> float:
    """Linear warm-up for one iteration, at most a tenth of the window; then a cosine to zero."""
    warm_up = min(iteration_steps, steps // 10)
    if step < warm_up:
        return peak * (step + 1) / warm_up
    return peak * (1 + math.cos(math.pi * (step - warm_up) / (steps - warm_up))) / 2


class FlatAdam:
    """`torch.optim.Adam`'s update, with every parameter a view of one vector.

    A step is then six operations whatever the model. With `torch.optim`, a small model spends a fifth of
    its step in the optimiser and clipping, and seconds importing the compiler.
    """

    def __init__(self, model: nn.Module, eps: float) -> None:
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.eps = eps
        self.weights = flatten([parameter.detach() for parameter in self.parameters])
        nn.utils.vector_to_parameters(self.weights, self.parameters)
        self.mean, self.variance = torch.zeros_like(self.weights), torch.zeros_like(self.weights)

    def update(self, gradient: Tensor, lr: float, step: int) -> None:
        """`step` counts from 0."""
        self.mean.lerp_(gradient, 1 - BETA_1)
        self.variance.mul_(BETA_2).addcmul_(gradient, gradient, value=1 - BETA_2)
        correction = math.sqrt(1 - BETA_2 ** (step + 1))
        size = lr * correction / (1 - BETA_1 ** (step + 1))
        if size > torch.finfo(self.weights.dtype).max:
            size = math.inf  # a divergence like any other, rather than an overflow error
        self.weights.addcdiv_(self.mean, self.variance.sqrt().add_(self.eps * correction), value=-size)

    def release(self) -> None:
        """Give each parameter its own memory: kernels round by alignment, and a loaded model must match."""
        for parameter in self.parameters:
            parameter.data = parameter.data.clone()


def flatten(tensors: list[Tensor] | tuple[Tensor, ...]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])
