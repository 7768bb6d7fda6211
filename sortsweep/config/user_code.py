"""Finding the code that a recipe names, and what that code needs, without running it."""

import ast
import importlib.util
import os
import re
import tokenize
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from sortsweep.config import file_refs
from sortsweep.config.schema import FileRef, Recipe
from sortsweep.config.yaml_io import MAX_BYTES
from sortsweep.utils.files import digest

KEYS = {
    "task.factory": ("source", "files", "args"),
    "model.factory": ("source", "files", "args"),
    "training.optimizer": ("optimizer_source", "optimizer_files", "optimizer_args"),
}
"""Each key that may name code, with its section's keys for the text, the other files and the arguments."""
MAX_LEVELS_UP = 3
_WRITES = re.compile(r"save|dump|write|to_|\w*(Handler|Writer)$")


@dataclass(frozen=True)
class UserCode:
    key: str
    name: str
    source: str | None
    """None for an installed module."""
    files: dict[str, str | FileRef]


def user_code_at(section: Any, key: str) -> UserCode:
    """`section` is the recipe's that has `key`."""
    source, files = (getattr(section, name) for name in KEYS[key][:2])
    return UserCode(key, getattr(section, key.partition(".")[2]) or "", source, dict(files))


def split_name(name: str) -> tuple[str, str]:
    """(file or module, function)."""
    place, _, function = name.rpartition(":")
    if not function.isidentifier() or not (place.endswith(".py") or re.fullmatch(r"\w+(\.\w+)*", place)):
        raise ValueError(f"{name!r} needs the form my_code.py:build or package.module:build")
    return place, function


def read_source(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES // 2:
            raise ValueError(f"{path} is larger than {MAX_BYTES // 2048} KiB. Install it as a package instead")
        with tokenize.open(path) as file:
            return file.read()
    except (OSError, SyntaxError) as error:
        cause = getattr(error, "strerror", error)
        raise ValueError(f"{path} cannot be read: {cause}. The path is relative to this file") from None


def gather(path: Path, project: Path, patterns: Iterable[str], words: Iterable[str]) -> dict[str, str | FileRef]:
    """What travels with the file: the modules that it imports from its own folder or the `project`'s, the files
    that it or `words` name, and those that match `patterns`. Modules are kept as text while they fit into a recipe.
    """
    folder, found = path.parent, dict[str, Path]()
    for pattern in patterns:
        if Path(pattern).is_absolute() or not (matches := [p for p in folder.glob(pattern) if p.is_file()]):
            raise ValueError(f"no file matches {pattern!r}, relative to {path}")
        found |= {os.path.relpath(match, folder): match for match in matches}
    modules = [path, *(file for file in found.values() if file.suffix == ".py")]
    for root in [folder, project, folder] if folder.resolve().is_relative_to(project.resolve()) else [folder]:
        imported = _imported(modules, root)[len(modules) :]
        found |= {os.path.relpath(module, root): module for module in imported}
        modules += imported
    names = {*words, *(word for module in modules for word in _words(_parse(module)))}
    for base in (Path(), folder):
        folders = ["", *(name for name in names if name and os.path.isdir(base / name))]  # noqa: PTH112 (never raises)
        for name in (os.path.normpath(Path(parent, name)) for parent in folders for name in names):
            if Path(name).suffix and not Path(name).is_absolute() and os.path.isfile(base / name):  # noqa: PTH113
                found[name] = base / name
    room, files = MAX_BYTES // 2 - path.stat().st_size, dict[str, str | FileRef]()
    for name, file in sorted(found.items()):
        if name != path.name and Path(name).parts.count("..") <= MAX_LEVELS_UP:
            room -= file.stat().st_size if file.suffix == ".py" else 0
            files[name] = read_source(file) if file.suffix == ".py" and room >= 0 else file_refs.make_ref(file)
    return files


def _parse(path: Path) -> ast.Module:
    return _parsed(path.read_bytes())


@cache
def _parsed(source: bytes) -> ast.Module:
    with suppress(SyntaxError, ValueError):  # running it tells the user
        return ast.parse(source)
    return ast.parse("")


def _imported(start: list[Path], folder: Path) -> list[Path]:
    """`start`, and the modules in `folder` that those import, directly or not."""
    found = list(start)
    for path in found:
        for node in ast.walk(_parse(path)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
                base = path.joinpath(*[".."] * level) if level else folder
                for parts in (f"{module}.{alias.name}".strip(".*").split(".") for alias in node.names):
                    count = 0 if parts[0] == "sortsweep" else len(parts)  # which is on every node
                    places = ["/".join(parts[: end + 1]) for end in range(count)]
                    names = [name for place in places if place for name in (f"{place}.py", f"{place}/__init__.py")]
                    files = [Path(os.path.normpath(base / name)) for name in names]
                    found += [file for file in files if file.is_file() and file not in found]
    return found


def _words(node: ast.AST) -> Iterator[str]:
    """The texts in it, apart from the arguments of calls that write a file."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    elif isinstance(node, ast.Call):
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        texts = [str(a.value) for a in [*node.args, *(k.value for k in node.keywords)] if isinstance(a, ast.Constant)]
        if name.startswith("write_") or (name == "open" and any(re.fullmatch("[wax][bt+]*", text) for text in texts)):
            children = []  # `Path("log.txt").open("a")` names its file before the call
        elif _WRITES.match(name):
            children = [node.func]
    for child in children:
        yield from _words(child)


def module_files(module: str) -> list[Path]:
    """Of the whole package; if that is not installed by pip, also of the modules beside it that it imports."""
    package = module.partition(".")[0]
    spec = importlib.util.find_spec(package)  # of a top-level name, this imports nothing
    if spec is None:
        raise ValueError(f"no module `{package}` is installed. Install it, or put its folder on PYTHONPATH")
    places = [*map(Path, spec.submodule_search_locations or [spec.origin or ""] * spec.has_location)]
    files = sorted(path for place in places for path in (place.rglob("*.py") if place.is_dir() else [place]))
    return _imported(files, places[0].parent) if places and not places[0].parent.name.endswith("-packages") else files


def installed_code_hash(recipe: Recipe) -> str | None:
    """A hash of the installed code that it names, so that an edit changes every key."""
    found = [user_code_at(getattr(recipe, key.partition(".")[0]), key) for key in KEYS]
    # torch's version is part of the runtime.
    named = [p.name for p in found if ":" in p.name and p.source is None and not p.name.startswith("torch.")]
    return (
        digest([file_refs.sha256(path) for name in named for path in module_files(split_name(name)[0])])[:12]
        if named
        else None
    )
