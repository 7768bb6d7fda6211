"""Check whether training can be trusted on a device, and time a training step on it.

`sortsweep doctor` runs these checks too. `python -m sortsweep.sorting.checkup` needs neither Ray nor MLflow.
"""

import argparse
import itertools
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import TypedDict, cast

import torch

from sortsweep.config.loading import load_recipe, with_overrides
from sortsweep.errors import SortsweepError, describe
from sortsweep.loop import Observer, Paused
from sortsweep.results import Metrics, Tree
from sortsweep.sorting.data import WindowData
from sortsweep.sorting.schema import SortingRecipe
from sortsweep.store.windows import MemoryStore
from sortsweep.trainer.batches import map_tensors
from sortsweep.trainer.curriculum import CurriculumRun
from sortsweep.trainer.model import build_model
from sortsweep.trainer.runtime import Runtime, choose_runtime
from sortsweep.trainer.step import CompileFailed, Stepper
from sortsweep.trainer.task import Batch
from sortsweep.trainer.timing import step_seconds
from sortsweep.utils.devices import pick_device
from sortsweep.utils.seeding import CPU

SMALL_RECIPE: Tree = {
    "model": {"width": 32, "layers": 4, "heads": 8},
    "training": {
        "optimizer": "soap",
        "keep_optimizer": True,
        "lr": 6e-3,
        "clip": 1,
        "compile": "never",
        "batch_size": 128,
        "sequences": 1280,
        "reuse_data": False,
    },
    "curriculum": {"lambdas": [3, 1, 0.1], "iterations": 2},
    "evaluation": {"validation": 200, "per_pixel": 1},
}
"""The model of `lambda.yaml`, with three windows of 20 steps."""

PAPER_RECIPE: Tree = {"training": {"reuse_data": False, "compile": "never"}}
"""The paper's model, without the cost of drawing its fixed dataset or of compiling."""

_EASY_TASK = {"task": {"length": 4, "dim": 2, "mu": [-1, 1], "sigma_min": 0.1}, "curriculum.iterations": 10}
"""Overrides under which the small model learns within seconds."""


class Check(TypedDict):
    """The outcome of one of the checks of `doctor`."""

    name: str
    ok: bool
    finding: str
    """What the check measured, or why it failed."""


class StepTime(TypedDict):
    """The measured time of one training step."""

    model: str
    """Either `small` or `paper`."""
    eager_seconds: float
    captured_seconds: float | None
    """The time when the step is replayed as a CUDA graph, or None where no graph is used."""


# The checks. Each returns what it found, or raises `CheckFailed` with what it found.


class CheckFailed(SortsweepError):
    """A check ran to its end, and its result is wrong."""


def check_learning(recipe: SortingRecipe, runtime: Runtime) -> str:
    """Check that a model learns an easy task."""
    accuracy = _final_metrics(with_overrides(recipe, _EASY_TASK), runtime, MemoryStore())["accuracy"]
    return _require(accuracy > 0.5, f"accuracy {accuracy:.2f} on an easy task, where chance is 0.25 and 0.5 passes")


def check_replay(recipe: SortingRecipe, runtime: Runtime) -> str:
    """Check that two trainings give identical results. The second one uses no CUDA graphs."""
    first = _final_metrics(recipe, runtime, MemoryStore())["error"]
    second = _final_metrics(recipe, replace(runtime, captured=False), MemoryStore())["error"]
    return _require(first == second, f"two trainings end with the errors {first!r} and {second!r}")


class _PauseInSecondWindow(Observer):
    """Pauses the small recipe five steps into its second window."""

    heartbeat_seconds = 0.0

    def heartbeat(self, steps: int) -> bool:
        return steps != 25


