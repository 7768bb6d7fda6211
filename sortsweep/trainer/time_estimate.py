"""The estimate of `check --estimate`, which times a few steps on this machine and scales them up to the sweep."""

import math
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import torch

from sortsweep.config import schedule
from sortsweep.config.schema import Sweep
from sortsweep.engine.placement import Placement, place
from sortsweep.engine.probe import probe
from sortsweep.results import TimeEstimate
from sortsweep.trainer.flops import steps_by_source, training_flops
from sortsweep.trainer.model import build_model
from sortsweep.trainer.optimisers import build_optimiser
from sortsweep.trainer.preflight import scoring_share, set_size
from sortsweep.trainer.runtime import Runtime, choose_runtime
from sortsweep.trainer.schema import TrainerRecipe
from sortsweep.trainer.timing import step_seconds
from sortsweep.trainer.window import Parent, score_model

_EXAMPLES_TIMED = 8
_SECONDS_PER_EXAMPLE = 0.4
_WINDOWS_TIMED = 6
_ENOUGH_SECONDS = 10
"""After this long, no further example is timed."""
_OWN_SETS_SHARE = 0.1
"""The part of a training's time that its pictures and its windows' own sets add."""
_BYTES_PER_WINDOW = 220_000
"""What a window takes besides its weights: its record in the store, and its pictures and maps in MLflow."""

# A sweep's own costs are Python's work, so they are measured in units of the time that importing torch takes here.
_START_AND_END_IMPORTS = 9
"""Starting the driver, Ray, MLflow and the workers, and drawing the report."""
_WINDOW_IMPORTS = 0.05
"""Storing a window, recording it in the study, drawing its picture and logging it."""


def estimate_time(examples: Sequence[TrainerRecipe], trials: int, sweep: Sweep) -> TimeEstimate:
    """The time, FLOPs and disk space of `trials` trials like the examples, without compiling, sharing or pruning."""
    placement, slots = _room_on_this_machine(sweep)
    parallel = min(trials, sweep.parallel or trials, slots)

    deadline = time.monotonic() + _ENOUGH_SECONDS
    runtimes = []
    seconds = []
    flops = []
    weight_bytes = []
    for recipe in examples[:_EXAMPLES_TIMED]:
        runtime = choose_runtime(recipe, placement.device, recipe.preset.threads(placement.cpus))
        runtimes.append(replace(runtime, compiled=False))
        seconds.append(_training_seconds(recipe, runtimes[-1]))
        flops.append(training_flops(recipe))
        # A trial of a user's code keeps one checkpoint, and only while it runs.
        is_private = recipe.preset.runs_user_code and not sweep.share_windows
        kept_windows = parallel / trials if is_private else recipe.curriculum.count
        weight_bytes.append(_weight_bytes_per_window(recipe) * kept_windows)
        if recipe.preset.runs_user_code and time.monotonic() > deadline:
            break
    timed_examples = examples[: len(seconds)]

    total_weight_bytes = trials * statistics.fmean(weight_bytes)
    if sweep.max_disk is not None:
        total_weight_bytes = min(total_weight_bytes, sweep.max_disk)
    total_windows = trials * statistics.fmean(recipe.curriculum.count for recipe in examples)

    turns = math.ceil(trials / parallel)
    training_seconds = turns * statistics.fmean(seconds)
    scoring_seconds = turns * _scoring_seconds(timed_examples, runtimes, seconds)
    logging_seconds = total_windows * _WINDOW_IMPORTS * _import_seconds()
    # The driver competes with the workers for cores, and it logs alone however many workers there are.
    busy_seconds = max(training_seconds + scoring_seconds + logging_seconds / parallel, logging_seconds)
    return {
        "disk_bytes": round(total_weight_bytes + total_windows * _BYTES_PER_WINDOW),
        "device": placement.device,
        "parallel": parallel,
        "flops": trials * statistics.fmean(flops),
        "hours": (_START_AND_END_IMPORTS * _import_seconds() + busy_seconds) / 3600,
        "training_hours": training_seconds / 3600,
    }


