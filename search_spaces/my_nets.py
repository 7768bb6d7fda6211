"""A model of your own: any module that maps (b, n, d) to (b, n, d). See my_nets.yaml."""

import torch
from torch import Tensor, nn


class SoftSorter(nn.Module):
    """Scores each vector with a small MLP, and gives each position the vector whose rank is nearest."""

    def __init__(self, dim: int, hidden: int, temperature: float) -> None:
        super().__init__()
        self.project = nn.Linear(dim, 2, bias=False)
        self.score = nn.Sequential(nn.Linear(2, hidden), nn.ReLU(), nn.Linear(hidden, 1))
        self.temperature = temperature

    def forward(self, inputs: Tensor) -> Tensor:
        x = self.project(inputs)
        x = (x - x.mean(1, keepdim=True)) / (x.std(1, keepdim=True) + 1e-10)
        scores = self.score(x).mT  # (b, 1, n)
        distances = (scores.mT.sort(1).values - scores).abs()  # (b, position, element)
        return torch.softmax(-distances / self.temperature, dim=2) @ inputs


def build(length: int, dim: int, hidden: int = 16, temperature: float = 0.1) -> nn.Module:
    return SoftSorter(dim, hidden, temperature)
