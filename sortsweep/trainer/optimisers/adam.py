"""Adam and AdamW as `torch.optim` defines them, but on one flat vector.

A step then takes a few operations, however many parameters the model has. With `torch.optim`, a small model spends a
fifth of its step on the optimiser and on clipping, and seconds on importing the compiler.
"""

import math

from torch import Tensor, nn

from sortsweep.trainer.optimisers.base import CapturableOptimiser, LossAndGradient
from sortsweep.trainer.schema import TrainingSection

DEFAULT_BETAS = (0.9, 0.999)


class Adam(CapturableOptimiser):
    """Adam adds the weight decay to the gradient. Under the name `adamw`, it shrinks the weights instead."""

    def __init__(self, parameters: list[nn.Parameter], training: TrainingSection) -> None:
        super().__init__(parameters, training)
        self.betas = training.betas or DEFAULT_BETAS

    def step(self, loss_and_gradient: LossAndGradient, lr: float, step: int) -> Tensor:
        beta_1, beta_2 = self.betas
        loss, gradient = loss_and_gradient()
        # Both bias corrections are folded into the step size and eps, so that they cost no operation on the vector.
        mean_correction = 1 - beta_1 ** (step + 1)
        deviation_correction = math.sqrt(1 - beta_2 ** (step + 1))
        self._set_scalars(
            step_size=lr * deviation_correction / mean_correction,
            eps=self.training.eps * deviation_correction,
            lr=lr,
        )
        self._update_used(gradient)
        return loss

    def update(self, gradient: Tensor) -> tuple[()]:
        beta_1, beta_2 = self.betas
        weight_decay = self.training.weight_decay
        if weight_decay and self.training.optimizer == "adamw":
            self.weights.mul_(self.decay_factor)
        elif weight_decay:
            gradient = gradient.add(self.weights, alpha=weight_decay)

        self.mean.lerp_(gradient, 1 - beta_1)
        self.variance.mul_(beta_2).addcmul_(gradient, gradient, value=1 - beta_2)
        self.weights.addcdiv_(self.mean * self.negative_step_size, self.variance.sqrt().add_(self.eps))
        return ()
