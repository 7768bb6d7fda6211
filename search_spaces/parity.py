"""A task that is not sorting: the product of a few hidden bits. λ is how far every bit leans towards +1."""

import torch
from torch import Tensor, nn


class Parity:
    def __init__(self, length: int, dim: int, bits: int) -> None:
        self.shape, self.hidden = (length, dim), torch.randperm(length)[:bits]

    def draw(self, lam: float, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        inputs = torch.where(torch.rand(count, *self.shape, generator=generator) < (1 + lam) / 2, 1.0, -1.0)
        return inputs, inputs[:, self.hidden, 0].prod(1)

    def loss(self, predictions: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.softplus(-predictions * targets)

    def metrics(self, predictions: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return {"accuracy": predictions * targets > 0, "margin": predictions * targets}


def network(length: int, dim: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(length * dim, width), nn.ReLU(), nn.Linear(width, 1), nn.Flatten(0))
