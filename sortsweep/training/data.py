"""A window's training batches.

Examples are drawn on the device in chunks of many batches. Each chunk has its own seed, so a resumed window can start
at any step without drawing the chunks before it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from sortsweep.config.schedule import steps_per_iteration
from sortsweep.config.schema import Recipe
from sortsweep.tasks.base import Examples
from sortsweep.tasks.build import build_task
from sortsweep.tasks.seeding import seeded_generator

# The size of a chunk decides which examples are drawn. If you change either number, raise TRAINING_VERSION.
CPU_CHUNK_VALUES = 2**17
"""The input values in one chunk on a CPU: few enough to stay in its cache."""
GPU_CHUNK_VALUES = 2**23
"""The input values in one chunk on a GPU: so many that drawing takes few kernel launches."""


class Batch(NamedTuple):
    """The examples of one training step."""

    inputs: Tensor
    targets: Tensor
    scales: Tensor
    """Each sequence's factor in the loss, from `Task.loss_scales`."""


class WindowData:
    """The training data of the window at `position`, which depends only on the recipe, `lam` and that position."""

    def __init__(self, recipe: Recipe, lam: float, position: int, device: torch.device) -> None:
        self.recipe = recipe
        self.lam = lam
        self.device = device
        self.seed_parts = ("data", recipe.seed, position)
        self.task = build_task(recipe.task, device)
        self.batch_size = recipe.training.batch_size

        chunk_values = CPU_CHUNK_VALUES if device.type == "cpu" else GPU_CHUNK_VALUES
        batch_values = self.batch_size * recipe.task.length * recipe.task.dim
        self.chunk_steps = max(1, chunk_values // batch_values)
        self.chunk_size = self.chunk_steps * self.batch_size

    def batches(self, start: int = 0) -> Iterator[Batch]:
        """Yield batches without end, beginning with that of step `start`."""
        chunks = self._reused_chunks(start) if self.recipe.training.reuse_data else self._fresh_chunks(start)
        for chunk, batches_to_skip in chunks:
            scales = self.task.loss_scales(self.recipe.training.loss, chunk.targets, self.batch_size)
            tensors = (chunk.inputs, chunk.targets, scales)
            split_tensors = [tensor.split(self.batch_size)[batches_to_skip:] for tensor in tensors]
            yield from map(Batch, *split_tensors)

    def _fresh_chunks(self, start: int) -> Iterator[tuple[Examples, int]]:
        """Yield chunks of new examples, each with the number of its batches that lie before step `start`."""
        chunk_index, batches_to_skip = divmod(start, self.chunk_steps)
        while True:
            yield self._draw_chunk(chunk_index, self.chunk_size), batches_to_skip
            chunk_index += 1
            batches_to_skip = 0

    def _reused_chunks(self, start: int) -> Iterator[tuple[Examples, int]]:
        """Yield chunks of one fixed dataset, each with the number of its batches that lie before step `start`."""
        dataset = self._draw_dataset()
        iteration, step = divmod(start, steps_per_iteration(self.recipe))
        while True:
            rows = self._shuffled_rows(len(dataset), iteration)
            first_chunk, batches_to_skip = divmod(step, self.chunk_steps)
            for chunk_rows in rows.split(self.chunk_size)[first_chunk:]:
                yield dataset[chunk_rows], batches_to_skip
                batches_to_skip = 0
            iteration += 1
            step = 0

    def _shuffled_rows(self, dataset_size: int, iteration: int) -> Tensor:
        """Return the rows of one pass over the dataset. The pass wraps around to its start to fill its last batch."""
        generator = seeded_generator(self.device, *self.seed_parts, "pass", iteration)
        permutation = torch.randperm(dataset_size, device=self.device, generator=generator)
        row_count = steps_per_iteration(self.recipe) * self.batch_size
        return permutation[torch.arange(row_count, device=self.device) % dataset_size]

    def _draw_dataset(self) -> Examples:
        """Draw `training.sequences` examples into place chunk by chunk, so that the dataset is never held twice."""
        size = self.recipe.training.sequences
        # One example shows the shapes and dtypes, which a user's task is free to choose.
        example = self._draw_chunk(0, 1)
        dataset = Examples(
            example.inputs.new_empty(size, *example.inputs.shape[1:]),
            example.targets.new_empty(size, *example.targets.shape[1:]),
        )
        for chunk_index, first_row in enumerate(range(0, size, self.chunk_size)):
            chunk = self._draw_chunk(chunk_index, min(self.chunk_size, size - first_row))
            rows = slice(first_row, first_row + self.chunk_size)
            dataset.inputs[rows] = chunk.inputs
            dataset.targets[rows] = chunk.targets
        return dataset

    def _draw_chunk(self, chunk_index: int, count: int) -> Examples:
        generator = seeded_generator(self.task.device, *self.seed_parts, chunk_index)
        return self.task.draw(self.lam, count, generator, "training").to(self.device)
