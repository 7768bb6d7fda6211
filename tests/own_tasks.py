"""Recipes for tasks and models that a test writes as source, the way a user would."""

import textwrap

import pytest
from support import trained

from sortsweep.config.schema import read_recipe
from sortsweep.loop import Observer, Paused
from sortsweep.store.windows import MemoryStore

IMPORTS = "import numpy as np, torch\nfrom torch import nn\nfrom torch.nn import functional as F\n"
SIZE = {"size": {"easy": 1, "target": 4}}
SHARE = {"share": {"easy": 0.25, "target": 1}}


def own_recipe(source, dials=SIZE, **sections):
    """Return a short recipe for the class `Task` and the function `build` in the source.

    Each of `sections` adds keys to a section.
    """
    source = IMPORTS + textwrap.dedent(source)
    data = {
        "task": {"factory": "own.py:Task", "source": source, "dials": dials},
        "model": {"factory": "own.py:build", "source": source},
        "training": {"lr": 0.01, "batch_size": 8, "sequences": 32},
        "curriculum": {"windows": 2, "total_steps": 8},
        "evaluation": {"validation": 40, "test": 40, "per_pixel": 1},
    }
    for name, keys in sections.items():
        data[name] = data[name] | keys if isinstance(keys, dict) else keys
    return read_recipe(data)


class Watcher(Observer):
    """Hears of every step and every note, and pauses the training after the step `last_step`."""

    heartbeat_seconds = 0

    def __init__(self, last_step=None):
        self.last_step = last_step
        self.steps = []
        self.notes = []

    def heartbeat(self, steps):
        self.steps.append(steps)
        return steps != self.last_step

    def note(self, message):
        self.notes.append(message)


def pause_at(recipe, step):
    """Train until a step within a window. Return the store, and a `Watcher` for the training that resumes from it."""
    store = MemoryStore()
    with pytest.raises(Paused):
        trained(recipe, store, observer=Watcher(step))
    return store, Watcher()
