"""The contrast/Transformer/rank model as one would first write it: batch first, with torch's own attention.

Its parameters have the same names as those of sortsweep's model, so a test can load one into the other and compare
their outputs. In the shapes, b is the batch size, n the length of a sequence and d the size of its elements.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sortsweep.config.schema import Recipe
from sortsweep.trainer.model import build_model

TEMPERATURE = 0.1


class Textbook(nn.Module):
    """A plain forward pass over the layers of sortsweep's model."""

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        model = build_model(recipe)
        self.stem = model.stem
        self.body = model.body
        self.head = model.head
        self.heads = recipe.model.heads

    def forward(self, inputs: Tensor) -> Tensor:
        x = self.stem.widen(_standardise(self.stem.project(inputs)))  # (b, n, width)
        for layer in self.body:
            x = x + self._attend(layer.attention, layer.norm_1(x))
            x = x + layer.feed_forward(layer.norm_2(x))
        scores = _standardise(self.head.score(x))  # (b, n, 1)
        return _soft_permutation(scores) @ inputs  # (b, n, d)

    def _attend(self, attention: nn.Module, x: Tensor) -> Tensor:
        b, n, _ = x.shape
        q = attention.query(x).view(b, n, self.heads, -1).transpose(1, 2)  # (b, heads, n, width / heads)
        k = attention.key(x).view(b, n, self.heads, -1).transpose(1, 2)
        v = attention.value(x).view(b, n, self.heads, -1).transpose(1, 2)
        return functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(b, n, -1)


def _standardise(x: Tensor) -> Tensor:
    """Give each feature mean 0 and variance 1 over its sequence."""
    epsilon = 1e-40 if x.dtype == torch.float64 else 1e-20
    return (x - x.mean(1, keepdim=True)) / (x.var(1, keepdim=True, correction=0) + epsilon).sqrt()


def _soft_permutation(scores: Tensor) -> Tensor:
    """Return NeuralSort's (b, n, n) matrix, whose row i weights the elements by how well they fit rank i."""
    n = scores.shape[1]
    ranks = torch.arange(1, n + 1, device=scores.device)[:, None]
    logits = (2 * ranks - n - 1) * scores.mT - (scores - scores.mT).abs().sum(2)[:, None]
    return (logits / TEMPERATURE).softmax(2)


def weighted_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    """Return the RMS error, with each sequence's error taken relative to that of predicting the sequence's mean."""
    naive_error = (targets - targets.mean(1, keepdim=True)).square().mean((1, 2))
    error = (predictions - targets).square().mean((1, 2))
    return (error / naive_error).mean().sqrt()
