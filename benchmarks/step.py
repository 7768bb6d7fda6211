"""Measure the speed of a training step. This needs neither Ray nor MLflow."""

import argparse
import importlib.util
import itertools
import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import nn
from torch.utils.data import DataLoader, RandomSampler

from benchmarks.common import ROOT
from benchmarks.textbook import Textbook, weighted_loss
from sortsweep.config import schedule
from sortsweep.config.loading import load_recipe, load_space
from sortsweep.config.schema import Recipe
from sortsweep.sorting import cost
from sortsweep.sorting.data import WindowData
from sortsweep.trainer.build import build_task, task_definition
from sortsweep.trainer.model import build_model
from sortsweep.trainer.runtime import Runtime, choose_runtime
from sortsweep.trainer.step import Stepper
from sortsweep.trainer.timing import mean_seconds
from sortsweep.trainer.window import Parent, WindowTraining

Step = Callable[[], object]
LAMBDA = 0.1
LEARNING_RATE = 1e-4
OWN = "benchmarks/spaces/clusters.py"
ADDITION = "search_spaces/addition.py"
NOISE = {"noise": {"easy": 0.5, "target": 1.0}}
DIGITS = {"digits": {"easy": 1, "target": 6}}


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


def user_recipe(task: str, model: str, dials: dict[str, object], **task_args: object) -> Recipe:
    """Return a recipe with one endless window, for a task and a model that are named as `file.py:build`."""
    recipe = {
        "task": {"factory": str(ROOT / task), "dials": dials, "args": task_args},
        "model": {"factory": str(ROOT / model)},
        "training": {"lr": LEARNING_RATE},
        "curriculum": {"windows": 1, "total_steps": 10**7},
    }
    return load_recipe(recipe)[0]


def window_step(recipe: Recipe, runtime: Runtime) -> Step:
    """Return a step as a window takes it: with seeding, reading the batch and recording the loss."""
    parent = Parent(recipe, runtime, build_model(recipe).to(runtime.device))
    window = schedule.resolve(recipe)[0]
    training = WindowTraining(parent, window, None, note=print, activity=print)
    batches = build_task(recipe.task).training_batches(recipe, window.dials, 1, runtime.device, start=0)
    return lambda: training._train_step(batches)


def textbook_step(recipe: Recipe, batches: Iterator, device: torch.device) -> Step:
    """Return the step of a textbook loop over a user's task and model."""
    task = task_definition(recipe.task)
    model = build_model(recipe).to(device)
    optimiser = torch.optim.Adam(model.parameters(), LEARNING_RATE)

    def step() -> None:
        inputs, targets = (tensor.to(device, non_blocking=True) for tensor in next(batches))
        optimiser.zero_grad()
        task.loss(model(inputs), targets).backward()
        optimiser.step()

    return step


def compare(title: str, own: Step, peer: Step, device: torch.device, repeats: int) -> None:
    times = median_seconds({"own": own, "peer": peer}, device, repeats, turn_seconds=1)
    print(f"{title}, on {device}:")
    print(f"  sortsweep: {1e3 * times['own']:.2f} ms a step, {times['own'] / times['peer']:.2f}x the textbook's time")
    print(f"  textbook loop: {1e3 * times['peer']:.2f} ms a step")


def measure_user_models(device: str, repeats: int) -> None:
    """Compare the step of a user's model with a textbook loop that calls the same `draw`."""
    recipes = {
        "A user's small MLP": user_recipe(f"{OWN}:Clusters", f"{OWN}:mlp", NOISE),
        "addition.py's Transformer": user_recipe(f"{ADDITION}:Addition", f"{ADDITION}:Adder", DIGITS),
    }
    for title, recipe in recipes.items():
        runtime = choose_runtime(recipe, device, threads=1)
        draw = task_definition(recipe.task).draw
        arguments = (recipe.training.batch_size, torch.Generator(), "train", *recipe.task.targets.values())
        batches = itertools.starmap(draw, itertools.repeat(arguments))
        with runtime.active():
            peer = textbook_step(recipe, batches, runtime.device)
            compare(title, window_step(recipe, runtime), peer, runtime.device, repeats)


def measure_slow_dataset(device: str, repeats: int) -> None:
    """Compare with a DataLoader that has one worker, on a dataset whose batch takes as long to read as a step takes."""
    names = (f"{OWN}:SlowClusters", f"{OWN}:wide_mlp", {"share": {"easy": 0.5, "target": 1}})
    recipe = user_recipe(*names, seconds=0)
    runtime = choose_runtime(recipe, device, threads=1)
    batch_size = recipe.training.batch_size
    with runtime.active():
        batch = next(iter(DataLoader(task_definition(recipe.task).train, batch_size)))
        bare_step = textbook_step(recipe, itertools.repeat(batch), runtime.device)
        step_seconds = median_seconds({"step": bare_step}, runtime.device, repeats=3, turn_seconds=0.5)["step"]

        recipe = user_recipe(*names, seconds=step_seconds / batch_size)
        dataset = task_definition(recipe.task).train
        sampler = RandomSampler(dataset, num_samples=10**9)
        loader = DataLoader(dataset, batch_size, sampler=sampler, num_workers=1, pin_memory=device != "cpu")
        title = f"A dataset that takes {1e3 * step_seconds:.1f} ms a batch, as a bare step does, with one worker"
        peer = textbook_step(recipe, iter(loader), runtime.device)
        compare(title, window_step(recipe, runtime), peer, runtime.device, repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="cpu (one thread) or cuda")
    parser.add_argument("--repeats", type=int, default=5, help="how many timed turns each step gets")
    parser.add_argument("--only", choices=["built-in", "user"], help="time only the built-in models, or only a user's")
    options = parser.parse_args()
    if options.only != "built-in":
        measure_user_models(options.device, options.repeats)
        measure_slow_dataset(options.device, options.repeats)
    if options.only == "user":
        return
    measure_small_model(options.device, options.repeats)
    measure_optimisers(options.device, options.repeats)
    for body in ("transformer", "cnn"):
        measure_paper_model(options.device, options.repeats, body)


if __name__ == "__main__":
    main()
