"""Stems: (n, b, d) -> (n, b, width).

Inside a model the sequence comes first. Sums and softmaxes over its few elements then run along the
outer dimension, where they vectorise over the batch: several times faster on a CPU.
"""

import torch
from torch import Tensor, nn

from sortsweep.config.cost import MLP_WIDTH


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
