"""Turning the arguments `task=` and `model=` into the keys by which a recipe names and holds its code."""

import functools
import inspect
import math
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sortsweep.config import dotted_keys, file_refs, user_code
from sortsweep.config.embed_sources import strings_in
from sortsweep.config.live_code import imports, sources
from sortsweep.config.live_code.module_writer import ModuleWriter
from sortsweep.config.loading import Source
from sortsweep.config.overrides import Overrides, apply_overrides, as_mapping
from sortsweep.config.schema import Recipe
from sortsweep.config.yaml_io import Document, parse_yaml, read_text
from sortsweep.errors import BadInput
from sortsweep.results import Tree
from sortsweep.utils.folders import RunsFolder

Factory = Callable[..., Any] | None
"""A class or a function that builds a task or a model."""

NOTEBOOK_FILE = "notebook.py"
"""The file name that a recipe gives to code from a notebook. Code from a script has the script's."""

_DATA_FOLDER = "globals"
"""The folder, within the runs folder, of the large values that live code uses."""


def with_factories(source: Source, overrides: Overrides, runs: RunsFolder, *, task: Factory, model: Factory) -> Tree:
    """Return the overrides, together with those that make `task` and `model` the factories of `source`.

    Large values that their code uses are stored in `runs`.
    """
    changes = as_mapping(overrides)
    factories = {key: value for key, value in (("task", task), ("model", model)) if value is not None}
    if not factories:
        return changes
    written = _written_sections(source, changes)
    script = _script()
    folders = imports.local_folders(home=script.parent if script else Path.cwd())

    to_write = {}
    for key, factory in factories.items():
        if f"{key}.factory" in changes:
            raise BadInput(f"{key}= and the override {key}.factory both name the {key}. Remove one of them")
        factory, arguments = _split_partial(factory)
        _require_factory(key, factory)
        if written[key].get("args") is None and arguments:
            changes[f"{key}.args"] = {}
        # As in a call of the partial, the arguments that the space gives take precedence.
        given = written[key]["args"] if isinstance(written[key].get("args"), dict) else {}
        changes |= {f"{key}.args.{name}": value for name, value in arguments.items() if name not in given}
        written[key]["args"] = [arguments, given]

        name = _name_in_module(factory, folders, source)
        if name is None:
            to_write[key] = factory
            continue
        changes[f"{key}.factory"] = name
        if isinstance(written[key].get("files"), dict):  # These were embedded for the factory that is replaced.
            changes[f"{key}.files"] = {}

    if to_write:
        changes |= _keys_with_text(to_write, written, script.name if script else NOTEBOOK_FILE, folders, runs)
    return changes


def _written_sections(source: Source, overrides: Tree) -> dict[str, Tree]:
    """Return the sections `task` and `model` as they are written. Loading reports whatever is wrong with them."""
    if isinstance(source, Recipe):
        data = source.to_dict()
    elif isinstance(source, Mapping):
        data = dotted_keys.to_plain_data(source)
    else:
        data = parse_yaml(read_text(Path(source)), str(source)).data
    tree = data if isinstance(data, dict) else {}
    apply_overrides(Document(tree), dotted_keys.to_plain_data(overrides))
    return {key: dict(tree[key]) if isinstance(tree.get(key), dict) else {} for key in ("task", "model")}


def _script() -> Path | None:
    """Return the path of the script that is `__main__`, or None in a notebook."""
    namespace = sources.main_namespace()
    path = Path(namespace.get("__file__") or "")
    is_script = path.suffix == ".py" and "get_ipython" not in namespace
    return path.resolve() if is_script else None


def _split_partial(factory: Any) -> tuple[Any, Tree]:
    """Split a `functools.partial` into its function and its arguments, if a recipe can hold those as they are."""
    if type(factory) is functools.partial and not factory.args and all(map(_is_plain, factory.keywords.values())):
        return factory.func, dict(factory.keywords)
    return factory, {}


def _is_plain(value: Any) -> bool:
    """Return whether loading leaves a value unchanged. It makes a tuple a list, and may read a dict as a range."""
    if type(value) is list:
        return all(map(_is_plain, value))
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) in (bool, int, str)


def _require_factory(key: str, factory: Any) -> None:
    if isinstance(factory, str | os.PathLike):
        raise BadInput(f"{key}= needs a class or a function, but is {factory!r}. Write a name under {key}.factory")
    if inspect.isclass(factory) or inspect.isroutine(factory) or isinstance(factory, functools.partial):
        return
    if any(factory is function.__globals__.get(function.__name__) for function in sources.main_functions_in(factory)):
        return  # A decorator has turned the function into an instance.
    kind = type(factory).__name__
    raise BadInput(
        f"{key}= needs a class or a function that builds the {key}, but is an instance of {kind}, and every trial "
        f"builds its own. Pass {key}={kind} with its arguments under {key}.args, or a function that returns the {key}"
    )


def _name_in_module(factory: Any, folders: list[Path], source: Source) -> str | None:
    """Return a name such as `my_nets.py:build` or `package.module:build`, or None if the code must be written out."""
    path = imports.import_path(factory)
    if path is None:
        return None
    module, name = path
    package = sys.modules[module.partition(".")[0]]
    locations = getattr(package, "__path__", None) or [getattr(package, "__file__", None) or "/"]
    location = Path(next(iter(locations))).resolve()
    if location.parent not in folders:
        return f"{module}:{name}"
    if location.suffix != ".py":
        # Workers may lack a package that is not installed. A module that imports from it takes it along.
        return None
    base = Path(source).parent if isinstance(source, str | os.PathLike) else Path()
    return f"{os.path.relpath(location, base.resolve())}:{name}"


def _keys_with_text(
    factories: dict[str, Any], written: dict[str, Tree], file_name: str, folders: list[Path], runs: RunsFolder
) -> Tree:
    """Return the keys of factories that are written out. They get the same text, so that they share their globals."""

    def data_folder() -> Path:
        runs.create()
        return runs.root / _DATA_FOLDER

    writer = ModuleWriter(data_folder)
    names = {key: writer.add(key, factory) for key, factory in factories.items()}
    text = writer.text()

    patterns: list[str] = []
    for key in factories:
        if isinstance(written[key].get("files"), list):
            patterns += map(str, written[key]["files"])
    possible_names = strings_in([written[key]["args"] for key in factories])
    try:
        files = user_code.gather_files_for_text(text, file_name, folders, patterns, possible_names)
        files |= {name: file_refs.make_ref(path) for name, path in writer.data_files().items()}
    except ValueError as error:
        raise BadInput(f"{' and '.join(factories)}: {error}") from None

    plain_files = {name: file if isinstance(file, str) else file.to_dict() for name, file in sorted(files.items())}
    keys: Tree = {}
    for key, name in names.items():
        keys |= {f"{key}.factory": f"{file_name}:{name}", f"{key}.source": text, f"{key}.files": plain_files}
    return keys
