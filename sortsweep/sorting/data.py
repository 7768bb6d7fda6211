"""A window's training batches, drawn on the device in chunks of many.

A chunk's seed depends only on its place, so a resumed window can start anywhere.
"""

import itertools
from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor

from sortsweep.config import schedule
from sortsweep.config.dials import DialValues
from sortsweep.sorting.metrics import loss_scales
from sortsweep.sorting.schema import LAMBDA, SortingRecipe
from sortsweep.trainer.build import build_task
from sortsweep.trainer.task import Batch, DrawingTask, Examples
from sortsweep.utils.seeding import seeded_generator

# The size of a chunk decides which examples are drawn. If you change either number, raise TRAINING_VERSION.
CPU_CHUNK_VALUES = 2**17
"""The input values in one chunk on a CPU: few enough to stay in its cache."""
GPU_CHUNK_VALUES = 2**23
"""The input values in one chunk on a GPU: so many that drawing takes few kernel launches."""


def window_batches(
    task: DrawingTask, recipe: SortingRecipe, dials: DialValues, position: int, device: torch.device, start: int
) -> Iterator[Batch]:
    """Yield the batches of the window at `position` without end, beginning with that of step `start`."""
    replay = recipe.curriculum.replay
    data = WindowData(recipe, dials[LAMBDA], position, device)
    if not replay:
        yield from data.batches(start)

    windows = schedule.resolve(recipe)
    own_batches = data.batches(
        sum(schedule.replayed_window(replay, position, step) == position for step in range(start))
    )
    for step in itertools.count(start):
        source = schedule.replayed_window(replay, position, step)
        if source == position:
            yield next(own_batches)
        else:
            examples = task.training_batch(recipe, windows[source - 1].dials, position, step).to(device)
            scales = loss_scales(recipe.training.loss, examples.targets, examples.count)
            yield Batch(examples.inputs, examples.targets, scales)


class WindowData:
    """The training data at one λ, drawn in chunks. Each chunk has its own seed, from the recipe's and the position."""

    def __init__(self, recipe: SortingRecipe, lam: float, position: int, device: torch.device) -> None:
        self.recipe = recipe
        self.lam = lam
        self.position = position
        self.device = device
        self.seed_parts = ("data", recipe.seed, position)
        self.task = cast(DrawingTask, build_task(recipe.task, device))
        self.batch_size = recipe.training.batch_size

        chunk_values = CPU_CHUNK_VALUES if device.type == "cpu" else GPU_CHUNK_VALUES
        batch_values = self.batch_size * recipe.task.length * recipe.task.dim
        self.chunk_steps = max(1, chunk_values // batch_values)
        self.chunk_size = self.chunk_steps * self.batch_size

    def batches(self, start: int = 0) -> Iterator[Batch]:
        """Yield batches without end, beginning with that of step `start`."""
        dataset = self._draw_dataset() if self.recipe.training.reuse_data else None
        chunks = self._fresh_chunks(start) if dataset is None else self._reused_chunks(dataset, start)
        for chunk, batches_to_skip in chunks:
            scales = loss_scales(self.recipe.training.loss, chunk.targets, self.batch_size)
            tensors = [chunk.inputs, chunk.targets, scales]
            split_tensors = [tensor.split(self.batch_size)[batches_to_skip:] for tensor in tensors]
            yield from map(Batch, *split_tensors)

    def _fresh_chunks(self, start: int) -> Iterator[tuple[Examples, int]]:
        """Yield chunks of new examples, each with the number of its batches that lie before step `start`."""
        chunk_index, batches_to_skip = divmod(start, self.chunk_steps)
        while True:
            yield self._draw_chunk(chunk_index, self.chunk_size), batches_to_skip
            chunk_index += 1
            batches_to_skip = 0

    def _reused_chunks(self, dataset: Examples, start: int) -> Iterator[tuple[Examples, int]]:
        """Yield chunks of one fixed dataset, each with the number of its batches that lie before step `start`."""
        iteration, step = divmod(start, self.recipe.step_unit)
        while True:
            rows = self._shuffled_rows(dataset.count, iteration)
            first_chunk, batches_to_skip = divmod(step, self.chunk_steps)
            for chunk_rows in rows.split(self.chunk_size)[first_chunk:]:
                yield (
                    Examples(dataset.inputs[chunk_rows], dataset.targets[chunk_rows], len(chunk_rows)),
                    batches_to_skip,
                )
                batches_to_skip = 0
            iteration += 1
            step = 0

    def _shuffled_rows(self, dataset_size: int, iteration: int) -> Tensor:
        """Return the rows of one pass over the dataset. The pass wraps around to its start to fill its last batch."""
        generator = seeded_generator(self.device, *self.seed_parts, "pass", iteration)
        permutation = torch.randperm(dataset_size, device=self.device, generator=generator)
        row_count = self.recipe.step_unit * self.batch_size
        return permutation[torch.arange(row_count, device=self.device) % dataset_size]

    def _draw_dataset(self) -> Examples:
        """Draw `training.sequences` examples into place chunk by chunk, so that the dataset is never held twice."""
        size = self.recipe.training.sequences
        shape = (size, self.recipe.task.length, self.recipe.task.dim)
        inputs = torch.empty(shape, dtype=self.task.dtype, device=self.device)
        dataset = Examples(inputs, torch.empty_like(inputs), size)
        for chunk_index, first_row in enumerate(range(0, size, self.chunk_size)):
            chunk = self._draw_chunk(chunk_index, min(self.chunk_size, size - first_row))
            rows = slice(first_row, first_row + self.chunk_size)
            dataset.inputs[rows] = chunk.inputs
            dataset.targets[rows] = chunk.targets
        return dataset

    def _draw_chunk(self, chunk_index: int, count: int) -> Examples:
        generator = seeded_generator(self.task.device, *self.seed_parts, chunk_index)
        return self.task.draw({LAMBDA: self.lam}, count, generator, "training").to(self.device)
