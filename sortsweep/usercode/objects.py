"""Turning Python objects, such as `task=` and `model=`, into the keys by which a recipe names its code.

All objects of one call go into one pickle, so that they share their globals. The pickle is named after its
`stable_hash`, and the recipe refers to it as it does to any file that its code needs.
"""

import copy
import hashlib
import inspect
import math
import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from sortsweep.config import dotted_keys, file_refs, user_code
from sortsweep.config.file_refs import PICKLE
from sortsweep.config.loading import Source, written_tree
from sortsweep.config.overrides import Overrides, as_mapping
from sortsweep.errors import BadInput, describe
from sortsweep.results import Tree
from sortsweep.usercode import pickles


class LiveCode:
    """The objects of one call, by the section that each builds."""

    def __init__(self, source: Source, overrides: Overrides, **objects: Any) -> None:
        self._overrides = as_mapping(overrides)
        self._pickled: dict[str, Any] = {}
        self.is_given = any(value is not None for value in objects.values())
        for section, value in objects.items():
            if value is not None:
                self._add(section, value, source)

        self._name = ""
        self.content = b""
        """The pickle, which is empty if every object is known by its name."""
        if self._pickled:
            self._pickle()

    def _add(self, section: str, value: Any, source: Source) -> None:
        if f"{section}.factory" in self._overrides:
            raise BadInput(f"{section}= and the override {section}.factory both name the {section}. Remove one of them")
        if isinstance(value, str | os.PathLike):
            fix = f"Write a name under {section}.factory"
            raise BadInput(f"{section}= needs a class or a function, but is {value!r}. {fix}")

        written = written_tree(source, self._overrides)
        if type(value) is partial and not value.args and all(map(_is_plain, value.keywords.values())):
            # As in a call of the partial, the arguments that the space gives take precedence.
            for name, argument in value.keywords.items():
                if not dotted_keys.has(written, f"{section}.args.{name}"):
                    self._overrides[f"{section}.args.{name}"] = argument
            value = value.func

        listed = dotted_keys.get(written, f"{section}.files") if dotted_keys.has(written, f"{section}.files") else None
        self._overrides[f"{section}.files"] = {}
        module = getattr(value, "__module__", None) or "__main__"
        name = getattr(value, "__name__", "")
        if pickles.is_installed(module) and getattr(sys.modules[module], name, None) is value:
            self._overrides[f"{section}.factory"] = f"{module}:{name}"
            return
        builds = inspect.isclass(value) or inspect.isroutine(inspect.unwrap(value)) or isinstance(value, partial)
        self._pickled[section] = value if builds or section == "loop" else partial(_copy_of, value)
        if isinstance(listed, list):
            try:
                matches = user_code.files_matching(map(str, listed), Path("notebook"))
            except ValueError as error:
                raise BadInput(f"{section}.files: {error}") from None
            references = {name: file_refs.make_ref(path).to_dict() for name, path in matches.items()}
            self._overrides[f"{section}.files"] = references

    def _pickle(self) -> None:
        try:
            with pickles.own_modules_by_value():
                self.content = pickles.dumps(self._pickled)
                self._name = f"{pickles.stable_hash(self._pickled)}{PICKLE}"
        except Exception as error:
            subject = " and ".join(f"{section}=" for section in self._pickled)
            fix = "Create what it names inside your function or your class's `__init__`"
            raise BadInput(f"{subject} cannot be pickled for the workers ({describe(error)}). {fix}") from error

        # The code has to be tried before anything is written to the runs folder.
        self._scratch = tempfile.TemporaryDirectory()
        copy_path = Path(self._scratch.name, self._name)
        copy_path.write_bytes(self.content)
        file_refs.transferred_copies[hashlib.sha256(self.content).hexdigest()] = copy_path

    def overrides(self, folder: Path = Path()) -> Tree:
        """Return the call's overrides, and those that name the objects. `folder` is where the pickle is to be kept."""
        path = folder / self._name
        # The bytes of a pickle differ between processes, so a sweep keeps the file that it began with.
        content_hash = file_refs.sha256(path) if path.is_file() else hashlib.sha256(self.content).hexdigest()
        changes = dict(self._overrides)
        for section in self._pickled:
            changes[f"{section}.factory"] = f"{self._name}:{section}"
            reference = {self._name: {"path": str(path), "sha256": content_hash}}
            changes[f"{section}.files"] = changes[f"{section}.files"] | reference
        return changes


def _copy_of(instance: Any, /, *sizes: int) -> Any:
    """The factory that stands for an instance. Every training gets a copy of its own."""
    return copy.deepcopy(instance)


def _is_plain(value: Any) -> bool:
    """Return whether loading leaves a value unchanged. It makes a tuple a list, and may read a dict as a range."""
    if type(value) is list:
        return all(map(_is_plain, value))
    if type(value) is float:
        return math.isfinite(value)
    return value is None or type(value) in (bool, int, str)
