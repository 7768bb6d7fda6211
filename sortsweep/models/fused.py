"""The paper's Transformer once more, laid out for `torch.compile` on a CPU.

Attention's many tiny matrix products are half of a small model's eager step. With activations as
(width, n * b), attention and the norms are sums that the compiler fuses and vectorises over the batch.
The stem and the head are included, or the compiler would carry their layout through the body.
"""

from typing import Any

from torch import Tensor

from sortsweep.config.schema import Model


def covers(config: Model) -> bool:
    return (config.stem, config.body, config.norm, config.head) == ("mlp", "transformer", "post", "vectors")


def forward(network: Any, inputs: Tensor) -> Tensor:
    """What `network(inputs)` gives."""
    (b, n, d), (positions, *layers) = inputs.shape, network.body
    x = _mlp(network.stem, inputs.permute(2, 1, 0).reshape(d, n * b))
    x = (x.view(-1, n, b) + positions.table.permute(2, 0, 1)).view(-1, n * b)
    for layer in layers:
        x = _normalise(layer.norm_1, x + _attend(layer.attention, x, n))
        x = _normalise(layer.norm_2, x + _mlp(layer.feed_forward, x))
    return _mlp(network.head.output, x).view(d, n, b).permute(2, 1, 0)


def _attend(attention: Any, x: Tensor, n: int) -> Tensor:
    size = len(x) // attention.heads
    q, k, v = (
        (weight @ x).view(attention.heads, size, n, -1)  # (head, size, n, b)
        for weight in (attention.query.weight * size**-0.5, attention.key.weight, attention.value.weight)
    )
    weights = (k[:, :, :, None] * q[:, :, None]).sum(1).softmax(1)  # (head, key, query, b)
    return (weights[:, None] * v[:, :, :, None]).sum(2).view_as(x)


def _mlp(layers: Any, x: Tensor) -> Tensor:
    first, _, last = layers
    return last.weight @ (first.weight @ x + first.bias[:, None]).relu() + last.bias[:, None]


def _normalise(norm: Any, x: Tensor) -> Tensor:
    centred = x - x.mean(0)
    return centred * ((centred * centred).mean(0) + norm.eps).rsqrt() * norm.weight[:, None] + norm.bias[:, None]
