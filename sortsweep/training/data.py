"""A window's training batches, drawn on the device in chunks. Any step can be reached directly."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from sortsweep.config.schedule import steps_per_iteration
from sortsweep.config.schema import Recipe
from sortsweep.tasks.base import Examples
from sortsweep.tasks.build import build_task
from sortsweep.tasks.seeding import seeded_generator


class Batch(NamedTuple):
    inputs: Tensor
    targets: Tensor
    scales: Tensor
    """See `metrics.loss_scales`."""


class WindowData:
    def __init__(self, recipe: Recipe, lam: float, position: int, device: torch.device) -> None:
        self.recipe, self.lam, self.device = recipe, lam, device
        self.seed = ("data", recipe.seed, position)
        self.task = build_task(recipe.task, device)
        self.batch_size = recipe.training.batch_size
        values = 2**17 if device.type == "cpu" else 2**23  # within a CPU's cache; few launches on a GPU
        self.chunk_steps = max(1, values // (self.batch_size * recipe.task.length * recipe.task.dim))
        self.chunk_size = self.chunk_steps * self.batch_size

    def batches(self, start: int = 0) -> Iterator[Batch]:
        """Without end, from step `start`."""
        chunks = self._passes(start) if self.recipe.training.reuse_data else self._fresh(start)
        for chunk, skip in chunks:
            scales = self.task.loss_scales(self.recipe.training.loss, chunk.targets, self.batch_size)
            tensors = (chunk.inputs, chunk.targets, scales)
            yield from map(Batch, *(tensor.split(self.batch_size)[skip:] for tensor in tensors))

    def _draw(self, index: int, count: int) -> Examples:
        return self.task.draw(self.lam, count, seeded_generator(self.task.device, *self.seed, index), "training").to(
            self.device
        )

    def _fresh(self, start: int) -> Iterator[tuple[Examples, int]]:
        index, skip = divmod(start, self.chunk_steps)
        while True:
            yield self._draw(index, self.chunk_size), skip
            index, skip = index + 1, 0

    def _passes(self, start: int) -> Iterator[tuple[Examples, int]]:
        """Over one fixed set, shuffled anew each time. A pass fills its last batch from its own start."""
        fixed, steps = self._fixed_set(), steps_per_iteration(self.recipe)
        iteration, step = divmod(start, steps)
        while True:
            generator = seeded_generator(self.device, *self.seed, "pass", iteration)
            shuffled = torch.randperm(len(fixed), device=self.device, generator=generator)
            rows = shuffled[torch.arange(steps * self.batch_size, device=self.device) % len(fixed)]
            index, skip = divmod(step, self.chunk_steps)
            for chunk in rows.split(self.chunk_size)[index:]:
                yield fixed[chunk], skip
                skip = 0
            iteration, step = iteration + 1, 0

    def _fixed_set(self) -> Examples:
        count, start = self.recipe.training.sequences, self._draw(0, 1)
        fixed = Examples(*(part.new_empty(count, *part.shape[1:]) for part in (start.inputs, start.targets)))
        for index, first in enumerate(range(0, count, self.chunk_size)):
            chunk, rows = self._draw(index, min(self.chunk_size, count - first)), slice(first, first + self.chunk_size)
            fixed.inputs[rows], fixed.targets[rows] = chunk.inputs, chunk.targets
        return fixed
