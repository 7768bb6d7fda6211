"""`check --estimate`: time a few steps here, and scale up."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

import torch

from sortsweep.config import schedule
from sortsweep.config.schema import Recipe, Sweep
from sortsweep.engine.placement import place
from sortsweep.engine.probe import probe
from sortsweep.models.network import build_model, count_step_flops
from sortsweep.results import TimeEstimate
from sortsweep.training.checkup import step_seconds
from sortsweep.training.optimisers import build_optimiser
from sortsweep.training.runtime import choose_runtime, threads_for

_TIMED, _SECONDS_EACH = 8, 0.4
_WINDOW_BYTES = 220_000
"""Its record, and its pictures and maps in MLflow."""


def estimate_time(examples: Sequence[Recipe], trials: int, sweep: Sweep) -> TimeEstimate:
    """Uncompiled, and before any sharing or pruning. Trials that share a GPU are taken to take turns."""
    machine = probe(look_for_gpus=sweep.resources.gpus != 0)
    nodes = {"here": {"CPU": machine["cores"], "GPU": len(machine["gpus"])}}
    placement = place(sweep.resources, nodes, {"here": machine}, small=False)
    device = placement.device
    parallel = min(trials, sweep.parallel or trials, len(machine["gpus"]) if placement.gpus else placement.slots(nodes))
    seconds, flops, weights = [], [], []
    for recipe in examples[:_TIMED]:
        runtime = replace(choose_runtime(recipe, device, threads_for(recipe, placement.cpus)), compiled=False)
        seconds.append(step_seconds(recipe, runtime, _SECONDS_EACH) * schedule.total_steps(recipe))
        flops.append(count_step_flops(recipe) * schedule.total_steps(recipe))
        weights.append(_stored_bytes(recipe) * recipe.curriculum.count)
    windows = trials * statistics.fmean(recipe.curriculum.count for recipe in examples)
    stored = min(trials * statistics.fmean(weights), math.inf if sweep.max_disk is None else sweep.max_disk)
    return {
        "disk_bytes": round(stored + windows * _WINDOW_BYTES),
        "device": device,
        "parallel": parallel,
        "flops": trials * statistics.fmean(flops),
        "hours": math.ceil(trials / parallel) * statistics.fmean(seconds) / 3600,
    }


def _stored_bytes(recipe: Recipe) -> int:
    """Of one window's weights, with the optimiser's state if that is kept."""
    model = build_model(recipe)
    size = sum(tensor.nbytes for tensor in model.state_dict().values())
    if recipe.training.keep_optimizer:
        optimiser = build_optimiser(model, recipe.training)
        optimiser.step(lambda: (optimiser.weights.sum(), torch.ones_like(optimiser.weights)), 0, 0)
        size += sum(array.nbytes for array in optimiser.state().values())
    return size
