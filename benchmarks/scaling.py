"""Measure what must not grow: the driver's cost with the number of trials, and memory with a window's length."""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import sortsweep
from benchmarks.common import ROOT, NoStore
from sortsweep.config.loading import load_recipe
from sortsweep.listener import Listener

QUICK_RECIPE = ROOT / "recipes/quick.yaml"
TINY_TRIALS = {
    "training.lr": {"min": 1e-3, "max": 0.1, "log": True},
    "training.lr_coupling": {"min": 0, "max": 1},
    "training.sequences": 128,
    "curriculum": {"windows": 2, "iterations": 1},
    "evaluation": {"validation": 100, "per_pixel": 1},
}


class TrialClock(Listener):
    """A listener that notes the driver's CPU time whenever a trial's result is announced."""

    def __init__(self) -> None:
        self.cpu_times: list[float] = []

    def say(self, message: str) -> None:
        if message.startswith("trial"):
            self.cpu_times.append(time.process_time())


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def driver_cost(trials: int) -> dict[str, float]:
    """Run a sweep of tiny trials, and return the driver's CPU time per trial and its peak memory."""
    clock = TrialClock()
    with tempfile.TemporaryDirectory() as runs:
        status = sortsweep.tune(QUICK_RECIPE, TINY_TRIALS, trials=trials, runs=runs, listener=clock)
        assert status["counts"]["complete"] == trials
    # Time counts from the end of the first trial, since including start-up would flatter the longer sweep.
    cpu_seconds = time.process_time() - clock.cpu_times[0]
    return {"driver CPU ms a trial": 1e3 * cpu_seconds / (trials - 1), "driver MB": peak_megabytes()}


def window_memory(sequences: int) -> dict[str, float]:
    """Train one window on this many sequences, and return the peak memory."""
    # Importing torch at the top would add to the memory that `driver_cost` measures.
    from sortsweep.trainer.curriculum import CurriculumRun
    from sortsweep.trainer.runtime import choose_runtime

    overrides = {
        "training.sequences": sequences,
        "training.batch_size": 1000,
        "curriculum": {"windows": 1, "iterations": 1},
    }
    recipe, _ = load_recipe(QUICK_RECIPE, overrides)
    CurriculumRun(recipe, choose_runtime(recipe, "cpu"), NoStore()).run()
    return {"peak MB": peak_megabytes()}


def compare(measure: Callable[[int], dict[str, float]], small: int, large: int, unit: str) -> None:
    """Print the measurements at two sizes. Each runs in a new process, since a process's peak memory never falls."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(max_workers=1, mp_context=spawn, max_tasks_per_child=1) as pool:
        at_small, at_large = pool.map(measure, [small, large])
    for name in at_small:
        ratio = at_large[name] / at_small[name]
        print(f"{name}: {at_small[name]:.0f} for {small:,} {unit}, {at_large[name]:.0f} for {large:,}: {ratio:.2f}x")


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    compare(driver_cost, small=50, large=500, unit="trials")
    compare(window_memory, small=500_000, large=5_000_000, unit="sequences")


if __name__ == "__main__":
    main()
