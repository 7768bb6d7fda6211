"""`torch.optim.Adam` and `AdamW` on one vector.

A step is then a few operations whatever the model. With `torch.optim`, a small model spends a fifth of its
step in the optimiser and clipping, and seconds importing the compiler.
"""

import math

from torch import Tensor, nn

from sortsweep.config.schema import Training
from sortsweep.training.optimisers.base import Capturable, Differentiate


class Adam(Capturable):
    def __init__(self, parameters: list[nn.Parameter], training: Training) -> None:
        super().__init__(parameters, training)
        self.betas = training.betas or (0.9, 0.999)

    def step(self, differentiate: Differentiate, lr: float, count: int) -> Tensor:
        (beta_1, beta_2), (loss, gradient) = self.betas, differentiate()
        correction = math.sqrt(1 - beta_2 ** (count + 1))
        self._set(lr * correction / (1 - beta_1 ** (count + 1)), self.training.eps * correction, lr)
        self.update(gradient)
        return loss

    def _update(self, gradient: Tensor) -> tuple[()]:
        training, (beta_1, beta_2) = self.training, self.betas
        if training.weight_decay and training.optimizer == "adamw":
            self.weights.mul_(self.shrink)
        elif training.weight_decay:
            gradient = gradient.add(self.weights, alpha=training.weight_decay)
        self.mean.lerp_(gradient, 1 - beta_1)
        self.variance.mul_(beta_2).addcmul_(gradient, gradient, value=1 - beta_2)
        self.weights.addcdiv_(self.mean * self.size, self.variance.sqrt().add_(self.eps))
        return ()
