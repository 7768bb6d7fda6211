"""Importing a user's installed code, so that what runs is what lies on disk.

A window's key holds the hash of the code's files. Python imports a module only once, so after an edit, as in a
notebook, the old code would be trained under the new code's key. `forget_edited` prevents that. It is called before a
training starts, and never during one, which therefore keeps the code that its keys were computed for.
"""

import importlib
import importlib.util
import sys
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from types import ModuleType

from sortsweep.config import file_refs
from sortsweep.config.user_code import module_files

_NEVER_IMPORTED_AGAIN = {"__main__", "sortsweep", "torch"}

_hashes_at_import: dict[str, dict[Path, str]] = {}
"""For each package that is in use, the hashes that its files had when it was imported."""
_edits: list[str] = []


def edit_count() -> int:
    """Return how many edits were noticed. A cache of anything that a user's code gives has this in its key."""
    return len(_edits)


def start_afresh() -> None:
    """Have the user's code run anew from here on. A command calls this first, since any input may have changed."""
    forget_edited()
    _edits.append("")


def import_module(name: str) -> ModuleType:
    """Import a module, and remember the state of its package's files."""
    package = name.partition(".")[0]
    if package not in _hashes_at_import and package not in _NEVER_IMPORTED_AGAIN:
        hashes = _hashes_of(package)
        # The user may have imported the package, and edited it since.
        if any(not _is_a_library(path) and _changed_since_python_started(path) for path in hashes):
            _forget_modules(hashes.keys())
        _hashes_at_import[package] = hashes
    return importlib.import_module(name)


def forget_edited() -> None:
    """Forget each package whose files have changed since it was imported, so that its next use imports it again."""
    for package, old_hashes in list(_hashes_at_import.items()):
        try:
            hashes = _hashes_of(package)
        except (ValueError, OSError):
            hashes = {}  # The package is gone, which is an error only for a recipe that names it.
        if hashes != old_hashes:
            _forget_modules(hashes.keys() | old_hashes.keys())
            del _hashes_at_import[package]
            _edits.append(package)


def _hashes_of(package: str) -> dict[Path, str]:
    return {path: file_refs.sha256(path) for path in module_files(package)}


def _is_a_library(path: Path) -> bool:
    return any(folder.name.endswith("-packages") for folder in path.parents)


def _changed_since_python_started(path: Path) -> bool:
    # psutil is imported only here, so that the built-in tasks and models train on a machine that lacks it.
    import psutil

    return path.stat().st_ctime > psutil.Process().create_time()


def _forget_modules(files: Collection[Path]) -> None:
    """Take every package that has one of these files out of `sys.modules`."""
    loaded = dict(sys.modules)
    packages = set()
    for name, module in loaded.items():
        if isinstance(module, ModuleType) and Path(vars(module).get("__file__") or "") in files:
            packages.add(name.partition(".")[0])
    # Whole packages go, because a package holds its modules as attributes.
    for name in loaded:
        if name.partition(".")[0] in packages - _NEVER_IMPORTED_AGAIN:
            del sys.modules[name]

    # Python trusts a compiled file after an edit that keeps the source's size and is made within the same second.
    for path in files:
        with suppress(OSError):
            Path(importlib.util.cache_from_source(str(path))).unlink()
    importlib.invalidate_caches()
