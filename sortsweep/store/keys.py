"""A window's key: the hash of everything that led to its result. Imports no torch."""

from dataclasses import astuple
from typing import Any

from sortsweep.config import schedule
from sortsweep.config.factory import installed_version
from sortsweep.config.schema import Recipe
from sortsweep.files import digest
from sortsweep.results import RuntimeIdentity
from sortsweep.store.version import code_version

_RATE_KEYS = ("lr", "lr_coupling", "lr_schedule", "warmup", "decay")


def window_keys(recipe: Recipe, runtime: RuntimeIdentity, salt: str = "") -> list[str]:
    """The untrained model's key, then each window's. A `salt` keeps the windows from being shared.

    Keys of the recipe count unless they are left out here, so a new one cannot be forgotten.
    """
    # Rates and the curriculum enter as resolved windows, and `compile` as part of the runtime.
    left_out: Any = {"curriculum": True, "training": {*_RATE_KEYS, "compile"}, "evaluation": {"test"}}
    root = [
        recipe.model_dump(exclude=left_out),
        installed_version(recipe),
        runtime,
        code_version(),
        salt,
    ]
    keys = [digest(root)]
    for window in schedule.resolve(recipe):
        keys.append(digest([keys[-1], astuple(window)]))
    return keys
