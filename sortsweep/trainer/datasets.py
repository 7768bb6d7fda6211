"""A user's task that has the datasets `train`, `validation` and `test`.

The dial `share`, if the task has it, is the part of the training set that is open. The task then has a `difficulty` for
each training example. `pacing` chooses each step's examples.
"""

import hashlib
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, default_collate

from sortsweep.config.dials import SHARE, DialValues
from sortsweep.trainer import batches
from sortsweep.trainer.schema import TaskSection, TrainerRecipe
from sortsweep.trainer.task import Examples, Purpose, ScoringSet, example_count
from sortsweep.trainer.user_task import UserTask, errors_as_factory_error
from sortsweep.usercode.loader import FactoryError
from sortsweep.utils import pacing
from sortsweep.utils.seeding import derive_seed, seed_globals, seeded_globals

DATASETS = ("train", "validation", "test")
BANDS = 9
"""The number of values of `share` in a window's picture."""

GRID_POINTS = 6
"""The number of values of each dial in a picture over two."""
_MAX_LOADED_BYTES = 2**27
"""A set for scoring that is larger than this is read a chunk at a time."""
_SIZE_SAMPLE = 16
"""The number of examples from which a set's size is estimated."""
_MAX_WORKERS = 8
_SLOW_BATCH_SECONDS = 0.002
"""A batch that takes longer than this to read repays its way from another process."""


@dataclass(frozen=True)
class _DatasetRows:
    """Some examples of a dataset, which are read only when they are needed."""

    task: "DatasetTask"
    dataset_name: str
    indices: np.ndarray
    seed: int
    dials: DialValues
    can_be_sliced: bool = True

    @property
    def count(self) -> int:
        return len(self.indices)

    def part(self, start: int, stop: int) -> Examples:
        seed = derive_seed("items", self.dataset_name, self.seed)
        return self.task.load(self.dataset_name, self.indices[start:stop], seed, self.dials, seed_each=True)

    def whole(self) -> Examples:
        return self.part(0, self.count)

    def shuffled(self) -> "_DatasetRows":
        return replace(self, indices=np.random.default_rng(0).permutation(self.indices))

    def loaded_if_small(self) -> ScoringSet:
        """Return the examples collated in one piece, so that they are padded alike, if that takes little memory."""
        sample = self.part(0, _SIZE_SAMPLE)
        if not sample.can_be_sliced or sample.byte_count() / sample.count * self.count > _MAX_LOADED_BYTES:
            return self
        whole = self.whole()
        return whole if whole.can_be_sliced else self


