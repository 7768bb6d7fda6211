"""`check --estimate`: time a few steps here, and scale up."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from sortsweep.config import schedule
from sortsweep.config.schema import Recipe, Sweep
from sortsweep.engine.placement import place
from sortsweep.engine.probe import probe
from sortsweep.models.network import count_step_flops
from sortsweep.results import TimeEstimate
from sortsweep.training.checkup import step_seconds
from sortsweep.training.runtime import choose_runtime, threads_for

_TIMED, _SECONDS_EACH = 8, 0.4


def estimate_time(examples: Sequence[Recipe], trials: int, sweep: Sweep) -> TimeEstimate:
    """Uncompiled, and before any sharing or pruning. Trials that share a GPU are taken to take turns."""
    machine = probe(look_for_gpus=sweep.resources.gpus != 0)
    nodes = {"here": {"CPU": machine["cores"], "GPU": len(machine["gpus"])}}
    placement = place(sweep.resources, nodes, {"here": machine}, small=False)
    device = placement.device
    parallel = min(trials, sweep.parallel or trials, len(machine["gpus"]) if placement.gpus else placement.slots(nodes))
    seconds, flops = [], []
    for recipe in examples[:_TIMED]:
        runtime = replace(choose_runtime(recipe, device, threads_for(recipe, placement.cpus)), compiled=False)
        seconds.append(step_seconds(recipe, runtime, _SECONDS_EACH) * schedule.total_steps(recipe))
        flops.append(count_step_flops(recipe) * schedule.total_steps(recipe))
    return {
        "device": device,
        "parallel": parallel,
        "flops": trials * statistics.fmean(flops),
        "hours": math.ceil(trials / parallel) * statistics.fmean(seconds) / 3600,
    }
