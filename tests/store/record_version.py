"""Small seeded trainings whose numbers define the versions in `store/version.py`. Run this file to record them:

    python tests/store/record_version.py

The command adds to `versions.json` the cases that the current version lacks. It never replaces recorded numbers.
A case that names a user's task or model belongs to a pair of `TRAINING_VERSION` and `USER_CODE_VERSION`.
`test_version.py` compares the code with that file.

Between them, the cases must reach everything that decides a stored window. When you add a feature that does, add a
case. To change a case, give it a new name. Keep cases short and their rates low: training that amplifies rounding
errors gives other numbers on another CPU. To try other kernels here, run the tests with
`ATEN_CPU_CAPABILITY=default MKL_CBWR=COMPATIBLE`.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sortsweep.config.loading import load_recipe
from sortsweep.loop import Observer, Paused
from sortsweep.store import version
from sortsweep.store.picture import Picture
from sortsweep.store.windows import MemoryStore, WindowRecord
from sortsweep.trainer.curriculum import CurriculumRun
from sortsweep.trainer.runtime import choose_runtime
from sortsweep.trainer.saved import save_model

VERSIONS_FILE = Path(__file__).with_name("versions.json")
COMMAND = "python tests/store/record_version.py"


@dataclass(frozen=True)
class Tolerance:
    """How far a case's numbers may be from the recorded ones, since another CPU's kernels round differently."""

    relative: float
    """For losses and errors."""
    accuracy: float
    """An absolute difference."""


TIGHT = Tolerance(relative=2e-5, accuracy=0.002)
"""For float64. Normal random numbers are drawn in float32, so even these cases differ by about 1e-7 between CPUs."""
LOOSE = Tolerance(relative=2e-3, accuracy=0.005)
"""For float32; for Muon, which computes in bfloat16; and for the rank head, whose sort can swap two close scores."""

BASE = {
    "task": {"length": 4, "dim": 3, "mu": [-1, 1], "sigma_min": 0.01, "dtype": "float64"},
    "model": {"width": 8, "layers": 1, "heads": 2, "ff_width": 8},
    "training": {"lr": 0.01, "eps": 1e-8, "batch_size": 16, "sequences": 64, "reuse_data": False},
    "curriculum": {"lambdas": [1, 0.01], "iterations": 3},
    "evaluation": {"validation": 500, "per_pixel": 1},
}


BASE_WITH_DIALS = {
    "training": {"lr": 0.01, "batch_size": 16},
    "curriculum": {"windows": 3, "total_steps": 36},
    "evaluation": {"validation": 200, "per_pixel": 1},
}


def changed(recipe, overrides):
    return load_recipe(recipe.to_dict(), overrides)[0]


def train(recipe, store=None, observer=None):
    run = CurriculumRun(recipe, choose_runtime(recipe, "cpu", threads=1), store or MemoryStore(), observer)
    run.run()
    return run


# Ways to reach a recipe's last window. Each takes the recipe and a scratch folder, and returns the finished run.


def from_scratch(recipe, folder):
    return train(recipe)


def from_stored_parent(recipe, folder):
    """Train the last window on a parent that is loaded from the store."""
    first = train(recipe)
    del first.store.entries[first.keys[-1], "record"]
    return train(recipe, first.store)


def from_parent_found_on_the_way(recipe, folder):
    """Train the first and the third window, and find the second in the store, as if another trial had made it."""
    first = train(recipe)
    del first.store.entries[first.keys[1], "record"]
    del first.store.entries[first.keys[3], "record"]
    return train(recipe, first.store)


class PauseAtStep17(Observer):
    """Step 17 is in the middle of an iteration of the second window."""

    heartbeat_seconds = 0

    def heartbeat(self, steps):
        return steps != 17


def from_partial_window(recipe, folder):
    store = MemoryStore()
    with suppress(Paused):
        train(recipe, store, PauseAtStep17())
    assert any(kind == "partial" for _, kind in store.entries)
    return train(recipe, store)


def from_saved_model(recipe, folder):
    earlier = changed(recipe, {"seed": 5})
    save_model(folder / "model.safetensors", train(earlier).model, earlier)
    return train(changed(recipe, {"model.init": str(folder / "model.safetensors")}))


def on_recorded_data(recipe, folder):
    rng = np.random.default_rng(0)
    spreads = np.linspace(0.01, 3, 2000)[:, None, None]
    # A sequence's bits decide whether it is for training or validation. Rounding makes them equal on every CPU.
    sequences = (spreads * rng.normal(size=(2000, 4, 3))).round(4)
    np.savez(folder / "data.npz", sequences=sequences, scores=sequences[..., 0])
    return train(changed(recipe, {"task.data": str(folder / "data.npz")}))


# Users' code

SCORE_RULE = """
import torch