@cache
def _import_seconds() -> float:
    """The time that a new process takes to import torch, on this machine and under its present load."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", "import os, torch; os._exit(0)"], capture_output=True, check=True)
    return time.perf_counter() - start


def _scoring_seconds(recipes: Sequence[TrainerRecipe], runtimes: Sequence[Runtime], seconds: Sequence[float]) -> float:
    """The mean time in which a trial scores all its windows. `seconds` has the time of each recipe's steps.

    A task with named dials is not scored, since a set may take minutes. Three of its examples are taken to cost as
    much as training on one. Otherwise the recipe with the quickest step is scored, and the others are taken to be
    slower in proportion.
    """
    if recipes[0].preset.shapes_may_vary:
        count = set_size(recipes[0], "validation")
        shares = [scoring_share(recipe, count) + _OWN_SETS_SHARE for recipe in recipes]
        return statistics.fmean(np.multiply(shares, seconds))

    step_times = [total / schedule.total_steps(recipe) for recipe, total in zip(recipes, seconds, strict=True)]
    quickest = int(np.argmin(step_times))
    recipe = recipes[quickest]
    runtime = runtimes[quickest]
    with runtime.active():
        parent = Parent(recipe, runtime, build_model(recipe).to(runtime.device))
        window = schedule.resolve(recipe)[0]
        steps_per_scoring = score_model(parent, window.dials, window.steps).seconds / step_times[quickest]
    return statistics.fmean(
        recipe.curriculum.count * steps_per_scoring * step_time
        for recipe, step_time in zip(recipes, step_times, strict=True)
    )


def _training_seconds(recipe: TrainerRecipe, runtime: Runtime) -> float:
    """The time of all the recipe's steps. Where the dials may change a step's cost, several windows are timed."""
    if not recipe.preset.shapes_may_vary:
        return step_seconds(recipe, runtime, _SECONDS_PER_EXAMPLE) * schedule.total_steps(recipe)

    windows = schedule.resolve(recipe)
    steps_by_position: Counter[int] = Counter()
    for position, window in enumerate(windows, 1):
        steps_by_position += steps_by_source(recipe.curriculum.replay, position, window.steps)

    positions = range(1, len(windows) + 1)
    timed = np.unique(np.linspace(1, len(windows), _WINDOWS_TIMED).round().astype(int))
    seconds_each = _SECONDS_PER_EXAMPLE / len(timed)
    times = [step_seconds(recipe, runtime, seconds_each, dials=windows[position - 1].dials) for position in timed]
    return float(np.dot(np.interp(positions, timed, times), [steps_by_position[position] for position in positions]))


def _room_on_this_machine(sweep: Sweep) -> tuple[Placement, int]:
    """The resources that a job would get here, and how many jobs can run at full speed at once."""
    machine = probe(look_for_gpus=sweep.resources.gpus != 0)
    gpu_count = len(machine["gpus"])
    nodes = {"here": {"CPU": machine["cores"], "GPU": gpu_count}}
    placement = place(sweep.resources, nodes, {"here": machine}, small=False)
    # Jobs that share a GPU are assumed to take turns, so a GPU counts as one slot.
    slots = gpu_count if placement.gpus else placement.slots(nodes)
    return placement, slots


def _weight_bytes_per_window(recipe: TrainerRecipe) -> int:
    """The size of a window's stored weights, which include the optimiser's state if the recipe keeps that."""
    model = build_model(recipe)
    size = sum(tensor.nbytes for tensor in set(model.state_dict(keep_vars=True).values()))  # Tied weights count once.
    if recipe.training.keep_optimizer:
        # An optimiser allocates its state in its first step, so it takes one with a made-up loss and gradient.
        optimiser = build_optimiser(model, recipe.training)
        optimiser.step(lambda: (optimiser.weights.sum(), torch.ones_like(optimiser.weights)), 0, 0)
        size += sum(array.nbytes for array in optimiser.state().values())
    return size
