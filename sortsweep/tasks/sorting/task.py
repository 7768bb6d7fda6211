"""Drawing sequences. The hidden direction and the scores never leave this file."""

import math
import random
from dataclasses import dataclass

import torch
from torch import Tensor

from sortsweep.config import schema
from sortsweep.config.fields import unit_vector
from sortsweep.tasks.base import Examples, Task
from sortsweep.tasks.seeding import CPU


def hidden_direction(task: schema.Task) -> list[float]:
    if isinstance(task.direction, list):
        return task.direction
    rng = random.Random(task.direction)  # Python's stream is the same on every device and torch version
    return unit_vector([2 * rng.random() - 1 for _ in range(task.dim)])


@dataclass(frozen=True)
class Sequences:
    inputs: Tensor
    """(b, n, d)"""
    order: Tensor
    """(b, n): the indices that sort each sequence."""

    @property
    def targets(self) -> Tensor:
        return reorder(self.inputs, self.order)


def reorder(sequences: Tensor, order: Tensor) -> Tensor:
    """`sequences[k, order[k]]` for every k, as one copy of whole rows."""
    b, n, d = sequences.shape
    rows = order + n * torch.arange(b, device=order.device)[:, None]
    return sequences.reshape(b * n, d).index_select(0, rows.reshape(-1)).view(b, n, d)


class SequenceSampler:
    def __init__(self, task: schema.Task, device: torch.device = CPU) -> None:
        self.task, self.device = task, device
        self.dtype: torch.dtype = getattr(torch, task.dtype)
        self._direction = torch.tensor(hidden_direction(task), dtype=torch.float64, device=device)

    def window(self, lam: float, count: int, generator: torch.Generator) -> Sequences:
        """mu uniform in the task's range, sigma log-uniform in [lam, sigma_max]."""
        low, high = self.task.mu
        u, v = torch.rand(2, count, dtype=torch.float64, device=self.device, generator=generator)
        return self.at(low + (high - low) * u, lam * (v * math.log(self.task.sigma_max / lam)).exp(), generator)

    def at(self, mu: Tensor, sigma: Tensor, generator: torch.Generator) -> Sequences:
        """One sequence for each (mu, sigma): v_i = s_i (u + z_i), with z_i orthogonal to u."""
        u, shape = self._direction, (len(mu), self.task.length)
        # Normals are drawn in float32, which is several times faster; all arithmetic on them is float64.
        scores = torch.randn(shape, dtype=torch.float32, device=self.device, generator=generator).double()
        scores = torch.addcmul(mu[:, None], sigma[:, None], scores)
        z = torch.randn((scores.numel(), len(u)), dtype=torch.float32, device=self.device, generator=generator)
        z = z.double()
        vectors = z.addr_(1 - z @ u, u).mul_(scores.view(-1, 1)).to(self.dtype)
        # Rounding can swap close scores, so the label is the order of the vectors as stored.
        order = (vectors.double() @ u).view(shape).argsort(dim=1, stable=True)
        return Sequences(vectors.view(*shape, len(u)), order)


# The paper's task.


class PaperTask(Task):
    def __init__(self, config: schema.Task, device: torch.device, sampler: SequenceSampler | None = None) -> None:
        super().__init__(config, device)
        self.sampler = sampler or SequenceSampler(config, device)

    def draw(self, lam: float, count: int, generator: torch.Generator, purpose: str) -> Examples:
        sequences = self.sampler.window(lam, count, generator)
        return Examples(sequences.inputs, sequences.targets)

    def at(self, mu: Tensor, sigma: Tensor, generator: torch.Generator) -> Examples:
        sequences = self.sampler.at(mu, sigma, generator)
        return Examples(sequences.inputs, sequences.targets)