def build(length, dim):
    weights = torch.rand(dim, dtype=torch.float64)
    return lambda vectors: vectors.square() @ weights
"""

TASK_WITH_DRAW = """
import numpy as np

class build:
    def __init__(self, length, dim):
        self.shape = (length, dim)

    def draw(self, lam, count, generator):
        inputs = np.random.normal(size=(count, *self.shape))
        return inputs, lam * inputs[:, ::-1].copy()
"""

TASK_WITH_LOSS = """
import torch

class build:
    def __init__(self, length, dim):
        self.shape = (length, dim)

    def draw(self, lam, count, generator):
        inputs = torch.rand(count, *self.shape, generator=generator)
        return inputs, lam + inputs.cumsum(1)

    def loss(self, predictions, targets):
        return (predictions - targets).abs().mean((1, 2))

    def metrics(self, predictions, targets):
        distances = (predictions - targets).abs()
        return {"accuracy": distances < 0.5, "worst": distances.amax((1, 2))}
"""

MODEL_WITH_DROPOUT = """
import torch
from torch import nn

class Dropout(nn.Module):
    # torch's own dropout draws its mask with MKL, whose stream may depend on the CPU.
    def forward(self, x):
        return x * (torch.rand_like(x) > 0.2) if self.training else x

def build(length, dim):
    return nn.Sequential(nn.Linear(dim, 8), nn.BatchNorm1d(length), Dropout(), nn.Linear(8, dim))
"""

# This model sorts perfectly, apart from an offset that training shrinks. Its accuracy rises slowly with sigma, so
# the precision limit moves with any change to the accuracy that counts as resolved. The offset is doubled in
# training mode, so that a wrong mode shows too.
MODEL_WITH_OFFSET = """
import torch
from torch import nn

class build(nn.Module):
    def __init__(self, length, dim):
        super().__init__()
        self.offset = nn.Parameter(torch.tensor(0.04))

    def forward(self, x):
        return x.sort(1).values + self.offset * (2 if self.training else 1)
"""

# The first gradient of these weights has full rank along every axis, which leaves SOAP no freedom in its bases.
MODEL_WITH_SQUARE_WEIGHTS = """
from torch import nn

def build(length, dim):
    return nn.Sequential(nn.Linear(dim, dim), nn.Tanh(), nn.Conv1d(length, length, 3, padding=1), nn.Linear(dim, dim))
"""


TASK_WITH_DIALS = """
import torch
from torch import nn

class Task:
    def draw(self, count, generator, split, length, noise):
        x = torch.rand(count, length, 2, generator=generator)
        return {"input": x}, x.cumsum(1) + noise * torch.rand(count, length, 2) + len(split)

    def forward(self, model, inputs):
        return model(**inputs)

    def loss(self, predictions, targets):
        return (predictions - targets).square()

    def metrics(self, predictions, targets):
        return {"rmse": self.loss(predictions, targets).mean().sqrt().item()}

def build():
    model = nn.Sequential(nn.LazyLinear(4), nn.Tanh(), nn.Linear(4, 2))
    model.unused = nn.Parameter(torch.ones(2))
    return model
"""

TASK_WITH_DATASETS = """
import torch
from torch import nn
from torch.utils.data import TensorDataset

class Task:
    def __init__(self):
        x = torch.rand(300, 3)
        self.train, self.validation, self.test = (TensorDataset(part, part.square()) for part in x.split(100))
        self.difficulty = (10 * x[:100, 0]).long()

    def loss(self, predictions, targets):
        return (predictions - targets).square()

def build():
    return nn.Linear(3, 3)
