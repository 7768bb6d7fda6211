"""Training through one window."""

import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from sortsweep.config.schedule import Window, iterations, steps_per_iteration
from sortsweep.config.schema import Recipe
from sortsweep.errors import SortsweepError
from sortsweep.sorting.task import derive_seed
from sortsweep.training.data import WindowData
from sortsweep.training.runtime import Runtime
from sortsweep.training.step import Stepper
from sortsweep.training.store import Arrays

LOSS_POINTS = 20
BEAT_SECONDS = 0.5
OPTIMISER = "optimiser/"
"""Begins the names of the optimiser's arrays, where they are stored with the weights."""


class Diverged(SortsweepError):
    """The loss or the weights are no longer finite."""


def get_weights(model: nn.Module) -> Arrays:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in model.state_dict().items()}


def set_weights(model: nn.Module, weights: Arrays) -> None:
    model.load_state_dict(
        {name: torch.tensor(array) for name, array in weights.items() if not name.startswith(OPTIMISER)}
    )


class WindowTraining:
    """The data depends on the seed and the window's position alone."""

    def __init__(self, model: nn.Module, recipe: Recipe, window: Window, position: int, runtime: Runtime) -> None:
        self.model, self.recipe, self.window, self.position = model, recipe, window, position
        earlier = iterations(recipe.curriculum)[: position - 1] if recipe.training.keep_optimizer else []
        self.earlier_steps = sum(earlier) * steps_per_iteration(recipe)
        """That the optimiser has taken."""
        self.device = runtime.device
        self.steps = window.iterations * steps_per_iteration(recipe)
        self.step = 0
        self.seconds = 0.0
        """Spent in training steps, drawing their data included."""
        self.stepper = Stepper(model, recipe, runtime)
        self.thinning = -(-self.steps // LOSS_POINTS)
        self.loss_sums = self.stepper.optimiser.weights.new_zeros(-(-self.steps // self.thinning))

    def run(self, beat: Callable[[], None]) -> None:
        """Train to the window's end. `beat` is called between steps, about twice a second."""
        batches = WindowData(self.recipe, self.window.lam, self.position, self.device).batches(self.step)
        sums = self.loss_sums.unbind()
        while self.step < self.steps:
            start = time.perf_counter()
            while self.step < self.steps:
                if self.recipe.model.factory:
                    self._seed_dropout()
                lr = self.window.piece.rate(self.window.lr, self.step)
                sums[self.step // self.thinning].add_(self.stepper(next(batches), lr, self.earlier_steps + self.step))
                self.step += 1
                if time.perf_counter() - start >= BEAT_SECONDS:
                    break
            self._check_finite()
            self.seconds += time.perf_counter() - start
            if self.step < self.steps:
                beat()
        self.stepper.optimiser.release()

    def _seed_dropout(self) -> None:
        seed = derive_seed("step", self.recipe.seed, self.position, self.step)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed_all(seed)

    def _check_finite(self) -> None:
        # The only place where the host waits for the device.
        if not (self.loss_sums.isfinite().all() & self.stepper.optimiser.weights.isfinite().all()):
            raise Diverged(f"diverged (NaN) in window {self.position}, at a peak rate of {self.window.lr:.3g}")

    def loss_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Steps within the window, and the mean loss of the steps that led up to each."""
        ends = np.minimum(np.arange(1, len(self.loss_sums) + 1) * self.thinning, self.steps)
        return ends, self.loss_sums.cpu().numpy() / np.diff(ends, prepend=0)

    def state(self) -> Arrays:
        """All that is needed to go on from here, to the bit."""
        progress = {"loss_sums": self.loss_sums.cpu().numpy(), "step": np.array([self.step])}
        arrays = within("model/", get_weights(self.model)) | within(OPTIMISER, self.stepper.optimiser.state())
        return arrays | progress | {"seconds": np.array([self.seconds])}

    def restore(self, state: Arrays) -> None:
        set_weights(self.model, part("model/", state))
        self.stepper.optimiser.restore(part(OPTIMISER, state))
        self.loss_sums.copy_(torch.tensor(state["loss_sums"]))
        self.step, self.seconds = int(state["step"][0]), float(state["seconds"][0])


def within(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def part(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
