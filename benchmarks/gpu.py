"""Check and time training on a GPU within 8 minutes, and print the results as JSON.

This needs only torch, numpy, pydantic, ruamel.yaml and safetensors. It also runs on a CPU. Each part runs in processes
of its own under a time limit, so a crash or a hang costs only the rest of that part.
"""

import argparse
import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.synchronize import Barrier
from typing import Any

import torch

from benchmarks.common import NoStore
from sortsweep.config import schedule
from sortsweep.config.loading import load_recipe
from sortsweep.errors import SortsweepError, describe
from sortsweep.loop import Observer, Paused
from sortsweep.results import Tree
from sortsweep.sorting import checkup, cost
from sortsweep.trainer.curriculum import CurriculumRun
from sortsweep.trainer.optimisers.qr import batched_householder
from sortsweep.trainer.runtime import choose_runtime
from sortsweep.trainer.timing import mean_seconds, step_seconds, warm_step
from sortsweep.utils.devices import gpus, pick_device

Row = dict[str, Any]
Work = Callable[[], Iterator[Row]]

TIME_LIMITS = {"checks": 120, "sharing": 80, "recipe": 140, "steps": 120}
"""The seconds that each part may take. A part also gets the time that those before it have left over."""

PROCESSES = multiprocessing.get_context("spawn")
"""A process that has started CUDA cannot be forked."""


@dataclass(frozen=True)
class Plan:
    """What is measured, and for how long."""

    device: str
    models: dict[str, Tree]
    """The recipes whose steps are timed."""
    recipe: Tree
    """The recipe that is trained for `recipe_seconds`."""
    recipe_seconds: float
    timing_seconds: float
    process_counts: tuple[int, ...]
    compiles: bool


def full_plan(device: str) -> Plan:
    models = {"small": checkup.SMALL_RECIPE, "paper": checkup.PAPER_RECIPE}
    return Plan(device, models, {}, recipe_seconds=60, timing_seconds=3, process_counts=(1, 2, 4, 8, 16), compiles=True)


def quick_plan(device: str) -> Plan:
    small = checkup.SMALL_RECIPE
    return Plan(
        device, {"small": small}, small, recipe_seconds=0.2, timing_seconds=0.1, process_counts=(1, 2), compiles=False
    )


# The parts. Each yields rows, and runs in a process of its own.


def checks(plan: Plan) -> Iterator[Row]:
    """Run the checks of `sortsweep doctor`."""
    for check in checkup.checks(plan.device, compile_on_cpu=plan.compiles):
        yield dict(check)


def steps(plan: Plan) -> Iterator[Row]:
    """Time SOAP's QR factorisation both ways, and each model's step. Compiled steps come last, as they take longest."""
    device = torch.device(plan.device)
    matrices = torch.randn(24, 32, 32, device=device)
    for mode, factorise in {"torch.linalg.qr": torch.linalg.qr, "batched": batched_householder}.items():
        factorise(matrices)
        seconds = mean_seconds(partial(factorise, matrices), device, plan.timing_seconds / 3)
        yield {"model": "QR of 24 matrices of side 32", "mode": mode, "seconds": seconds}

    modes = [("eager", False, False)]
    if device.type == "cuda":
        modes.append(("captured", False, True))
    if plan.compiles:
        modes.append(("compiled", True, device.type == "cuda"))
    for mode, compiled, captured in modes:
        for name, settings in plan.models.items():
            recipe, _ = load_recipe(settings)
            runtime = replace(choose_runtime(recipe, plan.device), compiled=compiled, captured=captured)
            notes: list[str] = []
            seconds = step_seconds(recipe, runtime, plan.timing_seconds, notes.append)
            flops_per_second = cost.step_flops(recipe) / seconds
            yield {
                "model": name,
                "mode": mode,
                "seconds": seconds,
                "flops_per_second": flops_per_second,
                "notes": notes,
            }


def sharing(plan: Plan, rank: int, barrier: Barrier) -> Iterator[Row]:
    """Train the small model in each round that has more processes than `rank`. The others wait at the barrier."""
    recipe, _ = load_recipe(checkup.SMALL_RECIPE)
    runtime = choose_runtime(recipe, plan.device)
    with warm_step(recipe, runtime) as step:
        for count in plan.process_counts:
            barrier.wait()
            if rank < count:
                seconds = mean_seconds(step, runtime.device, plan.timing_seconds)
                yield {"processes": count, "steps_per_second": 1 / seconds}


