"""A `sortsweep.Schedule` as torch's own types: a learning-rate scheduler, a sampler and a loader."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor, distributed
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import BatchSampler, DataLoader, Dataset, DistributedSampler, RandomSampler, SequentialSampler

from sortsweep.config.dials import SHARE, DialValues
from sortsweep.errors import BadInput
from sortsweep.utils import pacing

if TYPE_CHECKING:
    from sortsweep.schedule import Schedule, Step

Transform = Callable[..., Any]
"""Takes an example or a batch, and the dials by name. Returns it as those dials have it."""

# `in_order` is left out, since a schedule's batches must come in order.
_KEPT_OPTIONS = (
    "num_workers",
    "persistent_workers",
    "prefetch_factor",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "generator",
)


class ScheduledLR(LRScheduler):
    """Gives the first parameter group each step's rate. The other groups keep their ratios to the first."""

    def __init__(self, optimizer: Optimizer, steps: Sequence["Step"]) -> None:
        # An optimiser that has had a scheduler, or is resumed, remembers its first rates as `initial_lr`.
        rates = [float(group.get("initial_lr", group["lr"])) for group in optimizer.param_groups]
        if rates[0] == 0 and any(rates):
            raise BadInput("the optimiser's first parameter group has the rate 0, so the others have no ratio to it")
        self.ratios = [rate / rates[0] if rates[0] else 1.0 for rate in rates]
        self.steps = steps
        super().__init__(optimizer)

    def get_lr(self) -> list[float | Tensor]:
        # A loop calls `step` after its last optimiser step too, which goes past the end.
        lr: Any = self.steps[min(self.last_epoch, len(self.steps) - 1)].lr
        return [lr * ratio for ratio in self.ratios]

    def state_dict(self) -> dict[str, Any]:
        """Return the state without the schedule, so that `torch.load` reads it with `weights_only=True`."""
        return {name: value for name, value in super().state_dict().items() if name != "steps"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the state, and the optimiser's rates with it, so that the order of restoring does not matter."""
        super().load_state_dict(state_dict)
        for group, lr in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(lr)
            else:
                group["lr"] = lr


class PacedSampler(DistributedSampler[Any]):
    """Yields this process's indices for each step, from the part of the dataset that is open at that step.

    It is a `DistributedSampler` so that Lightning does not wrap it in one that shuffles.
    """

    def __init__(
        self,
        schedule: "Schedule",
        difficulty: Any,
        order: str,
        seed: int,
        batch_size: int,
        accumulation: int,
        start: int,
        place: tuple[int, int] | None,
    ) -> None:
        if not 0 <= start <= len(schedule):
            raise BadInput(f"start: must be from 0 to the schedule's {len(schedule):,} steps, but is {start}")
        if place and not 0 <= place[0] < place[1]:
            raise BadInput(f"place: needs a rank from 0 and then the number of processes, but is {place}")
        self.steps = schedule[start:]
        self.windows = schedule.windows
        self.opened = pacing.opening_order(_checked_difficulty(difficulty), order, seed)
        self.seed = seed
        self.batch_size = batch_size
        self.accumulation = accumulation
        self.place = place

    def __len__(self) -> int:
        return len(self.steps) * self.accumulation * self.batch_size

    def __iter__(self) -> Iterator[int]:
        return (index for index, _ in self.with_dials())

    def with_dials(self) -> Iterator[tuple[int, DialValues]]:
        """Yield each index with its step's dials, apart from `share`."""
        rank, processes = self.place or _place_in_group()
        count = self.accumulation * processes * self.batch_size
        for step in self.steps:
            # Without `share`, the same examples are open throughout, so a pass goes on into the next window.
            window = self.windows[step.window - 1 if SHARE in step.dials else 0]
            share = step.dials.pop(SHARE, 1)
            indices = pacing.batch_indices(
                self.opened, share, count, self.seed, position=window.number, step=step.number - window.first_step
            )
            own = indices.reshape(self.accumulation, processes, self.batch_size)[:, rank]
            yield from zip(own.ravel().tolist(), repeat(step.dials))

    def set_epoch(self, epoch: int) -> None:
        if epoch > 0:
            raise BadInput(
                "a second epoch would begin the curriculum again, since one pass is the whole schedule. "
                "Train for one epoch, or let `sortsweep.integrations` make the loader"
            )


class DialSampler(PacedSampler):
    """Yields the dials with each index, since a loader's workers read ahead and share no state."""

    __iter__ = PacedSampler.with_dials  # type: ignore[assignment]


class _Keys(Dataset[Any]):
    """Passes the keys of a `DialSampler` on to `_make_batch`."""

    def __getitem__(self, key: Any) -> Any:
        return key


def _make_batch(
    dataset: Any,
    collate: Callable[[list[Any]], Any],
    transform: Transform | None,
    batch_transform: Transform | None,
    keys: list[tuple[int, DialValues]],
) -> Any:
    indices = [index for index, _ in keys]
    dials = keys[0][1]
    fetch_all = getattr(dataset, "__getitems__", None)
    examples = fetch_all(indices) if fetch_all else [dataset[index] for index in indices]
    batch = collate([transform(example, **dials) for example in examples] if transform else examples)
    return batch_transform(batch, **dials) if batch_transform else batch


def batch_size_of(loader: DataLoader[Any]) -> int:
    """Return a loader's batch size. Raise BadInput if it picks its examples in a way that a schedule would undo."""
    # Accelerate wraps a loader's batch sampler in one of its own.
    batches = getattr(loader.batch_sampler, "batch_sampler", loader.batch_sampler)
    plain_samplers = (RandomSampler, SequentialSampler, DistributedSampler)
    if type(batches) is not BatchSampler or not isinstance(batches.sampler, plain_samplers):
        raise BadInput(
            "a schedule picks each batch's examples by index. Give it a dataset with a length, a batch size, "
            "and no sampler or grouping of your own"
        )
    return batches.batch_size


def loader_like(
    loader: DataLoader[Any], sampler: DialSampler, transform: Transform | None, batch_transform: Transform | None
) -> DataLoader[Any]:
    """Return a loader with the dataset, the collate function and the workers of `loader`, under `sampler`."""
    dataset: Any = loader.dataset
    if len(sampler.opened) != len(dataset):
        raise BadInput(f"difficulty needs {len(dataset):,} numbers, one an example, but has {len(sampler.opened):,}")
    make_batch = partial(_make_batch, dataset, loader.collate_fn, transform, batch_transform)
    options = {name: getattr(loader, name) for name in _KEPT_OPTIONS}
    return DataLoader(_Keys(), sampler.batch_size, sampler=sampler, collate_fn=make_batch, **options)


def require_max_steps(max_steps: int, schedule: "Schedule") -> None:
    """Raise BadInput unless a trainer, and so its rate curve, is set to end with the schedule."""
    if max_steps != len(schedule):
        raise BadInput(
            f"max_steps is {max_steps}, but the schedule has {len(schedule):,} optimiser steps. "
            "Pass max_steps=len(schedule)"
        )


def _place_in_group() -> tuple[int, int]:
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def _checked_difficulty(difficulty: Any) -> np.ndarray:
    if isinstance(difficulty, Tensor):
        difficulty = difficulty.detach().cpu().double()
    try:
        values = np.asarray(difficulty, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise BadInput(f"difficulty needs one number for each example: {error}") from None
    if values.ndim != 1 or len(values) == 0:
        raise BadInput(f"difficulty needs one number for each example, but has the shape {values.shape}")
    if np.isnan(values).any():
        raise BadInput(f"difficulty is NaN for example {np.isnan(values).argmax()}. Give every example a number")
    return values
