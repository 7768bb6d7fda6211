"""Whether training can be trusted on this device. `python -m sortsweep.training.checkup` needs no Ray or MLflow."""

import argparse
import itertools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import torch

from sortsweep.config.loading import load_recipe, with_overrides
from sortsweep.config.schema import Recipe
from sortsweep.errors import SortsweepError, describe
from sortsweep.models.network import build_model
from sortsweep.results import Check, Metrics, StepTime
from sortsweep.store.windows import MemoryStore
from sortsweep.tasks.seeding import CPU
from sortsweep.training.curriculum import CurriculumRun, Observer, Paused
from sortsweep.training.data import Batch, WindowData
from sortsweep.training.runtime import Runtime, choose_runtime, pick_device
from sortsweep.training.step import Stepper

_SMALL = {
    "model": {"width": 32, "layers": 4, "heads": 8},
    "training": {"optimizer": "soap", "keep_optimizer": True, "lr": 6e-3, "clip": 1, "compile": "never"}
    | {"batch_size": 128, "sequences": 1280, "reuse_data": False},
    "curriculum": {"lambdas": [3, 1, 0.1], "iterations": 2},
    "evaluation": {"validation": 200, "per_pixel": 1},
}
"""The model of `lambda.yaml`."""
_EASY = {"task": {"length": 4, "dim": 2, "mu": [-1, 1], "sigma_min": 0.1}, "curriculum.iterations": 10}


class _Failed(SortsweepError):
    pass


def _require(holds: bool, finding: str) -> str:
    if not holds:
        raise _Failed(finding)
    return finding


def _final(recipe: Recipe, runtime: Runtime, store: MemoryStore, observer: Observer | None = None) -> Metrics:
    return CurriculumRun(recipe, runtime, store, observer).run()[-1].metrics


def learning(recipe: Recipe, runtime: Runtime) -> str:
    accuracy = _final(with_overrides(recipe, _EASY), runtime, MemoryStore())["accuracy"]
    return _require(accuracy > 0.5, f"accuracy {accuracy:.2f} on an easy task, where chance is 0.25 and 0.5 passes")


def replay(recipe: Recipe, runtime: Runtime) -> str:
    errors = [_final(recipe, way, MemoryStore())["error"] for way in (runtime, replace(runtime, captured=False))]
    return _require(errors[0] == errors[1], f"two trainings end with the errors {errors[0]!r} and {errors[1]!r}")


class _Interrupter(Observer):
    heartbeat_seconds = 0.0

    def heartbeat(self, steps: int) -> bool:
        return steps != 25  # within the second window


def resume(recipe: Recipe, runtime: Runtime) -> str:
    store = MemoryStore()
    with suppress(Paused):
        _final(recipe, runtime, store, _Interrupter())
    _require(any(kind == "partial" for _, kind in store.entries), "an interrupted window saved nothing")
    resumed, whole = (_final(recipe, runtime, start)["error"] for start in (store, MemoryStore()))
    return _require(resumed == whole, f"the error is {resumed!r} after an interruption and {whole!r} without")


@torch.no_grad()
def precision(recipe: Recipe, runtime: Runtime) -> str:
    """TF32 would be off by about 3e-4."""
    worst = 0.0
    with runtime.active(), torch.random.fork_rng(devices=[]):
        for layer in (torch.nn.Linear(256, 256), torch.nn.Conv1d(64, 64, 5), torch.nn.GRU(256, 256)):
            inputs = torch.randn(16, 64, 256)
            ours = layer.to(runtime.device)(inputs.to(runtime.device))[0].cpu()
            exact = layer.to(CPU, torch.float64)(inputs.double())[0]
            worst = max(worst, float((ours - exact).norm() / exact.norm()))
    return _require(worst < 1e-5, f"products, convolutions and RNNs are within {worst:.0e} of float64; 1e-05 passes")