"""


def with_dials(source, **dials):
    task = {"factory": "task.py:Task", "source": source, "dials": dials, "dtype": "float64"}
    return {"task": task, "model": {"factory": "task.py:build", "source": source}}


def user_task(source):
    return {"task.factory": "task.py:build", "task.source": source}


def user_model(source):
    return {"model": {"factory": "model.py:build", "source": source}}


def scaled_task(factor):
    """Return the overrides that multiply all vectors by `factor`."""
    return {
        "task.mu": [-factor, factor],
        "task.sigma_min": 0.01 * factor,
        "task.sigma_max": 5 * factor,
        "curriculum.lambdas": [factor, 0.01 * factor],
    }


def optimiser(name, **training):
    return {"training.optimizer": name} | {f"training.{key}": value for key, value in training.items()}


# The cases


@dataclass(frozen=True)
class Case:
    overrides: dict
    run: Callable = from_scratch
    tolerance: Tolerance = TIGHT

    def recipe(self):
        has_dials = "dials" in self.overrides.get("task", {})
        recipe, _ = load_recipe(BASE_WITH_DIALS if has_dials else BASE, self.overrides)
        return recipe

    def names_user_code(self):
        return version.names_user_code(self.recipe())

    def version(self):
        """Return the name of the version under which the case is recorded."""
        if self.names_user_code():
            return f"{version.TRAINING_VERSION}.{version.USER_CODE_VERSION}"
        return str(version.TRAINING_VERSION)


CONTRAST = {"model.stem": "contrast", "model.norm": "pre"}
THREE_WINDOWS = {"curriculum.lambdas": [1, 0.1, 0.01]}
FLOAT32 = {"task.dtype": "float32"}
PAPER_TASK = {"task.mu": [-10, 10], "task.sigma_min": 1e-4, "curriculum.lambdas": [1, 1e-4], "training.eps": 1e-12}
OFFSET = user_model(MODEL_WITH_OFFSET) | {
    "task": {"length": 4, "dim": 1, "direction": [1], "sigma_min": 0.1, "sigma_max": 1, "dtype": "float64"}
}

# Where the first gradient leaves an eigenbasis of SOAP open, rounding chooses it, and rounding differs between CPUs.
# So SOAP trains either a model without such freedom, or only the shortest sides of a built-in one.
SOAP = user_model(MODEL_WITH_SQUARE_WEIGHTS) | optimiser("soap", keep_optimizer=True)
SOAP_ON_SHORT_SIDES = optimiser("soap", optimizer_args={"max_precondition_dim": 3, "precondition_frequency": 4})

DIALS = with_dials(TASK_WITH_DIALS, length={"easy": 1, "target": 4}, noise={"easy": 0.1, "target": 1.0, "log": True})
DATASETS = with_dials(TASK_WITH_DATASETS, share={"easy": 0.2, "target": 1})

CASES = {
    # Models and losses
    "the paper's Transformer": Case(PAPER_TASK | {"model.layers": 2}),
    "the paper's Transformer in float32": Case(PAPER_TASK | FLOAT32 | {"training.reuse_data": True}, tolerance=LOOSE),
    "a CNN that is longer than its dilations, with RMSE": Case(
        {"model.body": "cnn", "task.length": 18, "training.loss": "rmse", "training.eps": 1e-3}
    ),
    "contrast and pointer": Case(CONTRAST | PAPER_TASK | {"model.head": "pointer", "training.eps": 1e-8}),
    "contrast and pointer in float32": Case(
        CONTRAST | FLOAT32 | {"model.head": "pointer", "training.eps": 1e-4}, tolerance=LOOSE
    ),
    "contrast near its epsilon": Case(CONTRAST | scaled_task(1e-18) | {"model.head": "pointer"}),
    "contrast near its epsilon in float32": Case(
        CONTRAST | scaled_task(1e-8) | FLOAT32 | {"model.head": "pointer", "training.eps": 1e-4}, tolerance=LOOSE
    ),
    "contrast and rank": Case(CONTRAST | {"model.head": "rank", "training.lr": 0.001}, tolerance=LOOSE),
    # Optimisers
    "Adam with weight decay, betas and clipping": Case(optimiser("adam", weight_decay=0.1, betas=[0.8, 0.9], clip=0.5)),
    "AdamW, kept": Case(optimiser("adamw", weight_decay=0.3, keep_optimizer=True, eps=1e-3)),
    "torch's AdamW": Case(optimiser("adamw", optimizer_args={"amsgrad": True}, betas=[0.8, 0.9], eps=1e-3)),
    "SOAP, kept": Case(SOAP),
    "SOAP with its arguments": Case(SOAP_ON_SHORT_SIDES | {"training.weight_decay": 0.3, "training.betas": [0.8, 0.9]}),
    "Muon": Case(user_model(MODEL_WITH_SQUARE_WEIGHTS) | optimiser("muon", weight_decay=0.3), tolerance=LOOSE),
    "a library's optimiser": Case(optimiser("torch.optim:SGD", optimizer_args={"momentum": 0.9}, weight_decay=0.1)),
    "an optimiser with a closure": Case(optimiser("torch.optim:LBFGS", optimizer_args={"max_iter": 2})),
    # Schedules and rates
    "one linear decay": Case({"training.lr_schedule": "single", "training.decay": "linear", "training.warmup": 0.3}),
    "a held rate, coupled to lambda": Case({"training.lr_schedule": "hold", "training.lr_coupling": 0.3}),
    "constant listed rates": Case({"training.decay": "constant", "curriculum.lrs": [0.02, 0.003]}),
    "a rate curve that is cut short": Case({"curriculum.planned": [20, 5]}),
    "a generated schedule with long windows": Case(
        {"curriculum": {"windows": 3, "curve": 2, "total_iterations": 24, "tilt": 2, "last_share": 0.55}}
    ),
    "the control": Case({"curriculum.control": True}),
    "advancing early": Case(
        OFFSET
        | {"curriculum": {"lambdas": [0.3, 0.1, 0.1], "iterations": [20, 20, 2], "advance_at": 0.95}}
        | {"training.lr": 0.0005, "training.keep_optimizer": True, "evaluation.validation": 2000}
    ),
    # Data and scoring
    "other seeds": Case({"seed": 1, "task.direction": 2, "evaluation.seed": 3, "evaluation.per_pixel": 2}),
    "a reused dataset that does not fill its last batch": Case({"training.reuse_data": True, "training.sequences": 50}),
    "fresh data in several chunks and micro-batches": Case(
        {"training.batch_size": 5000, "training.sequences": 15_000, "curriculum.iterations": 1, "training.clip": 0.5}
    ),
    "a reused dataset in several chunks": Case(
        {"training.batch_size": 4000, "training.sequences": 11_000, "curriculum.iterations": 1}
        | {"training.reuse_data": True, "training.loss": "rmse"}
    ),
    "the precision limit": Case(
        OFFSET | {"curriculum": {"windows": 8, "iterations": 1}, "training.lr": 0.0017, "evaluation.per_pixel": 8}
    ),
    "recorded data": Case({}, on_recorded_data),
    # Users' code
    "a score rule": Case(user_task(SCORE_RULE)),
    "a user's task": Case(user_task(TASK_WITH_DRAW) | {"training.reuse_data": True}),
    "a user's task with a loss and metrics": Case(user_task(TASK_WITH_LOSS) | {"training.clip": 0.5}),
    "a user's model": Case(user_model(MODEL_WITH_DROPOUT)),
    # Named dials, datasets and replay
    "named dials": Case(DIALS | optimiser("adamw", weight_decay=0.3)),
    "named dials with reused data and replay": Case(
        DIALS | {"training.reuse_data": True, "training.sequences": 64, "curriculum.replay": 0.3}, from_partial_window
    ),
    "named dials that advance early": Case(
        DIALS | {"curriculum.total_steps": 150, "curriculum.advance_at": 20, "curriculum.advance_on": "min:loss"}
    ),
    "TF32, which a CPU ignores": Case(DIALS | {"task.dtype": "float32", "training.precision": "tf32"}, tolerance=LOOSE),
    "bfloat16": Case(
        DIALS | {"task.dtype": "float32", "training.precision": "bfloat16"},
        tolerance=Tolerance(relative=2e-2, accuracy=0.02),
    ),
    "datasets": Case(DATASETS),
    "datasets with the hardest first, and replay": Case(
        DATASETS | {"curriculum.order": "hard_first", "curriculum.replay": 0.3}, from_partial_window
    ),
    "datasets in a random order": Case(DATASETS | {"curriculum.order": "random"}),
    "sorting with replay": Case(THREE_WINDOWS | {"curriculum.replay": 0.3}, from_partial_window),
    # Starting from stored weights
    "model.init": Case({}, from_saved_model),
    "a stored parent": Case(user_model(MODEL_WITH_DROPOUT), from_stored_parent),
    "a stored parent with a kept optimiser": Case(SOAP | THREE_WINDOWS, from_stored_parent),
    "a parent that is found on the way": Case(
        THREE_WINDOWS | {"training.keep_optimizer": True}, from_parent_found_on_the_way
    ),
    "a partial window": Case({}, from_partial_window),
    "a partial window of a reused dataset, with SOAP": Case(SOAP | {"training.reuse_data": True}, from_partial_window),
    "a partial window with a library's optimiser": Case(
        user_model(MODEL_WITH_DROPOUT) | optimiser("torch.optim:RMSprop", keep_optimizer=True, eps=1e-4),
        from_partial_window,
    ),
}


# Measuring and comparing


def measure(case):
    """Train a case, and return the numbers of its untrained model and of its windows, as lists by name."""
    with tempfile.TemporaryDirectory() as folder:
        run = case.run(case.recipe(), Path(folder))

    numbers = {}

    def add(name, *values):
        numbers.setdefault(name, []).extend(values)

    for key in run.keys:
        record = WindowRecord.read(run.store, key)
        add("parameters", record.parameters)
        add("loss steps", *record.loss_steps)
        add("losses", *record.losses)
        for name, value in record.target.items():
            add(f"target {name}", value)
        for name, value in record.window.items():
            add(f"window {name}", value)
        if isinstance(record.maps, Picture) and run.recipe.task.dials:
            add("map axes", *(values.sum() for values in record.maps.axes.values()))
            maps = {name: np.atleast_2d(scores) for name, scores in record.maps.scores.items()}
        else:
            arrays = record.maps.arrays()
            add("map axes", np.abs(arrays["mu"]).sum(), arrays["sigma"].sum())
            maps = {name: arrays[name] for name in ("error", "unweighted_error", "accuracy")}
        for name, values in maps.items():
            add(f"map {name}", *summarise_map(values))
    for result in run.results:
        add("totals", result.iterations, result.steps, result.metrics["flops"])
    return {name: [as_json(value) for value in values] for name, values in numbers.items()}


def summarise_map(values):
    """Return the means of a whole map, of its first rows and of its first columns. A transposed map gives others."""
    rows, columns = values.shape
    return values.mean(), values[: rows // 2 + 1].mean(), values[:, : columns // 2].mean()


def as_json(value):
    if isinstance(value, np.generic):
        value = value.item()
    return float(f"{value:.8g}") if isinstance(value, float) else value


def is_close(name, measured, recorded, tolerance):
    if not (isinstance(measured, float) and isinstance(recorded, float)):
        return measured == recorded
    if name.endswith("accuracy"):
        return abs(measured - recorded) <= tolerance.accuracy
    return abs(measured - recorded) <= tolerance.relative * abs(recorded)


def differences(measured, recorded, tolerance):
    """Return a line for each list of numbers that differs by more than the tolerance."""
    lines = []
    for name in measured | recorded:
        measured_values = measured.get(name, [])
        recorded_values = recorded.get(name, [])
        if len(measured_values) != len(recorded_values):
            lines.append(f"{name}: {len(measured_values)} values, but {len(recorded_values)} are recorded")
            continue
        for index, (value, recorded_value) in enumerate(zip(measured_values, recorded_values, strict=True)):
            if not is_close(name, value, recorded_value, tolerance):
                lines.append(f"{name}[{index}]: {value}, but {recorded_value} is recorded")
                break
    return lines


def change_report(case_name, case, lines):
    to_raise = f"TRAINING_VERSION to {version.TRAINING_VERSION + 1}"
    if case.names_user_code():
        to_raise += f" (or, if only users' code is affected, USER_CODE_VERSION to {version.USER_CODE_VERSION + 1})"
    return "\n".join(
        [
            f"The case {case_name!r} gives other numbers than those recorded for version {case.version()}:",
            *(f"  {line}" for line in lines),
            "Windows that older code has stored would be reused as if this code had trained them.",
            f"If the change is intended, raise {to_raise} in sortsweep/store/version.py and run",
            f"  {COMMAND}",
        ]
    )


# Recording


def read_versions(path=VERSIONS_FILE):
    """Return the recorded numbers by version, and within a version by case."""
    return json.loads(path.read_text()) if path.exists() else {}


def write_versions(versions, path):
    """Write one case a line, so that a diff shows which cases were added."""
    blocks = []
    for number, cases in versions.items():
        lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(numbers)}" for name, numbers in cases.items())
        blocks.append(f'"{number}": {{\n{lines}\n}}')
    path.write_text("{\n" + ",\n".join(blocks) + "\n}\n")


def record(cases=CASES, path=VERSIONS_FILE):
    """Record the cases that the current version lacks, and return their names.

    If a case that is already recorded gives other numbers, this code is not that version, and nothing is written.
    """
    versions = read_versions(path)
    added = []
    for name, case in cases.items():
        recorded = versions.setdefault(case.version(), {})
        measured = measure(case)
        if name not in recorded:
            recorded[name] = measured
            added.append(name)
            continue
        lines = differences(measured, recorded[name], case.tolerance)
        if lines:
            report = change_report(name, case, lines)
            sys.exit(f"Nothing was recorded, because a version's numbers are never replaced.\n{report}")
    if added:
        write_versions(versions, path)
    return added


if __name__ == "__main__":
    added_cases = record()
    print(f"Recorded {len(added_cases)} new cases in {VERSIONS_FILE}.")
