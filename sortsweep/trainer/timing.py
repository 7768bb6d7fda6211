"""Timing a training step."""

import itertools
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import torch

from sortsweep.config.dials import DialValues
from sortsweep.trainer.build import build_task
from sortsweep.trainer.model import build_model
from sortsweep.trainer.runtime import Runtime
from sortsweep.trainer.schema import TrainerRecipe
from sortsweep.trainer.step import Stepper
from sortsweep.utils.seeding import seeded_globals


def mean_seconds(work: Callable[[], object], device: torch.device, seconds: float) -> float:
    """Repeat `work` for about `seconds`, but at least once, and return its mean time.

    A GPU works through a queue, which the host can fill with minutes of work in a moment. So the calls come in rounds
    that double in length, and the host waits for the device after each round.
    """
    _wait_for(device)
    start = time.perf_counter()
    calls = 0
    round_length = 1
    while True:
        for _ in range(round_length):
            work()
        _wait_for(device)
        calls += round_length
        elapsed = time.perf_counter() - start
        if elapsed >= seconds:
            return elapsed / calls
        calls_left = math.ceil(calls * (seconds - elapsed) / elapsed)
        round_length = min(calls, calls_left)


def _wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@contextmanager
def warm_step(
    recipe: TrainerRecipe,
    runtime: Runtime,
    note: Callable[[str], None] = lambda message: None,
    dials: DialValues | None = None,
) -> Iterator[Callable[[], object]]:
    """Yield a function that takes one step of a new model, and is already compiled and captured as `runtime` says."""
    fresh_data = recipe.training.model_copy(update={"reuse_data": False})
    recipe = recipe.model_copy(update={"training": fresh_data})
    with (
        runtime.active(),
        seeded_globals(0, runtime.device),
        closing(Stepper(build_model(recipe).to(runtime.device), recipe, runtime, note)) as stepper,
    ):
        task = build_task(recipe.task, runtime.device)
        batches = task.training_batches(recipe, dials or recipe.task.targets, 1, runtime.device, start=0)
        step_numbers = itertools.count()

        def step() -> object:
            return stepper(next(batches), lr=1e-6, step=next(step_numbers))

        # CUDA graphs are captured and checked during the first steps.
        for _ in range(5 if runtime.captured else 1):
            step()
        yield step


def step_seconds(
    recipe: TrainerRecipe,
    runtime: Runtime,
    seconds: float,
    note: Callable[[str], None] = lambda message: None,
    dials: DialValues | None = None,
) -> float:
    """Train for `seconds`, but at least one step, and return a step's mean time. By default, dials are at targets."""
    with warm_step(recipe, runtime, note, dials) as step:
        return mean_seconds(step, runtime.device, seconds)
