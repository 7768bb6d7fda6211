"""A window's key: the hash of everything that led to its result. Imports no torch."""

from sortsweep.config import schedule
from sortsweep.config.identity import result_settings
from sortsweep.config.schema import Recipe
from sortsweep.config.user_code import installed_code_hash
from sortsweep.results import RuntimeIdentity
from sortsweep.store.version import code_version
from sortsweep.utils.files import digest


def window_keys(recipe: Recipe, runtime: RuntimeIdentity, salt: str = "") -> list[str]:
    """The untrained model's key, then each window's. A `salt` keeps the windows from being shared."""
    keys = [digest([result_settings(recipe), installed_code_hash(recipe), runtime, code_version(), salt])]
    for window in schedule.resolve(recipe):
        keys.append(digest([keys[-1], window.identity()]))
    return keys
