"""Training one window. Every command that trains comes down to `train_window`.

A window's result depends only on its parent, which is the state after the previous window, and on the window itself.
Its data and any other random numbers follow from the recipe's seed and the window's position.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import torch
from torch import nn

from sortsweep.config.dials import SHARE, DialValues
from sortsweep.config.objective import Objective
from sortsweep.config.schedule import Window
from sortsweep.loop import Diverged
from sortsweep.results import Scores
from sortsweep.store.windows import Arrays, WindowRecord
from sortsweep.trainer.build import build_task
from sortsweep.trainer.flops import affordable_examples, count_step_flops, window_step_flops
from sortsweep.trainer.model import all_weights, count_parameters, first_names, split_weights
from sortsweep.trainer.modes import for_training
from sortsweep.trainer.optimisers.base import Optimiser
from sortsweep.trainer.runtime import Runtime
from sortsweep.trainer.schema import TrainerRecipe
from sortsweep.trainer.scoring import Evaluator, gives_scores, quick_scores
from sortsweep.trainer.step import Stepper
from sortsweep.trainer.task import Batch
from sortsweep.utils.seeding import derive_seed, seed_globals, seeded_globals

LOSS_POINTS = 20
"""The most points that a window's loss curve has."""

# These prefixes mark the arrays that are stored beside the weights.
_OPTIMISER_PREFIX = "optimiser/"
_PROGRESS_PREFIX = "progress/"
_CHECK = "check/scores"


class StateLost(Exception):
    """Stored weights do not give the scores that were stored with them, so some state lies outside `state_dict`."""


@dataclass(frozen=True)
class Parent:
    """The state from which the next window starts.

    All parents of one training hold the same `model` object, so only the latest of them is valid.
    """

    recipe: TrainerRecipe
    runtime: Runtime
    model: nn.Module
    position: int = 0
    """The number of windows that the model has been trained on."""
    steps: int = 0
    """The number of steps that those windows took."""
    optimiser_state: Arrays = field(default_factory=dict)
    """The optimiser's state, or nothing if the next window starts a new optimiser."""

    optimiser: Optimiser | None = None
    """The optimiser itself, if a user's code has been trained with it in this process, and it is kept."""

    def arrays(self) -> Arrays:
        """Return a copy of the weights and the optimiser's state, as they are stored."""
        state = all_weights(self.model, build_task(self.recipe.task))
        arrays = {name: state[name].detach().cpu().numpy().copy() for name in set(first_names(state).values())}
        optimiser_state = self.optimiser.state() if self.optimiser else self.optimiser_state
        arrays |= {_OPTIMISER_PREFIX + name: array for name, array in optimiser_state.items()}
        if self.recipe.preset.runs_user_code:
            arrays[_CHECK] = quick_scores(self.recipe, self.model, self.runtime.device)
        return arrays

    def load(self, arrays: Arrays, position: int, steps: int) -> "Parent":
        """Load stored weights into the model in place, and return the parent that they stand for."""
        task = build_task(self.recipe.task)
        stored_names = first_names(all_weights(self.model, task))
        weights, task_weights = split_weights(
            {name: torch.tensor(arrays[first]) for name, first in stored_names.items()}
        )
        self.model.load_state_dict(weights)
        task.parts.load_state_dict(task_weights)
        if _CHECK in arrays and not gives_scores(self.recipe, self.model, self.runtime.device, arrays[_CHECK]):
            raise StateLost

        optimiser_state = {
            name.removeprefix(_OPTIMISER_PREFIX): array
            for name, array in arrays.items()
            if name.startswith(_OPTIMISER_PREFIX)
        }
        return replace(self, position=position, steps=steps, optimiser_state=optimiser_state, optimiser=None)