class _Stopwatch(Observer):
    """Pauses a training after some seconds. It starts at the first heartbeat, when the step has been compiled."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.heartbeat_seconds = min(seconds / 10, Observer.heartbeat_seconds)
        self.readings: list[tuple[float, int]] = []
        """The time and the number of steps at each heartbeat."""
        self.notes: list[str] = []

    def heartbeat(self, steps: int) -> bool:
        now = time.perf_counter()
        self.readings.append((now, steps))
        first_time, _ = self.readings[0]
        return now - first_time < self.seconds

    def note(self, message: str) -> None:
        self.notes.append(message)


def recipe_start(plan: Plan) -> Iterator[Row]:
    """Train the beginning of a recipe as `sortsweep train` would, and extrapolate to the whole of it."""
    recipe, _ = load_recipe(plan.recipe)
    stopwatch = _Stopwatch(plan.recipe_seconds)
    run = CurriculumRun(recipe, choose_runtime(recipe, plan.device), NoStore(), stopwatch)
    start = time.perf_counter()
    with suppress(Paused):
        run.run()
    first_time, first_steps = stopwatch.readings[0]
    last_time, last_steps = stopwatch.readings[-1]
    steps_per_second = (last_steps - first_steps) / (last_time - first_time)
    yield {
        "compiled": run.runtime.compiled,
        "seconds_to_start": first_time - start,
        "steps": last_steps,
        "steps_per_second": steps_per_second,
        "hours_for_the_whole_recipe": schedule.total_steps(recipe) / steps_per_second / 3600,
        "notes": stopwatch.notes,
    }


# Running the parts


def _send_rows(work: Work, connection: Connection) -> None:
    # Only the JSON may go to the standard output.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    try:
        for row in work():
            connection.send(row)
    except Exception as error:
        connection.send({"error": describe(error)})
    connection.send(None)


def collect(works: list[Work], deadline: float) -> list[Row]:
    """Run each work in a process, and return all their rows. The first error ends them all, and is the last row."""
    processes = []
    receivers = []
    for work in works:
        receiver, sender = PROCESSES.Pipe(duplex=False)
        process = PROCESSES.Process(target=_send_rows, args=(work, sender))
        process.start()
        sender.close()
        processes.append(process)
        receivers.append(receiver)
    try:
        return list(_receive_rows(receivers, deadline))
    finally:
        for process in processes:
            # Under MPS, killing a process that is using the GPU can disturb others, so each may first end by itself.
            process.join(timeout=5 / len(processes))
            process.kill()
            process.join()


def _receive_rows(receivers: list[Any], deadline: float) -> Iterator[Row]:
    while receivers:
        ready: list[Any] = wait(receivers, timeout=max(deadline - time.monotonic(), 0))
        if not ready:
            yield {"error": "the part ran out of time"}
            return
        try:
            row = ready[0].recv()
        except EOFError:
            row = {"error": "a process crashed"}
        if row is None:
            receivers.remove(ready[0])
            continue
        yield row
        if "error" in row:
            return


def total_rates(rows: list[Row]) -> list[Row]:
    """Add up the rates of each round of `sharing` that all its processes finished."""
    totals = []
    for count in sorted({row["processes"] for row in rows if "processes" in row}):
        rates = [row["steps_per_second"] for row in rows if row.get("processes") == count]
        if len(rates) == count:
            totals.append({"processes": count, "steps_per_second": sum(rates)})
    return totals + [row for row in rows if "error" in row]


def measure(plan: Plan) -> dict[str, Any]:
    process_count = max(plan.process_counts)
    barrier = PROCESSES.Barrier(process_count)
    works: dict[str, list[Work]] = {
        "checks": [partial(checks, plan)],
        "sharing": [partial(sharing, plan, rank, barrier) for rank in range(process_count)],
        "recipe": [partial(recipe_start, plan)],
        "steps": [partial(steps, plan)],
    }
    parts = {}
    deadline = time.monotonic()
    for name, seconds in TIME_LIMITS.items():
        print(f"Measuring: {name}", file=sys.stderr)
        deadline += seconds
        parts[name] = collect(works[name], deadline)
    parts["sharing"] = total_rates(parts["sharing"])

    rows = [row for part in parts.values() for row in part]
    return {
        "ok": all(row.get("ok", True) and "error" not in row for row in rows),
        "torch": torch.__version__,
        "device": plan.device,
        "gpus": [] if plan.device == "cpu" else gpus(),
        "cores": os.cpu_count(),
        **parts,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="auto, cpu, cuda or cuda:N")
    parser.add_argument(
        "--quick", action="store_true", help="only try each part out, on a small model without compiling"
    )
    options = parser.parse_args()
    try:
        device = str(pick_device(options.device))
    except SortsweepError as error:
        sys.exit(f"error: {error}")
    results = measure(quick_plan(device) if options.quick else full_plan(device))
    print(json.dumps(results, indent=1))
    sys.exit(0 if results["ok"] else 1)


if __name__ == "__main__":
    main()
