"""Recipes for tasks and models that a test writes as source, the way a user would."""

import textwrap

from sortsweep.config.schema import Recipe

IMPORTS = "import numpy as np, torch\nfrom torch import nn\nfrom torch.nn import functional as F\n"
SIZE = {"size": {"easy": 1, "target": 4}}
SHARE = {"share": {"easy": 0.25, "target": 1}}


def own_recipe(source, dials=SIZE, **sections):
    """Return a short recipe for the class `Task` and the function `build` in the source.

    With `dials=None`, the task's dial is λ. Each of `sections` adds keys to a section.
    """
    source = IMPORTS + textwrap.dedent(source)
    data = {
        "task": {"factory": "own.py:Task", "source": source, "dials": dials or {}},
        "model": {"factory": "own.py:build", "source": source},
        "training": {"lr": 0.01, "batch_size": 8, "sequences": 32},
        "curriculum": {"windows": 2, "total_steps": 8} if dials else {"lambdas": [1, 1e-4], "iterations": 1},
        "evaluation": {"validation": 40, "test": 40, "per_pixel": 1},
    }
    for name, keys in sections.items():
        data[name] = data[name] | keys if isinstance(keys, dict) else keys
    return Recipe.model_validate(data)


def in_both_protocols(source):
    """Return the source and the dials of a task with the dial `size`, and of the same task with the dial λ."""
    with_lambda = (
        textwrap.dedent(source)
        .replace("def build(", "def build(length, dim, ")
        .replace("class Task:\n", "class Task:\n    def __init__(self, length, dim): pass\n")
        .replace(
            "def draw(self, count, generator, split, size):\n",
            "def draw(self, lam, count, generator):\n        size = 1 if lam >= 1 else 4\n",
        )
    )
    return {"named dials": (source, SIZE), "lambda": (with_lambda, None)}