class DatasetTask(UserTask):
    def __init__(self, config: TaskSection, definition: Any) -> None:
        super().__init__(config, definition)
        with errors_as_factory_error(config, "task"):
            self.datasets = {name: _checked_dataset(definition, name) for name in DATASETS}
            count = len(self.datasets["train"])
            is_paced = SHARE in config.dials
            self.difficulty = _checked_difficulty(definition.difficulty, count) if is_paced else np.zeros(count)
        self._orders: dict[tuple[str, int], np.ndarray] = {}

    def training_batch(self, recipe: TrainerRecipe, dials: DialValues, position: int, step: int) -> Examples:
        opened = self._opening_order(recipe.curriculum.order, recipe.seed)
        indices = pacing.batch_indices(
            opened, dials.get(SHARE, 1), recipe.training.batch_size, recipe.seed, position, step
        )
        return self.load("train", indices, derive_seed("batch", recipe.seed, position, step), dials)

    def read_steps(
        self, recipe: Any, dials_at: Callable[[int], DialValues], position: int, device: torch.device, start: int
    ) -> Iterator[Examples]:
        """Read ahead in other processes. A batch follows from its step alone, so their number changes nothing."""
        workers = self.worker_count(recipe, device)
        steps: Any = range(start, sys.maxsize)
        loader = DataLoader(
            steps,
            batch_size=None,
            collate_fn=lambda step: self.training_batch(recipe, dials_at(step), position, step),  # type: ignore[arg-type]
            num_workers=workers,
            multiprocessing_context="fork" if workers else None,
            pin_memory=workers > 0 and device.type == "cuda",
            generator=torch.Generator(),  # The loader would otherwise draw from the generator that dropout uses.
        )
        for step, examples in enumerate(loader, start):
            self.settings = dials_at(step) | {"split": "train"}
            yield examples

    def worker_count(self, recipe: TrainerRecipe, device: torch.device) -> int:
        """Return how many processes read batches: one for each thread, less one on a CPU, but one if items are slow."""
        seconds = self._item_seconds
        # Workers inherit a user's classes by forking, which is safe only on Linux.
        if seconds is None or sys.platform != "linux":
            return 0
        is_slow = seconds * recipe.training.batch_size > _SLOW_BATCH_SECONDS
        return min(max(torch.get_num_threads() - (device.type == "cpu"), int(is_slow)), _MAX_WORKERS)

    @cached_property
    def _item_seconds(self) -> float | None:
        """The time to read an item. None if a copy of the task would give other batches, or could not send them."""
        few = np.arange(min(_SIZE_SAMPLE, len(self.difficulty)))
        self.load("train", few, 0, {dial.name: dial.easy for dial in self.config.all_dials()})
        attributes = getattr(self.definition, "__dict__", {})
        earlier = dict(attributes)
        hashes = [hashlib.sha256(), hashlib.sha256()]
        for content_hash in hashes:
            start = time.perf_counter()
            examples = self.load("train", few, 0, self.config.targets)
            seconds = (time.perf_counter() - start) / len(few)
            batches.update_hash(content_hash, examples)
        try:
            pickle.dumps(examples)
        except (pickle.PicklingError, AttributeError, TypeError):
            return None  # The batch may be of a class from a notebook.
        keeps_state = any(earlier.get(name) is not value for name, value in attributes.items())
        is_on_cpu = all(tensor.is_cpu for tensor in batches.tensors(examples))
        return seconds if hashes[0].digest() == hashes[1].digest() and is_on_cpu and not keeps_state else None

    def scoring_set(self, recipe: TrainerRecipe, purpose: Purpose, dials: DialValues) -> ScoringSet:
        """Return all of `validation` or `test`, or a sample. Under `share` it is of `train`, which has a difficulty."""
        seed = recipe.evaluation.seed
        if purpose in DATASETS:
            return _DatasetRows(self, purpose, np.arange(len(self.datasets[purpose])), seed, dials).loaded_if_small()

        name = "train" if (SHARE in dials and purpose != "check") or purpose == "progress" else "validation"
        if name == "validation":
            candidates = np.arange(len(self.datasets[name]))
        elif purpose == "picture":
            candidates = self._band(dials[SHARE], seed)
        else:
            opened = self._opening_order(recipe.curriculum.order, recipe.seed)
            candidates = opened[: pacing.open_count(dials.get(SHARE, 1), len(opened))]
        count = min(example_count(recipe, purpose), len(candidates))
        indices = np.random.default_rng(derive_seed(purpose, seed)).choice(candidates, count, replace=False)
        return _DatasetRows(self, name, indices, seed, dials).loaded_if_small()

    def load(
        self, dataset_name: str, indices: np.ndarray, seed: int, dials: DialValues, seed_each: bool = False
    ) -> Examples:
        """Read and collate some examples. The seed decides any random augmentation.

        With `seed_each`, an item is the same whichever others are read with it.
        """
        dataset = self.datasets[dataset_name]
        self.settings = dials | {"split": dataset_name}
        with seeded_globals(seed), torch.no_grad():
            with errors_as_factory_error(self.config, f"dataset `{dataset_name}`"):
                items = _read_each(dataset, indices.tolist(), seed) if seed_each else _read(dataset, indices.tolist())
            has_collate = "collate" in self._keywords
            with errors_as_factory_error(
                self.config, "`collate`" if has_collate else "default `collate` for the datasets"
            ):
                return self._examples(
                    self.call("collate", items) if has_collate else default_collate(items), len(indices)
                )

    def _band(self, share: float, seed: int) -> np.ndarray:
        """Return the examples that open, easiest first, between the picture's previous share and this one."""
        ordered = self._opening_order("easy_first", seed)
        dial = next(dial for dial in self.config.all_dials() if dial.name == SHARE)
        smaller_shares = [
            point for point in dial.points(BANDS if len(self.config.dials) == 1 else GRID_POINTS) if point < share
        ]
        start = pacing.open_count(max(smaller_shares), len(ordered)) if smaller_shares else 0
        stop = pacing.open_count(share, len(ordered))
        return ordered[min(start, stop - 1) : stop]

    def _opening_order(self, order: str, seed: int) -> np.ndarray:
        if (order, seed) not in self._orders:
            # A training needs two orders: its own, and that of its pictures.
            latest = list(self._orders.items())[-1:]
            self._orders = dict([*latest, ((order, seed), pacing.opening_order(self.difficulty, order, seed))])
        return self._orders[order, seed]


def _read(dataset: Any, indices: list[int]) -> Any:
    # A DataLoader prefers this method too.
    read_many = getattr(dataset, "__getitems__", None)
    return read_many(indices) if read_many else [dataset[index] for index in indices]


def _read_each(dataset: Any, indices: list[int], seed: int) -> Any:
    """Read each item under a seed of its own."""
    items = []
    for index in indices:
        seed_globals(derive_seed(seed, index))
        read = _read(dataset, [index])
        if not (isinstance(read, list) and len(read) == 1):
            return _read(dataset, indices)  # The dataset's `__getitems__` gives a batch that is already collated.
        items += read
    return items


def require_datasets(config: TaskSection, definition: Any) -> None:
    """Raise FactoryError unless the user's object has all that a task with the dial `share` needs."""
    missing = [name for name in (*DATASETS, "difficulty") if not hasattr(definition, name)]
    if not missing:
        return
    message = (
        f"task.dials: the dial `share` is for a task with the datasets train, validation and test, and a difficulty, "
        f"but the task from {config.factory} has no {', '.join(missing)}"
    )
    if hasattr(definition, "draw"):
        message += ". To have `draw` called with the dial, give the dial another name"
    raise FactoryError(message)


def _checked_dataset(definition: Any, name: str) -> Any:
    dataset = getattr(definition, name)
    if isinstance(dataset, IterableDataset) or not (hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")):
        raise TypeError(f"`{name}` is a {type(dataset).__name__}, but must be a Dataset with __getitem__ and __len__")
    if len(dataset) == 0:
        raise ValueError(f"`{name}` is empty")
    return dataset


def _checked_difficulty(difficulty: Any, count: int) -> np.ndarray:
    if callable(difficulty):
        raise TypeError("`difficulty` is a function, but must hold one number for each training example")
    if isinstance(difficulty, Tensor):
        difficulty = difficulty.detach().cpu().double().numpy()
    values = np.asarray(difficulty, dtype=np.float64)
    if values.shape != (count,):
        raise ValueError(f"`difficulty` has the shape {values.shape}, but `train` has {count:,} examples")
    not_finite = np.flatnonzero(~np.isfinite(values))
    if len(not_finite) > 0:
        raise ValueError(f"`difficulty` is {values[not_finite[0]]} for example {not_finite[0]}, but must be finite")
    return values
