"""The speed of a training step. Needs neither Ray nor MLflow."""

import argparse
import importlib.util
import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import nn

from benchmarks.common import ROOT
from benchmarks.textbook import Textbook, weighted_loss
from sortsweep.config import cost
from sortsweep.config.loading import load_recipe, load_space
from sortsweep.config.schema import Recipe
from sortsweep.models.network import build_model
from sortsweep.training.data import WindowData
from sortsweep.training.runtime import Runtime, choose_runtime
from sortsweep.training.step import Stepper

Step = Callable[[], object]


def ours(recipe: Recipe, runtime: Runtime) -> Step:
    """Draws its data as it goes."""
    stepper = Stepper(build_model(recipe).to(runtime.device), recipe, runtime)
    batches, count = WindowData(recipe, 0.1, 1, runtime.device).batches(), itertools.count()
    return lambda: stepper(next(batches), 1e-4, next(count))


def plain(model: nn.Module, recipe: Recipe, device: torch.device) -> Step:
    """torch.optim and clip_grad_norm_, on tensors drawn beforehand."""
    optimiser = torch.optim.Adam(model.to(device).parameters(), 1e-4, eps=recipe.training.eps)
    batches = itertools.cycle(list(itertools.islice(WindowData(recipe, 0.1, 1, device).batches(), 100)))

    def step() -> None:
        inputs, targets, _ = next(batches)
        optimiser.zero_grad()
        weighted_loss(model(inputs), targets).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()

    return step


def seconds_each(steps: dict[str, Step], device: torch.device, repeats: int, span: float) -> dict[str, float]:
    """Medians. The contenders take turns, so that a change in the machine's speed hits all alike."""
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    found: dict[str, list[float]] = {name: [] for name in steps}
    for turn, (name, step) in itertools.product(range(repeats + 1), steps.items()):
        start, count = time.perf_counter(), 0
        while not count or time.perf_counter() - start < span:
            step()
            count += 1
        wait()
        if turn:  # the first warms up, and compiles
            found[name].append((time.perf_counter() - start) / count)
    return {name: statistics.median(times) for name, times in found.items()}


def small_model(device: str, repeats: int) -> None:
    space = load_space(ROOT / "search_spaces/ranker.yaml")
    recipe = space.recipe_at(space.sweep.start_from[0])
    runtime = choose_runtime(recipe, device, 1)
    with runtime.active():
        steps = {
            "sortsweep": ours(recipe, runtime),
            "plain loop, textbook model": plain(Textbook(recipe), recipe, runtime.device),
            "plain loop, sortsweep's module": plain(build_model(recipe), recipe, runtime.device),
        }
        times = seconds_each(steps, runtime.device, repeats, 0.5)
    print(f"ranker.yaml's first model on {runtime.device}:")
    for name, seconds in times.items():
        print(f"  {name}: {1e3 * seconds:.2f} ms a step, {seconds / times['sortsweep']:.2f}x sortsweep's time")


def optimisers(device: str, repeats: int) -> None:
    changes: dict[str, dict[str, object]] = {
        "soap": {},
        "soap, not compiled": {"training.compile": "never"},
        "adam": {"training.optimizer": "adam"},
    }
    if importlib.util.find_spec("pytorch_optimizer"):
        changes["pytorch-optimizer's SOAP"] = {"training.optimizer": "pytorch_optimizer:SOAP"}
    recipes = {name: load_recipe(ROOT / "recipes/paper_small.yaml", change)[0] for name, change in changes.items()}
    runtimes = {name: choose_runtime(recipe, device, 1) for name, recipe in recipes.items()}
    with runtimes["soap"].active():
        steps = {name: ours(recipe, runtimes[name]) for name, recipe in recipes.items()}
        times = seconds_each(steps, runtimes["soap"].device, repeats, 0.5)
    print(f"paper_small.yaml on {device}:")
    for name, seconds in times.items():
        print(f"  {name}: {1e3 * seconds:.2f} ms a step")


def paper_model(device: str, repeats: int, body: str) -> None:
    recipe, _ = load_recipe({"model": {"body": body}, "training": {"reuse_data": False}})
    runtime = choose_runtime(recipe, device, 1)
    side = 8192 if runtime.device.type == "cuda" else 2048
    matrix = torch.randn(side, side, device=runtime.device)
    with runtime.active():
        steps = {"sgemm": lambda: matrix @ matrix, "eager": ours(recipe, replace(runtime, compiled=False))}
        if body == "transformer":
            steps["compiled"] = ours(recipe, replace(runtime, compiled=True))
        times = seconds_each(steps, runtime.device, repeats, 1)
    sgemm = 2 * side**3 / times.pop("sgemm")
    print(f"The paper's {body}, batch 1000, on {runtime.device} (sgemm: {sgemm / 1e9:.0f} GFLOP/s):")
    for name, seconds in times.items():
        rate = cost.step_flops(recipe) / seconds
        print(f"  {name}: {seconds:.3f} s a step, {rate / 1e9:.0f} GFLOP/s, {rate / sgemm:.0%} of sgemm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu (one thread) or cuda")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    small_model(options.device, options.repeats)
    optimisers(options.device, options.repeats)
    for body in ("transformer", "cnn"):
        paper_model(options.device, options.repeats, body)


if __name__ == "__main__":
    main()
