"""A second forward pass for the paper's Transformer, laid out for `torch.compile` on a CPU.

It uses the weights of an ordinary `Network` and computes the same function. Attention's many tiny matrix products take
half of a small model's eager step. Here the activations are (width, n * b), so attention and the norms become
elementwise products and sums, which the compiler fuses and vectorises over the batch.

The stem and the head are rewritten too, or the compiler would carry their memory layout through the body.
"""

from typing import Any

from torch import Tensor

from sortsweep.sorting.schema import NetworkSection


def supports(config: NetworkSection) -> bool:
    """Return whether `forward` implements this architecture."""
    return (config.stem, config.body, config.norm, config.head) == ("mlp", "transformer", "post", "vectors")


def forward(network: Any, inputs: Tensor) -> Tensor:
    """Compute `network(inputs)` for a `Network` whose architecture is supported."""
    b, n, d = inputs.shape
    positions, *layers = network.body
    x = inputs.permute(2, 1, 0).reshape(d, n * b)
    x = _mlp(network.stem, x)  # (width, n * b)
    x = x.view(-1, n, b) + positions.table.permute(2, 0, 1)  # (width, n, b)
    x = x.view(-1, n * b)
    for layer in layers:
        x = _layer_norm(layer.norm_1, x + _attention(layer.attention, x, n))
        x = _layer_norm(layer.norm_2, x + _mlp(layer.feed_forward, x))
    x = _mlp(network.head.output, x)  # (d, n * b)
    return x.view(d, n, b).permute(2, 1, 0)  # (b, n, d)


def _attention(attention: Any, x: Tensor, n: int) -> Tensor:
    """Apply an `Attention` module to (width, n * b)."""
    head_size = len(x) // attention.heads
    shape = (attention.heads, head_size, n, -1)
    query_weight = attention.query.weight * head_size**-0.5
    q = (query_weight @ x).view(shape)  # (heads, head_size, n, b)
    k = (attention.key.weight @ x).view(shape)
    v = (attention.value.weight @ x).view(shape)
    logits = (k[:, :, :, None] * q[:, :, None]).sum(1)  # (heads, key, query, b)
    weights = logits.softmax(1)
    attended = (weights[:, None] * v[:, :, :, None]).sum(2)  # (heads, head_size, query, b)
    return attended.view_as(x)


def _mlp(layers: Any, x: Tensor) -> Tensor:
    """Apply a sequence of Linear, ReLU and Linear to (features, n * b)."""
    first, _, last = layers
    hidden = (first.weight @ x + first.bias[:, None]).relu()
    return last.weight @ hidden + last.bias[:, None]


def _layer_norm(norm: Any, x: Tensor) -> Tensor:
    """Apply a LayerNorm to (width, n * b)."""
    centred = x - x.mean(0)
    variance = (centred * centred).mean(0)
    normalised = centred * (variance + norm.eps).rsqrt()
    return normalised * norm.weight[:, None] + norm.bias[:, None]
