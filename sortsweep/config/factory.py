"""Finding the code that `model.factory` names, without running it."""

import hashlib
import importlib.util
import re
import tokenize
from functools import cache
from pathlib import Path

from sortsweep.config.document import MAX_BYTES
from sortsweep.config.schema import Recipe


def split(factory: str) -> tuple[str, str]:
    """(file or module, function)."""
    place, _, function = factory.rpartition(":")
    if not function.isidentifier() or not (place.endswith(".py") or re.fullmatch(r"\w+(\.\w+)*", place)):
        raise ValueError(f"{factory!r} needs the form my_nets.py:build or package.module:build")
    return place, function


def read_source(factory: str, folder: Path) -> str | None:
    """The text of a factory's file, relative to `folder`; None for an installed module."""
    place, _ = split(factory)
    if not place.endswith(".py"):
        _module_files(place)
        return None
    path = folder / place
    try:
        if path.stat().st_size > MAX_BYTES // 2:
            raise ValueError(f"{path} is larger than {MAX_BYTES // 2048} KiB. Install it as a package instead")
        with tokenize.open(path) as file:
            return file.read()
    except (OSError, SyntaxError) as error:
        cause = getattr(error, "strerror", error)
        raise ValueError(f"{path} cannot be read: {cause}. The path is relative to this file") from None


def _module_files(module: str) -> list[Path]:
    package = module.partition(".")[0]
    spec = importlib.util.find_spec(package)  # of a top-level name, this imports nothing
    if spec is None:
        raise ValueError(f"no module `{package}` is installed. Install it, or put its folder on PYTHONPATH")
    if spec.submodule_search_locations:
        return sorted(path for folder in spec.submodule_search_locations for path in Path(folder).rglob("*.py"))
    return [Path(spec.origin)] if spec.has_location and spec.origin else []


def installed_version(recipe: Recipe) -> str | None:
    """A hash of the whole packages of an installed factory and optimiser, so that an edit changes every key."""
    model, optimizer = recipe.model, recipe.training.optimizer
    named = [model.factory] if model.factory and model.source is None else []
    if ":" in optimizer and not optimizer.startswith("torch."):  # torch's version is part of the runtime
        named.append(optimizer)
    files = [path for name in named for path in _module_files(split(name)[0])]
    return _hash_files(tuple((path, path.stat().st_mtime_ns) for path in files)) if named else None


@cache
def _hash_files(stamped: tuple[tuple[Path, int], ...]) -> str:
    return hashlib.sha256(b"\0".join(path.read_bytes() for path, _ in stamped)).hexdigest()[:12]
