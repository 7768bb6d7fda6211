"""The paper's task."""

import torch
from torch import Tensor

from sortsweep.config import schema
from sortsweep.sorting.task import Sampler
from sortsweep.tasks.base import Examples, Task


class PaperTask(Task):
    def __init__(self, config: schema.Task, device: torch.device, sampler: Sampler | None = None) -> None:
        super().__init__(config, device)
        self.sampler = sampler or Sampler(config, device)

    def draw(self, lam: float, count: int, generator: torch.Generator, purpose: str) -> Examples:
        sequences = self.sampler.window(lam, count, generator)
        return Examples(sequences.inputs, sequences.targets)

    def at(self, mu: Tensor, sigma: Tensor, generator: torch.Generator) -> Examples:
        sequences = self.sampler.at(mu, sigma, generator)
        return Examples(sequences.inputs, sequences.targets)
