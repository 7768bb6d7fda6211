"""Add two numbers. The dial is how many digits each has, and digits are listed from the lowest place up."""

import torch
from torch import Tensor, nn


class Addition:
    def draw(self, count: int, generator: torch.Generator, split: str, digits: int) -> tuple[Tensor, Tensor]:
        numbers = torch.randint(10**digits, (count, 2), generator=generator)
        places = 10 ** torch.arange(digits + 1)
        return numbers[..., None] // places % 10, numbers.sum(1, keepdim=True) // places % 10

    def loss(self, logits: Tensor, sums: Tensor) -> Tensor:
        return nn.functional.cross_entropy(logits.transpose(1, 2), sums)

    def metrics(self, logits: Tensor, sums: Tensor) -> dict[str, Tensor]:
        return {"accuracy": (logits.argmax(2) == sums).all(1)}  # The whole sum is right.


class Adder(nn.Module):
    """A Transformer with a token for each digit. It must learn which tokens belong together, and when to carry."""

    def __init__(self, width: int = 48, max_places: int = 16) -> None:
        super().__init__()
        self.digit = nn.Embedding(10, width)
        self.place = nn.Parameter(torch.randn(2, max_places, width))
        layer = nn.TransformerEncoderLayer(width, 4, 2 * width, dropout=0, batch_first=True)
        self.body = nn.TransformerEncoder(layer, num_layers=2)
        self.head = nn.Linear(width, 10)

    def forward(self, numbers: Tensor) -> Tensor:  # (batch, 2, places) -> (batch, places, 10)
        places = numbers.shape[2]
        tokens = (self.digit(numbers) + self.place[:, :places]).flatten(1, 2)
        return self.head(self.body(tokens)[:, :places])
