"""A window's training batches. Their seeds depend only on the step, so a resumed window can start anywhere.

In general, the task gives one batch for each step. A task whose dial is λ and whose examples are plain tensors is
faster than that: `WindowData` draws them on the device in chunks of many batches.
"""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from sortsweep.config import schedule
from sortsweep.config.dials import LAMBDA, DialValues
from sortsweep.config.schedule import steps_per_iteration
from sortsweep.config.schema import Recipe
from sortsweep.tasks.base import DrawingTask, Examples
from sortsweep.tasks.build import build_task
from sortsweep.tasks.seeding import seeded_generator
from sortsweep.tasks.sorting.metrics import loss_scales

# The size of a chunk decides which examples are drawn. If you change either number, raise TRAINING_VERSION.
CPU_CHUNK_VALUES = 2**17
"""The input values in one chunk on a CPU: few enough to stay in its cache."""
GPU_CHUNK_VALUES = 2**23
"""The input values in one chunk on a GPU: so many that drawing takes few kernel launches."""


class Batch(NamedTuple):
    """The examples of one training step."""

    inputs: Any
    targets: Any
    scales: Tensor | None = None
    """Each sequence's factor in the paper's loss. A task that has its own loss has none."""


class _UnevenChunks(Exception):
    """The rows of two draws differ in shape, as they do if each draw is padded to its longest row."""


def window_batches(
    recipe: Recipe, dials: DialValues, position: int, device: torch.device, start: int = 0
) -> Iterator[Batch]:
    """Yield the batches of the window at `position` without end, beginning with that of step `start`."""
    draws_chunks = build_task(recipe.task, device).draws_tensors
    replay = recipe.curriculum.replay
    if draws_chunks and replay == 0:
        return WindowData(recipe, dials[LAMBDA], position, device).batches(start)
    return _batches_with_replay(recipe, dials, position, device, start, draws_chunks)


def _batches_with_replay(
    recipe: Recipe, dials: DialValues, position: int, device: torch.device, start: int, draws_chunks: bool
) -> Iterator[Batch]:
    replay = recipe.curriculum.replay
    dials_by_position = {number: window.dials for number, window in enumerate(schedule.resolve(recipe), 1)}
    dials_by_position[position] = dials
    chunked_batches = None
    if draws_chunks:
        steps_not_replayed = sum(schedule.replayed_window(replay, position, step) == position for step in range(start))
        chunked_batches = WindowData(recipe, dials[LAMBDA], position, device).batches(steps_not_replayed)

    for step in itertools.count(start):
        source = schedule.replayed_window(replay, position, step)
        if chunked_batches is not None and source == position:
            yield next(chunked_batches)
        else:
            yield _single_batch(recipe, dials_by_position[source], position, step, device)


def _single_batch(recipe: Recipe, dials: DialValues, position: int, step: int, device: torch.device) -> Batch:
    task = build_task(recipe.task, device)
    examples = task.training_batch(recipe, dials, position, step).to(device)
    if not task.loss_is_rms:
        return Batch(examples.inputs, examples.targets)
    return Batch(examples.inputs, examples.targets, loss_scales(recipe.training.loss, examples.targets, examples.count))


class WindowData:
    """The training data at one λ, drawn in chunks. Each chunk has its own seed, from the recipe's and the position."""

    def __init__(self, recipe: Recipe, lam: float, position: int, device: torch.device) -> None:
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
        try:
            dataset = self._draw_dataset() if self.recipe.training.reuse_data else None
        except _UnevenChunks:
            for step in itertools.count(start):
                yield _single_batch(self.recipe, {LAMBDA: self.lam}, self.position, step, self.device)

        chunks = self._fresh_chunks(start) if dataset is None else self._reused_chunks(dataset, start)
        for chunk, batches_to_skip in chunks:
            tensors = [chunk.inputs, chunk.targets]
            if self.task.loss_is_rms:
                tensors.append(loss_scales(self.recipe.training.loss, chunk.targets, self.batch_size))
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
        iteration, step = divmod(start, steps_per_iteration(self.recipe))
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
            size,
        )
        for chunk_index, first_row in enumerate(range(0, size, self.chunk_size)):
            chunk = self._draw_chunk(chunk_index, min(self.chunk_size, size - first_row))
            rows = slice(first_row, first_row + self.chunk_size)
            if chunk.inputs.shape != dataset.inputs[rows].shape or chunk.targets.shape != dataset.targets[rows].shape:
                raise _UnevenChunks
            dataset.inputs[rows] = chunk.inputs
            dataset.targets[rows] = chunk.targets
        return dataset

    def _draw_chunk(self, chunk_index: int, count: int) -> Examples:
        generator = seeded_generator(self.task.device, *self.seed_parts, chunk_index)
        return self.task.draw({LAMBDA: self.lam}, count, generator, "training").to(self.device)
