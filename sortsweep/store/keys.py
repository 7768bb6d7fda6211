"""A window's key is the hash of everything that led to its result.

The keys form a chain: each window's key is the hash of the previous key and the window itself. Trials whose schedules
start with the same windows therefore get the same first keys, and share those windows.
"""

from sortsweep.config import schedule
from sortsweep.config.identity import result_settings
from sortsweep.config.schema import Recipe
from sortsweep.config.user_code import installed_code_hash
from sortsweep.results import RuntimeIdentity
from sortsweep.store.version import code_version
from sortsweep.utils.files import digest


def window_keys(recipe: Recipe, runtime: RuntimeIdentity, salt: str = "") -> list[str]:
    """Return the untrained model's key, followed by the key of each window.

    A `salt` changes every key, so that a training shares no window with those that have another salt.
    """
    untrained_key = digest([result_settings(recipe), installed_code_hash(recipe), runtime, code_version(recipe), salt])
    keys = [untrained_key]
    for window in schedule.resolve(recipe):
        parent_key = keys[-1]
        keys.append(digest([parent_key, recipe.preset.window_identity(window)]))
    return keys


def salt_for(recipe: Recipe, owner: str, *, reuse: bool, group: str | None = None) -> str:
    """Return the salt of a training's keys. `group` names the sweep, if it has `sweep.share_windows`.

    No reading of a user's code can find all of its inputs, so its windows never pass from one sweep or training to
    another.
    """
    if reuse and not recipe.preset.runs_user_code:
        return ""
    return group if reuse and group else owner
