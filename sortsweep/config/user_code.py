"""Finding the code that a recipe names, and the files that this code needs, without running it."""

import ast
import glob
import importlib.util
import os
import re
import tokenize
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from sortsweep.config import file_refs
from sortsweep.config.key_rules import marked_keys
from sortsweep.config.markers import NamesCode
from sortsweep.config.schema import FileRef, Recipe
from sortsweep.config.yaml_io import MAX_BYTES
from sortsweep.utils.files import digest

MAX_LEVELS_UP = 3
"""A file travels with the code only if it lies at most this many folders above it."""

_MAX_SOURCE_BYTES = MAX_BYTES // 2
"""The most code that one key embeds. A recipe that holds it must still be small enough to load."""

_MAX_FILES = 500
_WRITING_FUNCTIONS = re.compile(r"save|dump|write|to_|\w*(Handler|Writer)$")
_WRITING_MODES = re.compile("[wax][bt+]*")


@dataclass(frozen=True)
class UserCode:
    """The code that one key of a recipe names."""

    key: str
    """The dotted key, such as `model.factory`."""
    name: str
    """The key's value, such as `my_nets.py:build`."""
    source: str | None
    """The text of the file, or None for an installed module."""
    files: dict[str, str | FileRef]
    """The modules and data files that the code needs, by their relative names."""

    @property
    def is_pickled(self) -> bool:
        return file_refs.is_pickled_code(self.name.rpartition(":")[0])


def user_code_at(section: Any, key: str) -> UserCode:
    """Return the code that `key` names. `section` is the section of a recipe that has this key."""
    marker = marked_keys(NamesCode)[key]
    return UserCode(
        key=key,
        name=getattr(section, key.partition(".")[2]) or "",
        source=getattr(section, marker.source),
        files=dict(getattr(section, marker.files)),
    )


def split_name(name: str) -> tuple[str, str]:
    """Split `my_code.py:build` or `package.module:build` into the file or module, and the function."""
    file_or_module, _, function = name.rpartition(":")
    is_file_or_module = file_or_module.endswith(".py") or re.fullmatch(r"\w+(\.\w+)*", file_or_module)
    if not is_file_or_module or not function.isidentifier():
        raise ValueError(f"{name!r} needs the form my_code.py:build or package.module:build")
    return file_or_module, function


# Code in a file, which is embedded in the recipe.


def read_source(path: Path) -> str:
    """Return the text of a Python file, in the encoding that it declares. Raise ValueError if that fails."""
    try:
        if path.stat().st_size > _MAX_SOURCE_BYTES:
            raise ValueError(f"{path} is larger than {_MAX_SOURCE_BYTES // 1024} KiB. Install it as a package instead")
        with tokenize.open(path) as file:
            return file.read()
    except (OSError, SyntaxError) as error:
        cause = getattr(error, "strerror", error)
        raise ValueError(f"{path} cannot be read: {cause}. The path is relative to this file") from None


def gather_files(
    path: Path, project: Path, patterns: Iterable[str], possible_names: Iterable[str]
) -> dict[str, str | FileRef]:
    """Return the files that travel with the Python file at `path`, by their relative names.

    These are the files that match `patterns`, the modules that it imports from its own folder or from `project`, and
    the files that a string in that code or in `possible_names` names.
    """
    folder = path.parent
    needed = files_matching(patterns, path)

    modules = [path, *(file for file in needed.values() if file.suffix == ".py")]
    import_roots = [folder]
    if folder.resolve().is_relative_to(project.resolve()):
        # The folder comes again, because a module of the project may import one that lies beside the file.
        import_roots += [project, folder]
    for root in import_roots:
        imported = with_imports(modules, root)[len(modules) :]
        needed |= {os.path.relpath(module, root): module for module in imported}
        modules += imported

    strings = set(possible_names)
    for module in modules:
        strings.update(_strings_read(_parse(module)))
    # A file beside the code wins over one of the same name in the working directory.
    for base in (Path(), folder):
        needed |= _files_named(strings, base)

    return _embed(needed, path)


def files_matching(patterns: Iterable[str], path: Path) -> dict[str, Path]:
    """Return the files that the patterns match beside `path`, by name. A folder stands for all the files in it."""
    folder = path.parent
    files: dict[str, Path] = {}
    for pattern in map(os.path.expanduser, patterns):
        matches = [folder / name for name in glob.glob(pattern, root_dir=folder, recursive=True)]  # noqa: PTH207
        found = (file for match in matches for file in chain([match], match.rglob("*")) if file.is_file())
        named = {
            str(file) if Path(pattern).is_absolute() else os.path.relpath(file, folder): file
            for file in islice(found, _MAX_FILES + 1)
        }
        if not named:
            raise ValueError(f"no file matches {pattern!r}, relative to {path}")
        files |= named
    if len(files) > _MAX_FILES:
        raise ValueError(
            f"lists more than the limit of {_MAX_FILES} files. Only a cluster without a shared disk needs them listed. "
            "For one, put them into an archive"
        )
    return files


