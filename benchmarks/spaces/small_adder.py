"""A model for search_spaces/addition.py that trains in about a second."""

from torch import Tensor, nn
from torch.nn import functional


class SmallAdder(nn.Module):
    """An MLP that sees every digit at once. Shorter numbers are padded with leading zeros."""

    def __init__(self, places: int, width: int) -> None:
        super().__init__()
        self.places = places
        self.layers = nn.Sequential(
            nn.Linear(2 * places * 10, width),
            nn.ReLU(),
            nn.Linear(width, width),
            nn.ReLU(),
            nn.Linear(width, places * 10),
        )

    def forward(self, numbers: Tensor) -> Tensor:  # (batch, 2, places) -> (batch, places, 10)
        places = numbers.shape[2]
        padded = functional.pad(numbers, (0, self.places - places))
        logits = self.layers(functional.one_hot(padded, 10).flatten(1).float())
        return logits.view(-1, self.places, 10)[:, :places]
