"""Hashing what a user's task really returns, to notice when its data changes, or is never the same twice."""

import hashlib
import math
from collections.abc import Iterator
from typing import cast

import numpy as np
import torch

from sortsweep.config.dials import DialValues
from sortsweep.trainer import batches
from sortsweep.trainer.build import build_task
from sortsweep.trainer.datasets import DATASETS, DatasetTask
from sortsweep.trainer.schema import TrainerRecipe
from sortsweep.trainer.task import DrawingTask, Examples, Purpose, Split, Task
from sortsweep.usercode.loader import FactoryError
from sortsweep.utils.seeding import CPU, seeded_generator

_TRAINING_EXAMPLES = 256
_MAX_DATASET_ITEMS = 20_000
"""A larger dataset is hashed by this many items, evenly spread over it."""
_CHUNK = 128
_REPEATED_EXAMPLES = 16


def data_hash(recipe: TrainerRecipe) -> str:
    """Return a hash of a task's validation and test sets, and of its training examples."""
    task = build_task(recipe.task)
    content_hash = hashlib.sha256()
    # Training examples may come from a stream that never repeats, and then say nothing about a change.
    splits = DATASETS if _repeats(task, "train") else ("validation", "test")
    for split in splits:
        for examples in _examples_of(task, recipe, split):
            batches.update_hash(content_hash, [examples.inputs, examples.targets])
    if isinstance(task, DatasetTask):
        batches.update_hash(content_hash, torch.from_numpy(task.difficulty))
    return content_hash.hexdigest()[:32]


def _examples_of(task: Task, recipe: TrainerRecipe, split: str) -> Iterator[Examples]:
    targets = recipe.task.targets
    if isinstance(task, DatasetTask):
        count = len(task.datasets[split])
        indices = np.arange(0, count, math.ceil(count / _MAX_DATASET_ITEMS))
        for start in range(0, len(indices), _CHUNK):
            yield task.load(split, indices[start : start + _CHUNK], 0, targets)
    elif split == "train":
        for dials in ({dial.name: dial.easy for dial in recipe.task.all_dials()}, targets):
            yield _sample(task, split, dials, _TRAINING_EXAMPLES)
    else:
        yield task.scoring_set(recipe, cast(Purpose, split), targets).whole()


def require_fixed_sets(recipe: TrainerRecipe) -> None:
    """Raise FactoryError unless the task gives the same validation and test examples each time that it is asked."""
    for split in ("validation", "test"):
        if not _repeats(build_task(recipe.task), split):
            raise FactoryError(
                f"task.factory: the task from {recipe.task.factory} gives other {split} examples each time, so scores "
                "would not compare. Draw them from the `generator` that `draw` is given, or from the global generators "
                "of torch, NumPy or Python, which sortsweep seeds. For a generator of your own, write "
                "np.random.default_rng(generator.initial_seed()) inside `draw`"
            )


def _repeats(task: Task, split: str) -> bool:
    first, second = hashlib.sha256(), hashlib.sha256()
    for content_hash in (first, second):
        examples = _sample(task, split, task.config.targets, _REPEATED_EXAMPLES)
        batches.update_hash(content_hash, [examples.inputs, examples.targets])
    return first.digest() == second.digest()


def _sample(task: Task, split: str, dials: DialValues, count: int) -> Examples:
    if isinstance(task, DatasetTask):
        return task.load(split, np.arange(min(count, len(task.datasets[split]))), 0, dials)
    drawn_split = cast(Split, "training" if split == "train" else split)
    return cast(DrawingTask, task).draw(dials, count, seeded_generator(CPU, "hash"), drawn_split)
