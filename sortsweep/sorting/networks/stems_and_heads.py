"""The first and the last part of a built-in model.

A stem embeds each vector: it maps (n, b, d) to (n, b, width). A head takes the body's features (n, b, width) and the
model's inputs (b, n, d), and returns the predicted sorted sequences (b, n, d).
"""

import torch
from torch import Tensor, nn

from sortsweep.sorting.cost import MLP_WIDTH
from sortsweep.sorting.schema import NetworkSection
from sortsweep.sorting.task import reorder

TEMPERATURE = 0.1
"""The temperature of the `rank` head's relaxed sort. A lower one is closer to a hard permutation."""


def build_stem(config: NetworkSection, dim: int) -> nn.Module:
    """Build the stem that `model.stem` names."""
    if config.stem == "mlp":
        return _mlp(dim, config.width)
    return Contrast(dim, config.channels, config.width)


def build_head(config: NetworkSection, length: int, dim: int) -> nn.Module:
    """Build the head that `model.head` names."""
    if config.head == "vectors":
        return Vectors(config.width, dim)
    if config.head == "pointer":
        return Pointer(config.width, length)
    return Rank(config.width, length)


def _mlp(in_features: int, out_features: int) -> nn.Module:
    """Build the network with one hidden layer that the paper uses as both its stem and its head."""
    return nn.Sequential(nn.Linear(in_features, MLP_WIDTH), nn.ReLU(), nn.Linear(MLP_WIDTH, out_features))


def standardise(x: Tensor) -> Tensor:
    """Shift and scale to zero mean and unit population variance across the sequence, which is dimension 0."""
    # LayerNorm's usual 1e-5 would swamp the variance of the hardest sequences, which is 1e-8 or less.
    epsilon = 1e-40 if x.dtype == torch.float64 else 1e-20
    centred = x - x.mean(0)
    variance = (centred * centred).mean(0)
    return centred * (variance + epsilon).rsqrt()


class Contrast(nn.Module):
    """A stem that projects each vector to a few channels, and standardises each channel across the sequence.

    The body then sees how the elements differ, whatever the scale and the offset of the sequence.
    """

    def __init__(self, dim: int, channels: int, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(dim, channels, bias=False)
        self.widen = nn.Linear(channels, width)

    def forward(self, x: Tensor) -> Tensor:
        x = standardise(self.project(x))  # (n, b, channels)
        return self.widen(x)  # (n, b, width)


class Vectors(nn.Module):
    """The paper's head, which predicts the vector at each position directly from that position's features."""

    def __init__(self, width: int, dim: int) -> None:
        super().__init__()
        self.output = _mlp(width, dim)

    def forward(self, features: Tensor, inputs: Tensor) -> Tensor:
        return self.output(features).transpose(0, 1)  # (b, n, d)


class Pointer(nn.Module):
    """A head that fills each output position with a softmax-weighted mean of the input vectors.

    It contains no sorting operation, so the network has to learn the position of each element.
    """

    def __init__(self, width: int, length: int) -> None:
        super().__init__()
        self.logits = nn.Linear(width, length)

    def forward(self, features: Tensor, inputs: Tensor) -> Tensor:
        weights = self.logits(features).softmax(0)  # (element, b, position)
        return torch.bmm(weights.permute(1, 2, 0), inputs)  # (b, n, d)


class Rank(nn.Module):
    """A head that gives each element a score, and sorts the input vectors by those scores.

    A hard sort has no gradient, so in training mode the head uses the relaxation NeuralSort (Grover et al. 2019). Its
    logit for element j at position i, counted from 1, is (2i - n - 1) s_j - sum_k |s_j - s_k|.
    """

    slopes: Tensor

    def __init__(self, width: int, length: int) -> None:
        super().__init__()
        self.score = nn.Linear(width, 1)
        slopes = torch.arange(1.0 - length, length, 2)  # 2i - n - 1 for each position i
        self.register_buffer("slopes", slopes[:, None], persistent=False)  # (position, 1)

    def forward(self, features: Tensor, inputs: Tensor) -> Tensor:
        scores = standardise(self.score(features).squeeze(2))  # (n, b)
        if not self.training:
            return reorder(inputs, scores.t().argsort(dim=1, stable=True))
        s = (scores / TEMPERATURE)[:, None]  # (element, 1, b)
        distances = (s - s.transpose(0, 1)).abs().sum(1, keepdim=True)  # (element, 1, b)
        weights = (self.slopes * s - distances).softmax(0)  # (element, position, b)
        return torch.bmm(weights.permute(2, 1, 0).contiguous(), inputs)  # (b, n, d)