def train_window(
    parent: Parent,
    window: Window,
    partial: Arrays | None = None,
    heartbeat: Callable[["WindowTraining"], None] = lambda training: None,
    note: Callable[[str], None] = lambda message: None,
    heartbeat_seconds: float = 0.5,
    activity: Callable[[str], None] = lambda text: None,
) -> tuple[Parent, WindowRecord]:
    """Train the parent's model in place on one window. Return the next window's parent, and this window's record.

    Args:
        parent: The state after the previous window.
        window: The window to train.
        partial: A `WindowTraining.state()` of this window from which to resume.
        heartbeat: Called between steps with the training under way. It may save its `state()`, or raise.
        note: Called with messages that the user should see.
        heartbeat_seconds: The time between two calls of `heartbeat`.
        activity: As `Observer.activity`.
    """
    training = WindowTraining(parent, window, partial, note, activity)
    training.run(heartbeat, heartbeat_seconds)

    kept = training.stepper.optimiser if parent.recipe.training.keep_optimizer else None
    next_parent = replace(
        parent,
        position=parent.position + 1,
        steps=parent.steps + training.steps,
        optimiser_state=kept.state() if kept and not training.runs_user_code else {},
        optimiser=kept if training.runs_user_code else None,
    )

    scored = score_model(next_parent, window.dials, training.steps)
    loss_steps, losses = training.loss_curve()
    record = replace(
        scored,
        step_flops=window_step_flops(parent.recipe, next_parent.position, training.steps, parent.runtime.device),
        loss_steps=loss_steps,
        losses=losses,
        step_seconds=training.seconds,
        seconds=scored.seconds + training.seconds,
    )
    return next_parent, record


def score_model(parent: Parent, dials: DialValues | None, steps: int) -> WindowRecord:
    """Score the parent's model on the target, and on the window with these dials. The untrained model has none.

    The window's `steps` decide how much its picture and its own scores may cost.
    """
    start = time.perf_counter()
    recipe = parent.recipe
    device = parent.runtime.device
    evaluator = Evaluator(recipe, parent.model.eval(), device, limit=affordable_examples(recipe, steps, device))
    target_scores, picture = evaluator.target()
    # A dataset's windows are scored on training examples, so even the last one's scores are not the target's.
    if dials is None or (dials == recipe.task.targets and SHARE not in recipe.task.dials):
        from_picture = evaluator.task.picture_scores(picture)
        window_scores = cast(Scores, {name: value for name, value in target_scores.items() if name not in from_picture})
    else:
        window_scores = evaluator.window(dials)

    for value in [*target_scores.values(), *window_scores.values()]:
        if isinstance(value, float) and not math.isfinite(value):
            raise Diverged(f"diverged (NaN) in the predictions after window {parent.position}")

    return WindowRecord(
        target=target_scores,
        window=window_scores,
        parameters=count_parameters(parent.model),
        # Where the FLOPs depend on the dials, `train_window` counts those of the window's own steps.
        step_flops=0 if recipe.preset.shapes_may_vary else count_step_flops(recipe, device=device),
        seconds=time.perf_counter() - start,
        picture=picture,
    )


