"""A task gives examples and scores predictions. Unless it says otherwise, by the paper's loss and metrics."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from sortsweep.config import schema
from sortsweep.errors import BadInput
from sortsweep.tasks.seeding import CPU
from sortsweep.tasks.sorting import metrics


class EmptyWindow(BadInput):
    """The task has no example that easy."""


@dataclass(frozen=True)
class Examples:
    inputs: Tensor
    targets: Tensor

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: slice | Tensor) -> "Examples":
        return Examples(self.inputs[rows], self.targets[rows])

    def to(self, device: torch.device) -> "Examples":
        return Examples(self.inputs.to(device), self.targets.to(device))


class Task(ABC):
    loss_is_rms = True
    """The loss is the root of what `loss` sums, so that a batch may be taken in parts; `error` is a root too."""

    def __init__(self, config: schema.Task, device: torch.device = CPU) -> None:
        self.config, self.device = config, device
        self.dtype: torch.dtype = getattr(torch, config.dtype)

    @abstractmethod
    def draw(self, lam: float, count: int, generator: torch.Generator, purpose: str) -> Examples:
        """From the window down to `lam`, for `training`, `progress`, `validation` or `test`."""

    def at(self, mu: Tensor, sigma: Tensor, generator: torch.Generator) -> Examples | None:
        """One example at each operating point, if the task has such points."""
        return None

    def loss_scales(self, loss: str, targets: Tensor, batch_size: int) -> Tensor:
        return metrics.loss_scales(loss, targets, batch_size)

    def loss(self, predictions: Tensor, targets: Tensor, scales: Tensor) -> Tensor:
        return metrics.squared_loss(predictions, targets, scales)

    def scores(self, predictions: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """One value an example, for `accuracy`, `error` and any others."""
        return {
            "accuracy": metrics.accuracy(predictions, targets),
            "error": metrics.weighted_error(predictions, targets),
            "unweighted_error": metrics.sequence_error(predictions, targets),
        }