def _files_named(strings: set[str], base: Path) -> dict[str, Path]:
    """Return the files under `base` that one string names, or that two name together as a folder and a file."""
    # The strings are arbitrary. Path's methods raise for one that is too long for a path, and os.path's do not.
    folders = [text for text in strings if text and os.path.isdir(base / text)]  # noqa: PTH112
    files = {}
    for folder in ["", *folders]:
        for text in strings:
            name = os.path.normpath(Path(folder, text))
            if Path(name).suffix and not Path(name).is_absolute() and os.path.isfile(base / name):  # noqa: PTH113
                files[name] = base / name
    return files


def _embed(needed: dict[str, Path], main_file: Path) -> dict[str, str | FileRef]:
    """Return modules as text for as long as they fit into a recipe, and all other files as references."""
    bytes_left = _MAX_SOURCE_BYTES - main_file.stat().st_size
    files: dict[str, str | FileRef] = {}
    for name, file in sorted(needed.items()):
        if name == main_file.name or Path(name).parts.count("..") > MAX_LEVELS_UP:
            continue
        is_module = file.suffix == ".py" and not Path(name).is_absolute()
        if is_module:
            bytes_left -= file.stat().st_size
        files[name] = read_source(file) if is_module and bytes_left >= 0 else file_refs.make_ref(file)
    return files


# Reading code for the modules and files that it uses.


def _parse(path: Path) -> ast.Module:
    return parse_source(path.read_bytes())


@cache
def parse_source(source: bytes) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        # The user sees the error when the code is run.
        return ast.parse("")


def with_imports(start: list[Path], root: Path) -> list[Path]:
    """Return `start`, followed by the modules under `root` that those files import, directly or not."""
    modules = list(start)
    for module in modules:  # The list grows during the loop, so the imports of imports are followed too.
        for node in ast.walk(_parse(module)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for file in _import_candidates(node, module, root):
                    if file.is_file() and file not in modules:
                        modules.append(file)
    return modules


def _import_candidates(statement: ast.Import | ast.ImportFrom, importer: Path, root: Path) -> Iterator[Path]:
    """Yield every file that an import statement may load: for `a.b`, both `a` and `a.b`, as module or package."""
    base = root
    package = ""
    if isinstance(statement, ast.ImportFrom):
        package = statement.module or ""
        if statement.level:
            base = importer.joinpath(*[".."] * statement.level)

    for alias in statement.names:
        parts = f"{package}.{alias.name}".strip(".*").split(".")
        if parts[0] == "sortsweep":
            continue  # Every node has sortsweep installed.
        for depth in range(1, len(parts) + 1):
            stem = "/".join(parts[:depth])
            if stem:
                yield Path(os.path.normpath(base / f"{stem}.py"))
                yield Path(os.path.normpath(base / f"{stem}/__init__.py"))


def _strings_read(node: ast.AST) -> Iterator[str]:
    """Yield the string constants in some code, apart from those in calls that write a file.

    A file that the code writes is no input. If it counted, each run would change the window keys of the next.
    """
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    children = _parts_that_may_read(node) if isinstance(node, ast.Call) else list(ast.iter_child_nodes(node))
    for child in children:
        yield from _strings_read(child)


def _parts_that_may_read(call: ast.Call) -> list[ast.AST]:
    function = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    constants = [str(argument.value) for argument in arguments if isinstance(argument, ast.Constant)]
    opens_to_write = function == "open" and any(_WRITING_MODES.fullmatch(text) for text in constants)
    if opens_to_write or function.startswith("write_"):
        # The written file may be named before the call, as in `Path("log.txt").open("a")`.
        return []
    if _WRITING_FUNCTIONS.match(function):
        # What precedes the call may still read a file, as in `read("a.csv").to_numpy()`.
        return [call.func]
    return list(ast.iter_child_nodes(call))


# Installed code, which is only hashed.


def module_files(module: str) -> list[Path]:
    """Return the Python files of the whole package that holds `module`. Raise ValueError if it is not installed.

    For a package that is not in site-packages, the modules beside it that it imports are included.
    """
    package = module.partition(".")[0]
    spec = importlib.util.find_spec(package)  # For a top-level name, this imports nothing.
    if spec is None:
        raise ValueError(f"no module `{package}` is installed. Install it, or put its folder on PYTHONPATH")

    if spec.submodule_search_locations:
        locations = [Path(location) for location in spec.submodule_search_locations]
    elif spec.has_location:
        locations = [Path(spec.origin or "")]
    else:
        return []  # The module is built into Python.

    files: list[Path] = []
    for location in locations:
        files += location.rglob("*.py") if location.is_dir() else [location]
    files.sort()

    root = locations[0].parent
    if root.name.endswith("-packages"):
        return files
    return with_imports(files, root)


def installed_code_hash(recipe: Recipe) -> str | None:
    """Return a hash of the installed code that a recipe names, so that an edit to it changes every window key."""
    modules = []
    for key in marked_keys(NamesCode, recipe):
        code = user_code_at(getattr(recipe, key.partition(".")[0]), key)
        is_installed = ":" in code.name and code.source is None and not code.is_pickled
        # torch needs no hash, because its version is part of the runtime.
        if is_installed and not code.name.startswith("torch."):
            modules.append(split_name(code.name)[0])
    if not modules:
        return None
    hashes = [file_refs.sha256(path) for module in modules for path in module_files(module)]
    return digest(hashes)[:12]