class WindowTraining:
    """The training loop of one window. It can be saved between any two steps, and resumed with identical results."""

    def __init__(
        self,
        parent: Parent,
        window: Window,
        partial: Arrays | None,
        note: Callable[[str], None],
        activity: Callable[[str], None],
    ) -> None:
        if partial is not None:
            parent = parent.load(partial, position=parent.position, steps=parent.steps)
        recipe = parent.recipe
        self.parent = parent
        self.recipe = recipe
        self.window = window
        self.position = parent.position + 1
        self.steps = window.steps
        """The step at which the window ends. `curriculum.advance_at` can lower it."""
        self.steps_between_checks = recipe.preset.steps_between_checks(self.steps)
        self.step = 0
        """The number of this window's steps that are done."""
        self.seconds = 0.0
        """The time spent in training steps, which includes drawing their data."""

        self.stepper = Stepper(parent.model, recipe, parent.runtime, note, activity, parent.optimiser)
        # An optimiser that is kept continues counting from the previous window.
        self.optimiser_step_offset = parent.steps if recipe.training.keep_optimizer else 0
        self.runs_user_code = recipe.preset.runs_user_code

        # Losses are summed in bins on the device, because reading each one would make the host wait for a GPU.
        self.steps_per_bin = math.ceil(self.steps / LOSS_POINTS)
        self.loss_sums = self.stepper.optimiser.weights.new_zeros(self._bin_count())
        self.loss_bins = self.loss_sums.unbind()
        """Views of `loss_sums`, made once so that a step does not have to index it."""

        if parent.optimiser_state:
            self.stepper.optimiser.restore(parent.optimiser_state)
        self.stepper.optimiser.set_mode(training=True)
        if partial is not None:
            self._restore_progress(partial)

    def run(self, heartbeat: Callable[["WindowTraining"], None], heartbeat_seconds: float) -> None:
        """Take the window's remaining steps, and call `heartbeat` between them every `heartbeat_seconds`."""
        device = self.parent.runtime.device
        task = build_task(self.recipe.task, device)
        batches = task.training_batches(self.recipe, self.window.dials, self.position, device, start=self.step)
        # Each step seeds the global generators anew. This block gives the caller's states back afterwards.
        with seeded_globals(0, device), closing(self.stepper), closing(batches):
            self._take_steps(batches, heartbeat, heartbeat_seconds)
        self.stepper.optimiser.set_mode(training=False)
        self.stepper.optimiser.release()

    def _take_steps(
        self, batches: Iterator[Batch], heartbeat: Callable[["WindowTraining"], None], heartbeat_seconds: float
    ) -> None:
        while self.step < self.steps:
            start = time.perf_counter()
            while self.step < self.steps:
                self._train_step(batches)
                if self._should_advance():
                    self.steps = self.step
                if time.perf_counter() - start >= heartbeat_seconds:
                    break
            self._check_finite()
            self.seconds += time.perf_counter() - start
            if self.step < self.steps:
                heartbeat(self)

    def _train_step(self, batches: Iterator[Batch]) -> None:
        batch = next(batches)
        if self.runs_user_code:
            # A user's code may draw random numbers, as dropout does, and must still replay.
            seed_globals(derive_seed("step", self.recipe.seed, self.position, self.step), self.parent.runtime.device)
        lr = self.window.piece.rate(self.window.lr or 0, self.step)
        loss = self.stepper(batch, lr, self.optimiser_step_offset + self.step)
        self.loss_bins[self.step // self.steps_per_bin].add_(loss)
        self.step += 1

    def _should_advance(self) -> bool:
        """Return whether it is time for a check, and the window's own score has reached `curriculum.advance_at`."""
        if not self.window.advance_at or self.step % self.steps_between_checks != 0:
            return False
        model = self.parent.model
        evaluator = Evaluator(self.recipe, model.eval(), self.parent.runtime.device)
        self.stepper.optimiser.set_mode(training=False)
        scores = evaluator.progress(self.window.dials).summary()
        self.stepper.optimiser.set_mode(training=True)
        for_training(model)
        # A user's model may have moved its parameters during the evaluation.
        self.stepper.optimiser.reattach()
        objective = Objective(self.recipe.curriculum.advance_on)
        score = objective.read(scores)
        return score is not None and objective.signed(score) <= objective.signed(self.window.advance_at)

    def _check_finite(self) -> None:
        # Reading this result makes the host wait for the device, so it is done once a heartbeat and not once a step.
        # The extremes show any NaN or infinity, and take a fraction of the time of testing each weight.
        extremes = torch.stack(self.stepper.optimiser.weights.aminmax())
        is_finite = self.loss_sums.isfinite().all() & extremes.isfinite().all()
        if not is_finite:
            raise Diverged(f"diverged (NaN) in window {self.position}, at a peak rate of {self.window.lr:.3g}")

    def _bin_count(self) -> int:
        return math.ceil(self.steps / self.steps_per_bin)

    def loss_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the step within the window at which each bin ends, and the mean loss in each bin."""
        bin_count = self._bin_count()
        # The last bin may be shorter than the others.
        bin_ends = np.minimum(np.arange(1, bin_count + 1) * self.steps_per_bin, self.steps)
        bin_sizes = np.diff(bin_ends, prepend=0)
        return bin_ends, self.loss_sums[:bin_count].cpu().numpy() / bin_sizes

    def state(self) -> Arrays:
        """Return everything needed to resume from here: the weights, the optimiser's state and the progress."""
        progress = {
            f"{_PROGRESS_PREFIX}loss_sums": self.loss_sums.cpu().numpy().copy(),
            f"{_PROGRESS_PREFIX}step": np.array([self.step]),
            f"{_PROGRESS_PREFIX}seconds": np.array([self.seconds]),
        }
        arrays = replace(self.parent, optimiser=self.stepper.optimiser).arrays()
        for_training(self.parent.model)
        return arrays | progress

    def _restore_progress(self, partial: Arrays) -> None:
        self.loss_sums.copy_(torch.tensor(partial[f"{_PROGRESS_PREFIX}loss_sums"]))
        self.step = int(partial[f"{_PROGRESS_PREFIX}step"][0])
        self.seconds = float(partial[f"{_PROGRESS_PREFIX}seconds"][0])
