"""A window's key: the hash of everything that led to its result. Imports no torch."""

from dataclasses import astuple

from sortsweep.config import schedule
from sortsweep.config.identity import settings
from sortsweep.config.programs import installed_version
from sortsweep.config.schema import Recipe
from sortsweep.files import digest
from sortsweep.results import RuntimeIdentity
from sortsweep.store.version import code_version


def window_keys(recipe: Recipe, runtime: RuntimeIdentity, salt: str = "") -> list[str]:
    """The untrained model's key, then each window's. A `salt` keeps the windows from being shared."""
    keys = [digest([settings(recipe), installed_version(recipe), runtime, code_version(), salt])]
    for window in schedule.resolve(recipe):
        keys.append(digest([keys[-1], astuple(window)]))
    return keys
