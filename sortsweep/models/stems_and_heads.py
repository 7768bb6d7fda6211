"""Stems: (n, b, d) -> (n, b, width).

Inside a model the sequence comes first. Sums and softmaxes over its few elements then run along the
outer dimension, where they vectorise over the batch: several times faster on a CPU.
"""

import torch
from torch import Tensor, nn

from sortsweep.config.cost import MLP_WIDTH
from sortsweep.tasks.sorting.task import reorder


def mlp(inputs: int, outputs: int) -> nn.Module:
    """The paper's input and output networks."""
    return nn.Sequential(nn.Linear(inputs, MLP_WIDTH), nn.ReLU(), nn.Linear(MLP_WIDTH, outputs))


def standardise(x: Tensor) -> Tensor:
    """Zero mean and unit population variance across the sequence (dimension 0)."""
    # LayerNorm's usual 1e-5 would swamp the variance of the hardest sequences, which is 1e-8 or less.
    epsilon = 1e-40 if x.dtype == torch.float64 else 1e-20
    centred = x - x.mean(0)
    return centred * ((centred * centred).mean(0) + epsilon).rsqrt()


class Contrast(nn.Module):
    """A few linear channels, each standardised across the sequence, so that scale and offset drop out."""

    def __init__(self, dim: int, channels: int, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(dim, channels, bias=False)
        self.widen = nn.Linear(channels, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.widen(standardise(self.project(x)))


# Heads: features (n, b, width) and the model's inputs (b, n, d) -> the prediction (b, n, d).

TEMPERATURE = 0.1


class Vectors(nn.Module):
    """The paper's head: each position writes its vector out."""

    def __init__(self, width: int, dim: int) -> None:
        super().__init__()
        self.output = mlp(width, dim)

    def forward(self, features: Tensor, inputs: Tensor) -> Tensor:
        return self.output(features).transpose(0, 1)


class Pointer(nn.Module):
    """Each output position mixes the inputs by a softmax over the elements. Nothing is sorted."""

    def __init__(self, width: int, length: int) -> None:
        super().__init__()
        self.logits = nn.Linear(width, length)

    def forward(self, features: Tensor, inputs: Tensor) -> Tensor:
        weights = self.logits(features).softmax(0)  # (element, b, position)
        return torch.bmm(weights.permute(1, 2, 0), inputs)


class Rank(nn.Module):
    """One score an element. Training relaxes the sort with NeuralSort (Grover et al. 2019)."""

    slopes: Tensor

    def __init__(self, width: int, length: int) -> None:
        super().__init__()
        self.score = nn.Linear(width, 1)
        self.register_buffer("slopes", torch.arange(1.0 - length, length, 2)[:, None], persistent=False)

    def forward(self, features: Tensor, inputs: Tensor) -> Tensor:
        scores = standardise(self.score(features).squeeze(2))  # (n, b)
        if not self.training:
            return reorder(inputs, scores.t().argsort(dim=1, stable=True))
        s = (scores / TEMPERATURE)[:, None]  # (element, 1, b)
        spread = (s - s.transpose(0, 1)).abs().sum(1, keepdim=True)
        weights = (self.slopes * s - spread).softmax(0)  # (element, position, b)
        return torch.bmm(weights.permute(2, 1, 0).contiguous(), inputs)
