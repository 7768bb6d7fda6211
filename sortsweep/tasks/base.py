"""The base class of all tasks, and the batches of examples that they draw."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from sortsweep.config import schema
from sortsweep.errors import BadInput
from sortsweep.tasks.seeding import CPU
from sortsweep.tasks.sorting import metrics


class EmptyWindow(BadInput):
    """The task has no example that is easy enough for the requested λ. Only recorded data can have this problem."""


@dataclass(frozen=True)
class Examples:
    """A batch of inputs and their targets. Both tensors have one row for each example."""

    inputs: Tensor
    targets: Tensor

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: slice | Tensor) -> "Examples":
        return Examples(self.inputs[rows], self.targets[rows])

    def to(self, device: torch.device) -> "Examples":
        return Examples(self.inputs.to(device), self.targets.to(device))


class Task(ABC):
    """A task draws examples and scores predictions.

    A subclass must implement `draw`. The loss and the metrics are the paper's unless it overrides them.
    """

    loss_is_rms = True
    """Whether the loss and the errors are root mean squares, as the paper's are.

    If so, `loss` returns a sum of squares and the trainer takes the root, so that it can add up the parts of a large
    batch first. The errors of single examples are combined by their root mean square too, instead of by their mean.
    """

    def __init__(self, config: schema.Task, device: torch.device = CPU) -> None:
        self.config = config
        self.device = device
        self.dtype: torch.dtype = getattr(torch, config.dtype)

    @abstractmethod
    def draw(self, lam: float, count: int, generator: torch.Generator, purpose: str) -> Examples:
        """Draw examples from a window.

        Args:
            lam: The window's λ. The window runs from the easiest examples down to this difficulty.
            count: The number of examples.
            generator: The source of randomness.
            purpose: One of `training`, `progress`, `validation` and `test`. A task with a finite set of examples must
                keep the four apart.
        """

    def draw_at(self, mu: Tensor, sigma: Tensor, generator: torch.Generator) -> Examples | None:
        """Draw one example for each pair of a mean and a spread, or return None if the task has no such parameters."""
        return None

    def loss_scales(self, loss: str, targets: Tensor, batch_size: int) -> Tensor:
        """Return each example's factor in the loss that `training.loss` names. `targets` may hold many batches."""
        return metrics.loss_scales(loss, targets, batch_size)

    def loss(self, predictions: Tensor, targets: Tensor, scales: Tensor) -> Tensor:
        """Return the loss as a scalar, or its square if `loss_is_rms`. `scales` comes from `loss_scales`."""
        return metrics.squared_loss(predictions, targets, scales)

    def scores(self, predictions: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Return each metric's value for each example. The metrics include at least `accuracy` and `error`."""
        return {
            "accuracy": metrics.accuracy(predictions, targets),
            "error": metrics.weighted_error(predictions, targets),
            "unweighted_error": metrics.sequence_error(predictions, targets),
        }
