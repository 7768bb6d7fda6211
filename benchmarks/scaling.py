"""What must not grow: the driver's cost with the number of trials, and memory with a window's length."""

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

QUICK = ROOT / "recipes/quick.yaml"
TINY_TRIALS = {
    "training.lr": {"min": 1e-3, "max": 0.1, "log": True},
    "training.lr_coupling": {"min": 0, "max": 1},
    "training.sequences": 128,
    "curriculum": {"windows": 2, "iterations": 1},
    "evaluation": {"validation": 100, "per_pixel": 1},
}


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def driver(trials: int) -> dict[str, float]:
    """Time counts from the first trial's end, since start-up would flatter the longer sweep."""
    marks = []

    class Clock(Listener):
        def say(self, message: str) -> None:
            if message.startswith("trial"):
                marks.append(time.process_time())

    with tempfile.TemporaryDirectory() as runs:
        assert (
            sortsweep.tune(QUICK, TINY_TRIALS, trials=trials, runs=runs, listener=Clock())["counts"]["complete"]
            == trials
        )
    return {
        "driver CPU ms a trial": 1e3 * (time.process_time() - marks[0]) / (trials - 1),
        "driver MB": peak_megabytes(),
    }


def window(sequences: int) -> dict[str, float]:
    from sortsweep.training.curriculum import CurriculumRun
    from sortsweep.training.runtime import choose_runtime

    plan = {"training.sequences": sequences, "training.batch_size": 1000, "curriculum": {"windows": 1, "iterations": 1}}
    recipe, _ = load_recipe(QUICK, plan)
    CurriculumRun(recipe, choose_runtime(recipe, "cpu"), NoStore()).run()
    return {"peak MB": peak_megabytes()}


def compare(measure: Callable[[int], dict[str, float]], small: int, large: int, unit: str) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh_process:
        before, after = fresh_process.map(measure, [small, large])
    for name in before:
        ratio = after[name] / before[name]
        print(f"{name}: {before[name]:.0f} for {small:,} {unit}, {after[name]:.0f} for {large:,}: {ratio:.2f}x")


if __name__ == "__main__":
    compare(driver, 50, 500, "trials")
    compare(window, 500_000, 5_000_000, "sequences")
