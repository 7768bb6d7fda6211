"""Measure the speed of a training step. This needs neither Ray nor MLflow."""

import argparse
import importlib.util
import itertools
import statistics
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import nn

from benchmarks.common import ROOT
from benchmarks.textbook import Textbook, weighted_loss
from sortsweep.config.loading import load_recipe, load_space
from sortsweep.config.schema import Recipe
from sortsweep.sorting import cost
from sortsweep.sorting.data import WindowData
from sortsweep.trainer.model import build_model
from sortsweep.trainer.runtime import Runtime, choose_runtime
from sortsweep.trainer.step import Stepper
from sortsweep.trainer.timing import mean_seconds

Step = Callable[[], object]
LAMBDA = 0.1
LEARNING_RATE = 1e-4


def sortsweep_step(recipe: Recipe, runtime: Runtime) -> Step:
    """Return sortsweep's training step. Its time includes drawing the data."""
    stepper = Stepper(build_model(recipe).to(runtime.device), recipe, runtime)
    batches = WindowData(recipe, LAMBDA, 1, runtime.device).batches()
    step_numbers = itertools.count()
    return lambda: stepper(next(batches), LEARNING_RATE, next(step_numbers))


def plain_step(model: nn.Module, recipe: Recipe, device: torch.device) -> Step:
    """Return the step of a plain loop, with `torch.optim.Adam`, `clip_grad_norm_` and data that is drawn beforehand."""
    optimiser = torch.optim.Adam(model.to(device).parameters(), LEARNING_RATE, eps=recipe.training.eps)
    drawn_batches = list(itertools.islice(WindowData(recipe, LAMBDA, 1, device).batches(), 100))
    batches = itertools.cycle(drawn_batches)

    def step() -> None:
        inputs, targets, _ = next(batches)
        optimiser.zero_grad()
        weighted_loss(model(inputs), targets).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()

    return step


def median_seconds(steps: dict[str, Step], device: torch.device, repeats: int, turn_seconds: float) -> dict[str, float]:
    """Return the median time of each step. They take turns, so that a change in the machine's speed hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for turn in range(repeats + 1):
        for name, step in steps.items():
            seconds = mean_seconds(step, device, turn_seconds)
            if turn > 0:  # The first turn warms up and compiles.
                times[name].append(seconds)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def measure_small_model(device: str, repeats: int) -> None:
    """Compare sortsweep's step with a plain loop, on a model so small that overheads matter."""
    space = load_space(ROOT / "search_spaces/ranker.yaml")
    recipe = space.recipe_at(space.sweep.start_from[0])
    runtime = choose_runtime(recipe, device, threads=1)
    with runtime.active():
        steps = {
            "sortsweep": sortsweep_step(recipe, runtime),
            "plain loop, textbook model": plain_step(Textbook(recipe), recipe, runtime.device),
            "plain loop, sortsweep's module": plain_step(build_model(recipe), recipe, runtime.device),
        }
        times = median_seconds(steps, runtime.device, repeats, turn_seconds=0.5)
    print(f"ranker.yaml's first model on {runtime.device}:")
    for name, seconds in times.items():
        print(f"  {name}: {1e3 * seconds:.2f} ms a step, {seconds / times['sortsweep']:.2f}x sortsweep's time")


def measure_optimisers(device: str, repeats: int) -> None:
    """Compare the step of paper_small.yaml under several optimisers."""
    variants: dict[str, dict[str, object]] = {
        "soap": {},
        "soap, not compiled": {"training.compile": "never"},
        "adam": {"training.optimizer": "adam"},
    }
    if importlib.util.find_spec("pytorch_optimizer"):
        variants["pytorch-optimizer's SOAP"] = {"training.optimizer": "pytorch_optimizer:SOAP"}
    path = ROOT / "recipes/paper_small.yaml"
    recipes = {name: load_recipe(path, overrides)[0] for name, overrides in variants.items()}
    runtimes = {name: choose_runtime(recipe, device, threads=1) for name, recipe in recipes.items()}
    with runtimes["soap"].active():
        steps = {name: sortsweep_step(recipe, runtimes[name]) for name, recipe in recipes.items()}
        times = median_seconds(steps, runtimes["soap"].device, repeats, turn_seconds=0.5)
    print(f"paper_small.yaml on {device}:")
    for name, seconds in times.items():
        print(f"  {name}: {1e3 * seconds:.2f} ms a step")


def measure_paper_model(device: str, repeats: int, body: str) -> None:
    """Compare the FLOP/s of the paper's model with those of one large float32 matrix product (sgemm)."""
    recipe, _ = load_recipe({"model": {"body": body}, "training": {"reuse_data": False}})
    runtime = choose_runtime(recipe, device, threads=1)
    size = 8192 if runtime.device.type == "cuda" else 2048
    matrix = torch.randn(size, size, device=runtime.device)
    with runtime.active():
        steps = {
            "sgemm": lambda: matrix @ matrix,
            "eager": sortsweep_step(recipe, replace(runtime, compiled=False)),
        }
        if body == "transformer":
            steps["compiled"] = sortsweep_step(recipe, replace(runtime, compiled=True))
        times = median_seconds(steps, runtime.device, repeats, turn_seconds=1)
    sgemm_rate = 2 * size**3 / times.pop("sgemm")
    print(f"The paper's {body}, batch 1000, on {runtime.device} (sgemm: {sgemm_rate / 1e9:.0f} GFLOP/s):")
    for name, seconds in times.items():
        rate = cost.step_flops(recipe) / seconds
        print(f"  {name}: {seconds:.3f} s a step, {rate / 1e9:.0f} GFLOP/s, {rate / sgemm_rate:.0%} of sgemm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu (one thread) or cuda")
    parser.add_argument("--repeats", type=int, default=5, help="how many timed turns each step gets")
    options = parser.parse_args()
    measure_small_model(options.device, options.repeats)
    measure_optimisers(options.device, options.repeats)
    for body in ("transformer", "cnn"):
        measure_paper_model(options.device, options.repeats, body)


if __name__ == "__main__":
    main()