def agreement(recipe: Recipe, runtime: Runtime) -> str:
    """Adam's first steps, on the same batches."""
    adam = with_overrides(recipe, {"training.optimizer": "adam", "training.eps": 1e-8})
    batches, losses = list(itertools.islice(WindowData(adam, 1, 1, CPU).batches(), 6)), []
    for way, dtype in ((runtime, torch.float32), (Runtime(CPU), torch.float64)):
        with way.active():
            stepper = Stepper(build_model(adam).to(way.device, dtype), adam, way)
            moved = (Batch(*(tensor.to(way.device, dtype) for tensor in batch)) for batch in batches)
            losses.append([stepper(batch, 1e-3, step).item() for step, batch in enumerate(moved)])
    worst = max(abs(ours / exact - 1) for ours, exact in zip(*losses, strict=True))
    return _require(worst < 1e-3, f"six steps' losses are within {worst:.0e} of the CPU's in float64; 1e-03 passes")


def capture(recipe: Recipe, runtime: Runtime) -> str:
    notes: list[str] = []
    for found in (recipe, _paper(), with_overrides(_paper(), {"model.body": "cnn"})):
        step_seconds(found, runtime, 0, notes.append)
    return _require(not notes, notes[0] if notes else "replayed steps equal eager ones")


def _paper() -> Recipe:
    return load_recipe({"training": {"reuse_data": False, "compile": "never"}})[0]


def step_seconds(
    recipe: Recipe, runtime: Runtime, seconds: float, note: Callable[[str], None] = lambda message: None
) -> float:
    """Of one training step on fresh data, after the first ones, which set things up."""
    fresh = recipe.model_copy(update={"training": recipe.training.model_copy(update={"reuse_data": False})})
    with runtime.active():
        stepper = Stepper(build_model(fresh).to(runtime.device), fresh, runtime, note)
        batches = enumerate(WindowData(fresh, recipe.task.sigma_min, 1, runtime.device).batches())
        for step, batch in itertools.islice(batches, 5 if runtime.captured else 1):
            stepper(batch, 1e-6, step).item()
        start, first = time.perf_counter(), step
        for step, batch in batches:
            loss = stepper(batch, 1e-6, step)
            if time.perf_counter() - start >= seconds:
                break
        loss.item()  # waits for a GPU
        return (time.perf_counter() - start) / (step - first)


def checks(device: str | None) -> Iterator[Check]:
    recipe, _ = load_recipe(_SMALL)
    runtime = choose_runtime(recipe, device)
    for check in (learning, replay, resume, precision, agreement, *[capture] * runtime.captured):
        try:
            yield {"name": check.__name__, "ok": True, "finding": check(recipe, runtime)}
        except Exception as error:
            yield {"name": check.__name__, "ok": False, "finding": describe(error)}


def step_times(device: str | None) -> Iterator[StepTime]:
    for name, recipe in {"small": load_recipe(_SMALL)[0], "paper": _paper()}.items():
        runtime = choose_runtime(recipe, device)
        eager = step_seconds(recipe, replace(runtime, captured=False), 1)
        captured = step_seconds(recipe, runtime, 1) if runtime.captured else None
        yield {"model": name, "eager_seconds": eager, "captured_seconds": captured}


def show_check(check: Check) -> str:
    return f"{'ok    ' if check['ok'] else 'FAILED'} {check['name']}: {check['finding']}"


def show_time(step: StepTime) -> str:
    captured = "" if step["captured_seconds"] is None else f", {1e3 * step['captured_seconds']:.1f} ms captured"
    return f"A step of the {step['model']} model: {1e3 * step['eager_seconds']:.1f} ms eager{captured}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", help="auto, cpu, cuda or cuda:N")
    device, passed = parser.parse_args().device, True
    try:
        print(f"torch {torch.__version__} on {pick_device(device)}")
    except SortsweepError as error:
        sys.exit(f"error: {error}")
    for check in checks(device):
        passed &= check["ok"]
        print(show_check(check), flush=True)
    print(*map(show_time, step_times(device)), sep="\n")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