def check_resume(recipe: SortingRecipe, runtime: Runtime) -> str:
    """Check that a training that is paused and resumed gives the same result as an uninterrupted one."""
    store = MemoryStore()
    with suppress(Paused):
        _final_metrics(recipe, runtime, store, _PauseInSecondWindow())
    _require(any(kind == "partial" for _, kind in store.entries), "an interrupted window saved nothing")

    resumed = _final_metrics(recipe, runtime, store)["error"]
    uninterrupted = _final_metrics(recipe, runtime, MemoryStore())["error"]
    finding = f"the error is {resumed!r} after an interruption and {uninterrupted!r} without"
    return _require(resumed == uninterrupted, finding)


@torch.no_grad()
def check_precision(recipe: SortingRecipe, runtime: Runtime) -> str:
    """Check that float32 layers have their full precision. With TF32, they would be off by about 3e-4."""
    worst = 0.0
    with runtime.active(), torch.random.fork_rng(devices=[]):
        for layer in (torch.nn.Linear(256, 256), torch.nn.Conv1d(64, 64, 5), torch.nn.GRU(256, 256)):
            inputs = torch.randn(16, 64, 256)
            # Index 0 is a GRU's output, and the first row of the other layers' outputs.
            on_device = layer.to(runtime.device)(inputs.to(runtime.device))[0].cpu()
            exact = layer.to(CPU, torch.float64)(inputs.double())[0]
            relative_error = float((on_device - exact).norm() / exact.norm())
            worst = max(worst, relative_error)
    return _require(worst < 1e-5, f"products, convolutions and RNNs are within {worst:.0e} of float64; 1e-05 passes")


def check_agreement(recipe: SortingRecipe, runtime: Runtime) -> str:
    """Check that Adam's first steps have nearly the losses that the CPU gets in float64 from the same batches."""
    adam_recipe = with_overrides(recipe, {"training.optimizer": "adam", "training.eps": 1e-8})
    data = WindowData(adam_recipe, lam=1, position=1, device=CPU)
    batches = list(itertools.islice(data.batches(), 6))
    losses = _step_losses(adam_recipe, runtime, torch.float32, batches)
    exact_losses = _step_losses(adam_recipe, Runtime(CPU), torch.float64, batches)
    worst = max(abs(loss / exact - 1) for loss, exact in zip(losses, exact_losses, strict=True))
    return _require(worst < 1e-3, f"six steps' losses are within {worst:.0e} of the CPU's in float64; 1e-03 passes")


def check_capture(recipe: SortingRecipe, runtime: Runtime) -> str:
    """Check that the steps of the small model and of the paper's two models can be replayed as CUDA graphs."""
    paper_transformer = _load(PAPER_RECIPE)
    paper_cnn = with_overrides(paper_transformer, {"model.body": "cnn"})
    # A step that falls back to eager mode leaves a note.
    notes: list[str] = []
    for checked_recipe in (recipe, paper_transformer, paper_cnn):
        step_seconds(checked_recipe, runtime, seconds=0, note=notes.append)
    if notes:
        raise CheckFailed(notes[0])
    return "replayed steps equal eager ones"


def check_compiling(recipe: SortingRecipe, runtime: Runtime) -> str:
    """Check that a compiled step has the gradient of an eager one, under Adam and then under SOAP.

    The two optimisers lay the weights out differently, and the second runs on the kernels built for the first.
    """
    batch = next(WindowData(recipe, lam=1, position=1, device=runtime.device).batches())
    errors = []
    for optimiser in ("adam", "soap"):
        variant = with_overrides(recipe, {"training.optimizer": optimiser, "training.compile": "always"})
        eager = _gradient(variant, replace(runtime, compiled=False, captured=False), batch)
        try:
            compiled = _gradient(variant, replace(runtime, compiled=True, captured=False), batch)
        except CompileFailed as error:
            return f"torch.compile does not work here, so training will run without it ({error})"
        errors.append((compiled - eager).norm() / eager.norm())
    worst = float(torch.stack(errors).max())
    return _require(worst < 1e-2, f"compiled gradients are within {worst:.0e} of eager ones; 1e-02 passes")


