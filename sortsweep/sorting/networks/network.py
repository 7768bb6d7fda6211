"""A built-in model: a stem, a body and a head."""

import torch
from torch import Tensor, nn

from sortsweep.sorting.networks import fused
from sortsweep.sorting.networks.cnn import build_cnn
from sortsweep.sorting.networks.stems_and_heads import build_head, build_stem
from sortsweep.sorting.networks.transformer import build_transformer
from sortsweep.sorting.schema import NetworkSection


class Network(nn.Module):
    """A built-in model, which maps sequences (b, n, d) to their predicted sorted form (b, n, d).

    The network is given only the task's length and dimension, so it cannot know the hidden direction.
    """

    def __init__(self, config: NetworkSection, length: int, dim: int) -> None:
        super().__init__()
        self.has_fused_forward = fused.supports(config)
        self.stem = build_stem(config, dim)
        self.body = build_transformer(config, length) if config.body == "transformer" else build_cnn(config)
        self.head = build_head(config, length, dim)

    def forward(self, inputs: Tensor) -> Tensor:
        if self.has_fused_forward and inputs.is_cpu and torch.compiler.is_compiling():
            return fused.forward(self, inputs)
        x = inputs.transpose(0, 1).contiguous()  # (n, b, d)
        x = self.stem(x)  # (n, b, width)
        x = self.body(x)  # (n, b, width)
        return self.head(x, inputs)  # (b, n, d)
