"""The contrast/Transformer/rank model as one would first write it: batch first, with torch's own attention.

Its parameters have the names of sortsweep's, so a test loads one into the other and compares them.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sortsweep.config.schema import Recipe
from sortsweep.models.network import build_model


def _standardise(x: Tensor) -> Tensor:
    epsilon = 1e-40 if x.dtype == torch.float64 else 1e-20
    return (x - x.mean(1, keepdim=True)) / (x.var(1, keepdim=True, correction=0) + epsilon).sqrt()


class Textbook(nn.Module):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        parts = build_model(recipe)
        self.stem, self.body, self.head = parts.stem, parts.body, parts.head
        self.heads = recipe.model.heads

    def forward(self, inputs: Tensor) -> Tensor:
        b, n, _ = inputs.shape
        x = self.stem.widen(_standardise(self.stem.project(inputs)))
        for layer in self.body:
            normed, attention = layer.norm_1(x), layer.attention
            q, k, v = (
                project(normed).view(b, n, self.heads, -1).transpose(1, 2)
                for project in (attention.query, attention.key, attention.value)
            )
            x = x + functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(b, n, -1)
            x = x + layer.feed_forward(layer.norm_2(x))
        s = _standardise(self.head.score(x))  # (b, n, 1)
        i = torch.arange(1, n + 1, device=inputs.device)[:, None]
        logits = (2 * i - n - 1) * s.mT - (s - s.mT).abs().sum(2)[:, None]
        return (logits / 0.1).softmax(2) @ inputs


def weighted_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    naive = (targets - targets.mean(1, keepdim=True)).square().mean((1, 2))
    return ((predictions - targets).square().mean((1, 2)) / naive).mean().sqrt()
