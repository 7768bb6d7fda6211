"""The Transformer body: (n, b, width) -> (n, b, width)."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sortsweep.config.schema import Model


class Positions(nn.Module):
    """Fixed sinusoidal positions (Vaswani et al. 2017)."""

    table: Tensor

    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        channel = torch.arange(width)
        angles = torch.arange(length)[:, None] / 10_000 ** (channel // 2 * 2 / width)
        table = torch.where(channel % 2 == 0, angles.sin(), angles.cos())
        self.register_buffer("table", table[:, None], persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.table


class Attention(nn.Module):
    """Without biases or an output projection, as the paper's."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))

    def forward(self, rows: Tensor, n: int) -> Tensor:
        """(n * b, width) -> (n, b * heads, size), which is the same layout."""
        # Written out: the fused kernels are built for long sequences, and some round as TF32 does.
        size = rows.shape[1] // self.heads
        q, k, v = (
            functional.linear(rows, weight).view(n, -1, size).transpose(0, 1)  # (b * heads, n, size), no copy
            for weight in (self.query.weight * size**-0.5, self.key.weight, self.value.weight)
        )
        weights = torch.bmm(k, q.mT).transpose(0, 1).softmax(0)  # (key, b * heads, query)
        return torch.bmm(weights.permute(1, 2, 0), v).transpose(0, 1)


class Layer(nn.Module):
    def __init__(self, config: Model) -> None:
        super().__init__()
        width = config.width
        self.pre_norm = config.norm == "pre"
        self.attention = Attention(width, config.heads)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, config.ff_width), nn.ReLU(inplace=True), nn.Linear(config.ff_width, width)
        )
        self.norm_1, self.norm_2 = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, 1)  # on a matrix, a linear layer's output can be changed in place
        attended = self.attention(self.norm_1(rows) if self.pre_norm else rows, len(x))
        rows = (rows.view_as(attended) + attended).reshape_as(rows)
        if self.pre_norm:
            return self.feed_forward(self.norm_2(rows)).add_(rows).view_as(x)
        rows = self.norm_1(rows)
        return self.norm_2(self.feed_forward(rows).add_(rows)).view_as(x)


def build_transformer(config: Model, length: int) -> nn.Module:
    positions = [Positions(length, config.width)] if config.head == "vectors" else []
    return nn.Sequential(*positions, *(Layer(config) for _ in range(config.layers)))
