"""A window is a step from a parent: `train_window`, which every command that trains comes down to."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import nn

from sortsweep.config.schedule import Window, steps_per_iteration
from sortsweep.config.schema import Recipe
from sortsweep.errors import SortsweepError
from sortsweep.models.network import count_parameters, count_step_flops
from sortsweep.results import Scores
from sortsweep.store.windows import Arrays, WindowRecord
from sortsweep.tasks.scoring import Evaluator
from sortsweep.tasks.seeding import derive_seed
from sortsweep.training.data import WindowData
from sortsweep.training.runtime import Runtime
from sortsweep.training.step import Stepper

LOSS_POINTS = 20
_OPTIMISER, _PROGRESS = "optimiser/", "progress/"
"""Begin the names of the arrays that are stored beside the weights."""


class Diverged(SortsweepError):
    """The loss or the weights are no longer finite."""


@dataclass(frozen=True)
class Parent:
    """A model after `position` windows and `steps` steps, with the optimiser's state if that is kept."""

    recipe: Recipe
    runtime: Runtime
    model: nn.Module
    position: int = 0
    steps: int = 0
    optimiser: Arrays = field(default_factory=dict)

    def arrays(self) -> Arrays:
        weights = {name: tensor.detach().cpu().numpy().copy() for name, tensor in self.model.state_dict().items()}
        return weights | {_OPTIMISER + name: array for name, array in self.optimiser.items()}

    def loading(self, arrays: Arrays, position: int, steps: int) -> "Parent":
        self.model.load_state_dict({name: torch.tensor(arrays[name]) for name in self.model.state_dict()})
        state = {name.removeprefix(_OPTIMISER): a for name, a in arrays.items() if name.startswith(_OPTIMISER)}
        return replace(self, position=position, steps=steps, optimiser=state)


def train_window(
    parent: Parent,
    window: Window,
    partial: Arrays | None = None,
    heartbeat: Callable[["WindowTraining"], None] = lambda training: None,
    note: Callable[[str], None] = lambda message: None,
    heartbeat_seconds: float = 0.5,
) -> tuple[Parent, WindowRecord]:
    """The next parent, which takes over the model, and its scores.

    `heartbeat` is called between steps, every `heartbeat_seconds`. A `state()` taken there can come back as `partial`.
    """
    training = WindowTraining(parent, window, partial, note)
    training.run(heartbeat, heartbeat_seconds)
    kept = training.stepper.optimiser.state() if parent.recipe.training.keep_optimizer else {}
    child = replace(parent, position=parent.position + 1, steps=parent.steps + training.steps, optimiser=kept)
    record, (ends, losses) = score(child, window.lam), training.loss_curve()
    seconds = training.seconds
    return child, replace(
        record, loss_steps=ends, losses=losses, step_seconds=seconds, seconds=record.seconds + seconds
    )


def score(parent: Parent, lam: float | None) -> WindowRecord:
    """On the target, and on the window down to `lam`."""
    start, recipe = time.perf_counter(), parent.recipe
    evaluator = Evaluator(recipe, parent.model.eval(), parent.runtime.device)
    target, maps = evaluator.target()
    window = Scores(accuracy=target["accuracy"], error=target["error"])
    if lam not in (None, recipe.task.sigma_min):
        window = evaluator.validation(lam).summary()
    if not all(math.isfinite(value) for value in [*target.values(), *window.values()] if isinstance(value, float)):
        raise Diverged(f"diverged (NaN) in the predictions after window {parent.position}")
    costs = count_parameters(parent.model), count_step_flops(recipe)
    return WindowRecord(target, window, *costs, seconds=time.perf_counter() - start, maps=maps)


class WindowTraining:
    """The data depends on the seed and the window's position alone."""

    def __init__(self, parent: Parent, window: Window, partial: Arrays | None, note: Callable[[str], None]) -> None:
        if partial is not None:
            parent = parent.loading(partial, parent.position, parent.steps)
        self.parent, self.recipe, self.window, self.position = parent, parent.recipe, window, parent.position + 1
        self.steps, self.step = window.iterations * steps_per_iteration(self.recipe), 0
        self.seconds = 0.0
        """Spent in training steps, drawing their data included."""
        self.stepper = Stepper(parent.model, self.recipe, parent.runtime, note)
        self.thinning = -(-self.steps // LOSS_POINTS)
        self.loss_sums = self.stepper.optimiser.weights.new_zeros(-(-self.steps // self.thinning))
        if parent.optimiser:
            self.stepper.optimiser.restore(parent.optimiser)
        if partial is not None:
            self.loss_sums.copy_(torch.tensor(partial[f"{_PROGRESS}loss_sums"]))
            self.step, self.seconds = int(partial[f"{_PROGRESS}step"][0]), float(partial[f"{_PROGRESS}seconds"][0])

    def run(self, heartbeat: Callable[["WindowTraining"], None], heartbeat_seconds: float) -> None:
        batches = WindowData(self.recipe, self.window.lam, self.position, self.parent.runtime.device).batches(self.step)
        sums, earlier = self.loss_sums.unbind(), self.parent.steps if self.recipe.training.keep_optimizer else 0
        while self.step < self.steps:
            start = time.perf_counter()
            while self.step < self.steps:
                if self.recipe.model.factory or self.recipe.task.factory or ":" in self.recipe.training.optimizer:
                    self._seed_users_code()
                lr = self.window.piece.rate(self.window.lr, self.step)
                sums[self.step // self.thinning].add_(self.stepper(next(batches), lr, earlier + self.step))
                self.step += 1
                if self.window.advance_at and self.step % steps_per_iteration(self.recipe) == 0 and self._is_learnt():
                    self.steps = self.step
                if time.perf_counter() - start >= heartbeat_seconds:
                    break
            self._check_finite()
            self.seconds += time.perf_counter() - start
            if self.step < self.steps:
                heartbeat(self)
        self.stepper.optimiser.release()

    def _is_learnt(self) -> bool:
        scores = Evaluator(self.recipe, self.parent.model.eval(), self.parent.runtime.device).progress(self.window.lam)
        self.parent.model.train()
        self.stepper.optimiser.reattach()
        return scores.summary()["accuracy"] >= (self.window.advance_at or 0)

    def _seed_users_code(self) -> None:
        """It may draw random numbers, as dropout does."""
        seed = derive_seed("step", self.recipe.seed, self.position, self.step)
        torch.default_generator.manual_seed(seed)
        if self.parent.runtime.device.type == "cuda":
            torch.cuda.manual_seed_all(seed)

    def _check_finite(self) -> None:
        # The only place where the host waits for the device.
        if not (self.loss_sums.isfinite().all() & self.stepper.optimiser.weights.isfinite().all()):
            raise Diverged(f"diverged (NaN) in window {self.position}, at a peak rate of {self.window.lr:.3g}")

    def loss_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Steps within the window, and the mean loss of the steps that led up to each."""
        ends = np.minimum(np.arange(1, -(-self.steps // self.thinning) + 1) * self.thinning, self.steps)
        return ends, self.loss_sums[: len(ends)].cpu().numpy() / np.diff(ends, prepend=0)

    def state(self) -> Arrays:
        """All that is needed to go on from here, to the bit."""
        progress = {"loss_sums": self.loss_sums.cpu().numpy(), "step": [self.step], "seconds": [self.seconds]}
        arrays = replace(self.parent, optimiser=self.stepper.optimiser.state()).arrays()
        return arrays | {_PROGRESS + name: np.array(value) for name, value in progress.items()}
