"""`torch.optim.Adam` and `AdamW` on one vector.

A step is then six operations whatever the model. With `torch.optim`, a small model spends a fifth of its
step in the optimiser and clipping, and seconds importing the compiler.
"""

import math

import torch
from torch import Tensor, nn

from sortsweep.config.schema import Training
from sortsweep.training.optimisers.base import Differentiate, Optimiser


class Adam(Optimiser):
    def __init__(self, parameters: list[nn.Parameter], training: Training) -> None:
        super().__init__(parameters, training)
        self.mean, self.variance = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self.tensors = {"mean": self.mean, "variance": self.variance}

    def step(self, differentiate: Differentiate, lr: float, count: int) -> Tensor:
        training, (loss, gradient) = self.training, differentiate()
        beta_1, beta_2 = training.betas or (0.9, 0.999)
        if training.weight_decay and training.optimizer == "adamw":
            self.weights.mul_(1 - lr * training.weight_decay)
        elif training.weight_decay:
            gradient.add_(self.weights, alpha=training.weight_decay)
        self.mean.lerp_(gradient, 1 - beta_1)
        self.variance.mul_(beta_2).addcmul_(gradient, gradient, value=1 - beta_2)
        correction = math.sqrt(1 - beta_2 ** (count + 1))
        size = self.bounded(lr * correction / (1 - beta_1 ** (count + 1)))
        self.weights.addcdiv_(self.mean, self.variance.sqrt().add_(training.eps * correction), value=-size)
        return loss
