"""The parts of a recipe that decide its results. Window keys and the search for duplicate trials hash these."""

from pathlib import PurePath

from sortsweep.config import schedule
from sortsweep.config.file_refs import is_pickled_code
from sortsweep.config.markers import LaysOutSchedule, NamesCode, NamesFile, NotInWindowKeys, marked_fields
from sortsweep.config.schema import Recipe, Section
from sortsweep.results import Tree
from sortsweep.utils.files import digest


def result_settings(recipe: Recipe) -> Tree:
    """Return the settings that all windows of a recipe share.

    The schedule and the rates are left out, because each window holds its own part of them. A key counts unless a
    marker on its field says otherwise, so a new key cannot be forgotten.
    """
    return _settings_of(recipe)


def training_identity(recipe: Recipe) -> str:
    """Return a hash that is equal for recipes that are the same training, however they are written."""
    windows = [recipe.preset.window_identity(window) for window in schedule.resolve(recipe)]
    return digest([result_settings(recipe), getattr(recipe.training, "compile", None), windows])


def _settings_of(section: Section) -> Tree:
    settings = section.model_dump(exclude=_keys_left_out(section))

    for name, value in section:
        if name in settings and isinstance(value, Section):
            settings[name] = _settings_of(value)
            if not settings[name]:
                # Stored window keys were hashed with no `curriculum` entry at all, not with an empty one.
                del settings[name]

    # Code counts by its content, and not by the folder that it lies in.
    for name, marker in marked_fields(type(section), NamesCode).items():
        if name in settings and getattr(section, marker.source) is not None:
            settings[name] = PurePath(settings[name] or "").name
        if marker.files in settings:
            files = settings[marker.files]
            settings[marker.files] = {
                name: _content_of(file) for name, file in files.items() if not is_pickled_code(name)
            }
    return settings


def _keys_left_out(section: Section) -> set[str]:
    """Return the names of the section's own keys that `result_settings` does not hold."""
    left_out = {name for name, _ in section if section.is_later_key_at_default(name)}
    # A key that names a file holds only its path. The file counts through its sha256 key.
    for kind in (LaysOutSchedule, NotInWindowKeys, NamesFile):
        left_out.update(marked_fields(type(section), kind))
    return left_out | section.ignored_names()


def _content_of(file: str | Tree) -> str:
    """Return a module's text, or the hash of a file that is only referred to."""
    return file if isinstance(file, str) else file["sha256"]
