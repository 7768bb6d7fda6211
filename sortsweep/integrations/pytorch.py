"""A `sortsweep.Schedule` as torch's own types: a learning-rate scheduler, and a sampler for a paced dataset."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, Protocol

import numpy as np
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import Sampler

from sortsweep.config.dials import SHARE, DialValues
from sortsweep.errors import BadInput
from sortsweep.utils import pacing


class Step(Protocol):
    """What this module reads from a step of a schedule."""

    @property
    def window(self) -> int: ...

    @property
    def lr(self) -> Any: ...

    @property
    def dials(self) -> DialValues: ...


class ScheduledLR(LRScheduler):
    """Gives the first parameter group each step's rate. The other groups keep their ratios to the first."""

    def __init__(self, optimizer: Optimizer, steps: Sequence[Step]) -> None:
        # An optimiser that has had a scheduler, or is resumed, remembers its first rates as `initial_lr`.
        rates = [float(group.get("initial_lr", group["lr"])) for group in optimizer.param_groups]
        if rates[0] == 0 and any(rates):
            raise BadInput("the optimiser's first parameter group has the rate 0, so the others have no ratio to it")
        self.ratios = [rate / rates[0] if rates[0] else 1.0 for rate in rates]
        self.steps = steps
        super().__init__(optimizer)

    def get_lr(self) -> list[float | Tensor]:
        # A loop calls `step` after its last optimiser step too, which goes past the end.
        lr = self.steps[min(self.last_epoch, len(self.steps) - 1)].lr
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


class PacedSampler(Sampler[int]):
    """Yields `batch_size` indices for each step, from the part of the dataset that is open at that step."""

    def __init__(self, steps: Sequence[Step], difficulty: Any, order: str, seed: int, batch_size: int) -> None:
        self.steps = steps
        self.opened = pacing.opening_order(_checked_difficulty(difficulty), order, seed)
        self.seed = seed
        self.batch_size = batch_size

    def __len__(self) -> int:
        return len(self.steps) * self.batch_size

    def __iter__(self) -> Iterator[int]:
        for position, window_steps in groupby(self.steps, key=lambda step: step.window):
            for step_in_window, step in enumerate(window_steps):
                share = step.dials[SHARE]
                batch = pacing.batch_indices(
                    self.opened, share, self.batch_size, seed=self.seed, position=position, step=step_in_window
                )
                yield from batch.tolist()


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
