"""`check --estimate`: time a few steps here, and scale up."""

import math
import os
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace

import torch

from sortsweep.config import schedule
from sortsweep.config.schema import Recipe, Resources
from sortsweep.engine.placement import place
from sortsweep.models.network import build_model, count_step_flops
from sortsweep.results import TimeEstimate
from sortsweep.training.data import WindowData
from sortsweep.training.runtime import Runtime, choose_runtime, threads_for
from sortsweep.training.step import Stepper

_TIMED, _SECONDS_EACH = 8, 0.4


def step_seconds(recipe: Recipe, runtime: Runtime, seconds: float = _SECONDS_EACH) -> float:
    """Of one training step on fresh data, after a first that is not timed."""
    fresh = recipe.model_copy(update={"training": recipe.training.model_copy(update={"reuse_data": False})})
    with runtime.active():
        stepper = Stepper(build_model(fresh).to(runtime.device), fresh, runtime)
        batches = WindowData(fresh, recipe.task.sigma_min, 1, runtime.device).batches()
        stepper(next(batches), 1e-6, 0).item()
        start, steps = time.perf_counter(), 0
        while not steps or time.perf_counter() - start < seconds:
            steps += 1
            loss = stepper(next(batches), 1e-6, steps)
        loss.item()  # waits for a GPU
        return (time.perf_counter() - start) / steps


def estimate_time(examples: Sequence[Recipe], trials: int, resources: Resources) -> TimeEstimate:
    """Uncompiled, and before any sharing or pruning. Trials that share a GPU are taken to take turns."""
    machine = {"CPU": os.cpu_count() or 1, "GPU": torch.cuda.device_count()}
    placement = place(resources, [machine], small=False)
    device = "cuda" if placement.gpus else "cpu"
    parallel = min(trials, machine["GPU"] if placement.gpus else placement.slots([machine]))
    seconds, flops = [], []
    for recipe in examples[:_TIMED]:
        runtime = replace(choose_runtime(recipe, device, threads_for(recipe, placement.cpus)), compiled=False)
        seconds.append(step_seconds(recipe, runtime) * schedule.total_steps(recipe))
        flops.append(count_step_flops(recipe) * schedule.total_steps(recipe))
    return {
        "device": device,
        "parallel": parallel,
        "flops": trials * statistics.fmean(flops),
        "hours": math.ceil(trials / parallel) * statistics.fmean(seconds) / 3600,
    }
