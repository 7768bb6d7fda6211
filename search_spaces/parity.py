"""The product of a few hidden bits. The dial `bias` is how far every bit leans towards +1."""

import torch
from torch import Tensor, nn


class Parity:
    def __init__(self, length: int, bits: int) -> None:
        self.length = length
        self.hidden = torch.randperm(length)[:bits]

    def draw(self, count: int, generator: torch.Generator, split: str, bias: float) -> tuple[Tensor, Tensor]:
        inputs = torch.where(torch.rand(count, self.length, generator=generator) < (1 + bias) / 2, 1.0, -1.0)
        return inputs, inputs[:, self.hidden].prod(1)

    def loss(self, predictions: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.softplus(-predictions * targets)

    def metrics(self, predictions: Tensor, targets: Tensor) -> dict[str, Tensor]:
        # Without a bound, a model with huge outputs could have a huge mean margin by luck.
        return {"accuracy": predictions * targets > 0, "margin": torch.tanh(predictions * targets)}


def network(length: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(length, width), nn.ReLU(), nn.Linear(width, 1), nn.Flatten(0))