CHECKS: dict[str, Callable[[SortingRecipe, Runtime], str]] = {
    "learning": check_learning,
    "replay": check_replay,
    "resume": check_resume,
    "precision": check_precision,
    "agreement": check_agreement,
    "capture": check_capture,
    "compiling": check_compiling,
}
"""The checks, by the name under which they are reported."""


def checks(device: str | None, compile_on_cpu: bool = False) -> Iterator[Check]:
    """Run the checks that apply to a device, and yield the result of each. Compiling can take a minute."""
    recipe = _load(SMALL_RECIPE)
    runtime = choose_runtime(recipe, device)
    for name, check in CHECKS.items():
        if check is check_capture and not runtime.captured:
            continue
        if check is check_compiling and runtime.device.type == "cpu" and not compile_on_cpu:
            continue
        try:
            yield {"name": name, "ok": True, "finding": check(recipe, runtime)}
        except Exception as error:
            yield {"name": name, "ok": False, "finding": describe(error)}


def _require(passed: bool, finding: str) -> str:
    if not passed:
        raise CheckFailed(finding)
    return finding


def _load(settings: Tree) -> SortingRecipe:
    return cast(SortingRecipe, load_recipe(settings)[0])


def _final_metrics(
    recipe: SortingRecipe, runtime: Runtime, store: MemoryStore, observer: Observer | None = None
) -> Metrics:
    results = CurriculumRun(recipe, runtime, store, observer).run()
    return results[-1].metrics


def _step_losses(recipe: SortingRecipe, runtime: Runtime, dtype: torch.dtype, batches: list[Batch]) -> list[float]:
    """Train a new model in `dtype` on the batches, and return the loss of each step."""
    losses = []
    model = build_model(recipe).to(runtime.device, dtype)
    with runtime.active(), closing(Stepper(model, recipe, runtime)) as stepper:
        for step, batch in enumerate(batches):
            on_device = map_tensors(lambda tensor: tensor.to(runtime.device, dtype), batch)
            losses.append(stepper(on_device, lr=1e-3, step=step).item())
    return losses


def _gradient(recipe: SortingRecipe, runtime: Runtime, batch: Batch) -> torch.Tensor:
    """Return the gradient of a new model on the batch."""
    with runtime.active():
        _, gradient = Stepper(build_model(recipe).to(runtime.device), recipe, runtime).loss_and_gradient(*batch)
    return gradient


# Timing


def step_times(device: str | None) -> Iterator[StepTime]:
    """Yield the time of a step for the small model and for the paper's: eager, and as a CUDA graph on a GPU."""
    recipes = {"small": _load(SMALL_RECIPE), "paper": _load(PAPER_RECIPE)}
    for name, recipe in recipes.items():
        runtime = choose_runtime(recipe, device)
        eager = step_seconds(recipe, replace(runtime, captured=False), seconds=1)
        captured = step_seconds(recipe, runtime, seconds=1) if runtime.captured else None
        yield {"model": name, "eager_seconds": eager, "captured_seconds": captured}


# The command line


def show_check(check: Check) -> str:
    """Format a check's result as one line."""
    verdict = "ok" if check["ok"] else "FAILED"
    return f"{verdict:6} {check['name']}: {check['finding']}"


def show_time(step: StepTime) -> str:
    """Format a model's step times as one line."""
    line = f"A step of the {step['model']} model: {1e3 * step['eager_seconds']:.1f} ms eager"
    if step["captured_seconds"] is not None:
        line += f", {1e3 * step['captured_seconds']:.1f} ms captured"
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="the device to check: auto, cpu, cuda or cuda:N")
    device = parser.parse_args().device
    try:
        print(f"torch {torch.__version__} on {pick_device(device)}")
    except SortsweepError as error:
        sys.exit(f"error: {error}")

    all_passed = True
    for check in checks(device):
        print(show_check(check), flush=True)
        if not check["ok"]:
            all_passed = False
    for step_time in step_times(device):
        print(show_time(step_time))
    sys.exit(0 if all_passed else 1)


if __name__ == "__main__":
    main()
