"""Installed code that is edited while the process lives: a training runs the code that its keys stand for."""

import importlib
import sys

import pytest
from support import trained

from sortsweep.config.loading import load_recipe
from sortsweep.errors import BadInput
from sortsweep.runner.preflight import check_code
from sortsweep.store.windows import MemoryStore
from sortsweep.trainer.curriculum import CurriculumRun
from sortsweep.trainer.runtime import choose_runtime
from sortsweep.trainer.saved import initial_model

FILES = {
    "changing/task.py": """
import torch
from changing import sizes

class Task:
    def draw(self, count, generator, split, level):
        return torch.ones(count, sizes.ROWS, 2), torch.ones(count)
    def loss(self, outputs, targets):
        return outputs.square()
    def metrics(self, outputs, targets):
        return {"mark": 1.0}
""",
    "changing/sizes.py": "ROWS = 1",
    "changing/model.py": """
from torch import nn
import changing_helper

def build():
    return nn.Linear(2, changing_helper.WIDTH)
""",
    "changing_helper.py": "WIDTH = 1",
    "changing_optimiser.py": """
import torch

class Descent(torch.optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.data -= 0.1 * parameter.grad
""",
}
RECIPE = {
    "task": {"factory": "changing.task:Task", "dials": {"level": {"easy": 1, "target": 2}}},
    "model": {"factory": "changing.model:build"},
    "training": {"batch_size": 2, "optimizer": "changing_optimiser:Descent"},
    "curriculum": {"windows": 2, "total_steps": 2},
    "evaluation": {"validation": 2, "test": 2},
}


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Install the files, and return a function that edits one. Each edit keeps the file's size."""
    (tmp_path / "changing").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    yield lambda name, old, new: (tmp_path / name).write_text(FILES[name].replace(old, new))
    for name in [name for name in sys.modules if name.startswith("changing")]:
        del sys.modules[name]


def metrics(store=None):
    return trained(load_recipe(RECIPE)[0], store).results[-1].metrics


@pytest.mark.parametrize(
    ("name", "old", "new", "metric", "factor"),
    [
        ("changing/task.py", "1.0", "3.0", "mark", 3),
        ("changing/sizes.py", "1", "4", "flops", 4),
        ("changing_helper.py", "1", "5", "parameters", 5),
    ],
)
def test_the_next_training_runs_the_edited_code(edit, name, old, new, metric, factor):
    store = MemoryStore()
    before = metrics(store)
    edit(name, old, new)
    assert metrics(store)[metric] == factor * before[metric]


def test_the_next_training_runs_the_edited_optimiser(edit):
    before = metrics()
    edit("changing_optimiser.py", "0.1", "0.0")
    assert metrics()["loss"] > before["loss"]


def test_the_checks_see_the_edited_task(edit):
    recipe, _ = load_recipe(RECIPE)
    check_code([recipe], ["max:mark"])
    edit("changing/task.py", "mark", "sign")
    check_code([recipe], ["max:sign"])
    with pytest.raises(BadInput, match="no metric 'mark'"):
        check_code([recipe], ["max:mark"])


def test_code_that_the_user_imported_before_the_edit_is_imported_again(edit):
    importlib.import_module("changing.model")
    edit("changing_helper.py", "1", "5")
    assert initial_model(load_recipe(RECIPE)[0]).out_features == 5


def test_a_running_training_keeps_its_code(edit):
    expected = metrics()
    recipe, _ = load_recipe(RECIPE)
    for result in CurriculumRun(recipe, choose_runtime(recipe, "cpu", 1), MemoryStore()).each_window():
        edit("changing/task.py", "1.0", "3.0")
        edit("changing_optimiser.py", "0.1", "0.0")
        last = result.metrics
    assert last == expected
