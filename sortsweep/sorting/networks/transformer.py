"""The Transformer body, which is the paper's encoder with a choice of pre-norm or post-norm."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sortsweep.sorting.schema import NetworkSection


class PositionalEncoding(nn.Module):
    """Adds the fixed sinusoidal position encodings of Vaswani et al. (2017)."""

    table: Tensor

    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        channel = torch.arange(width)
        position = torch.arange(length)[:, None]
        angles = position / 10_000 ** (channel // 2 * 2 / width)  # (n, width)
        table = torch.where(channel % 2 == 0, angles.sin(), angles.cos())
        # The table is not saved with the weights, so that they also fit sequences of another length.
        self.register_buffer("table", table[:, None], persistent=False)  # (n, 1, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.table  # (n, b, width)


class Attention(nn.Module):
    """Multi-head self-attention. As in the paper, it has no biases and no output projection.

    The products are written out because torch's fused attention kernels are built for long sequences, and some of them
    round their inputs as TF32 does.
    """

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)

    def forward(self, rows: Tensor, n: int) -> Tensor:
        """Map (n * b, width) to (n, b * heads, head_size), which is the same elements in the same order."""
        head_size = rows.shape[1] // self.heads
        # Scaling the weight is cheaper than scaling the queries.
        q = _project(rows, self.query.weight * head_size**-0.5, n, head_size)  # (b * heads, n, head_size)
        k = _project(rows, self.key.weight, n, head_size)
        v = _project(rows, self.value.weight, n, head_size)
        weights = torch.bmm(k, q.mT).transpose(0, 1).softmax(0)  # (key, b * heads, query)
        return torch.bmm(weights.permute(1, 2, 0), v).transpose(0, 1)  # (n, b * heads, head_size)


def _project(rows: Tensor, weight: Tensor, n: int, head_size: int) -> Tensor:
    """Apply a weight to (n * b, width), and view the result as (b * heads, n, head_size) without a copy."""
    return functional.linear(rows, weight).view(n, -1, head_size).transpose(0, 1)


class EncoderLayer(nn.Module):
    """Self-attention and a feed-forward network, each with a residual connection and a LayerNorm."""

    def __init__(self, config: NetworkSection) -> None:
        super().__init__()
        self.pre_norm = config.norm == "pre"
        self.attention = Attention(config.width, config.heads)
        self.feed_forward = nn.Sequential(
            nn.Linear(config.width, config.ff_width),
            nn.ReLU(inplace=True),
            nn.Linear(config.ff_width, config.width),
        )
        self.norm_1 = nn.LayerNorm(config.width)
        self.norm_2 = nn.LayerNorm(config.width)

    def forward(self, x: Tensor) -> Tensor:
        n = len(x)  # x: (n, b, width)
        # On a matrix, a linear layer's output is not a view, so `ReLU` and `add_` can cheaply change it in place.
        rows = x.flatten(0, 1)  # (n * b, width)
        if self.pre_norm:
            rows = _add_residual(rows, self.attention(self.norm_1(rows), n))
            rows = self.feed_forward(self.norm_2(rows)).add_(rows)
        else:
            rows = self.norm_1(_add_residual(rows, self.attention(rows, n)))
            rows = self.norm_2(self.feed_forward(rows).add_(rows))
        return rows.view_as(x)  # (n, b, width)


def _add_residual(rows: Tensor, attended: Tensor) -> Tensor:
    """Add the attention's output to `rows`. That output is transposed in memory, so reshaping it first would copy."""
    return (rows.view_as(attended) + attended).reshape_as(rows)


def build_transformer(config: NetworkSection, length: int) -> nn.Module:
    """Build the body, which maps (n, b, width) to (n, b, width)."""
    modules: list[nn.Module] = []
    # Only the `vectors` head needs positions. With the other heads, the model ignores the order of its inputs.
    if config.head == "vectors":
        modules.append(PositionalEncoding(length, config.width))
    modules += [EncoderLayer(config) for _ in range(config.layers)]
    return nn.Sequential(*modules)
