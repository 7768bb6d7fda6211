"""Finding out from where another process can import a live object."""

import ast
import site
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from sortsweep.config.live_code import sources
from sortsweep.config.live_code.sources import CannotCarry, Namespace

_ABSENT = object()
_UNPACKED_PREFIX = "sortsweep-code-"
"""The prefix of the folders in which `tasks.code_loader` unpacks a recipe's copies of the user's modules."""


def module_name(module: ModuleType) -> str:
    """Return the name under which a module is imported."""
    name = module.__name__
    if name == "__main__" or name not in sys.modules:
        raise CannotCarry(f"is the module `{name}`, which a worker cannot import. Use the names in it directly")
    return name


def import_path(value: Any) -> tuple[str, str] | None:
    """Return the module and the name by which a class or a function is imported, or None if there are none.

    The outermost package that offers the object is preferred, as `torch.nn` is to `torch.nn.modules.linear`.
    """
    module = _attribute(value, "__module__")
    name = _attribute(value, "__name__")
    if not isinstance(module, str) or not isinstance(name, str) or module == "__main__":
        return None
    parts = module.split(".")
    for depth in range(1, len(parts) + 1):
        package = ".".join(parts[:depth])
        if _attribute(sys.modules.get(package), name) is value:
            return package, name
    return None


def written_import(name: str, value: Any, namespace: Namespace) -> tuple[str, str] | None:
    """Return the module and the name from which the user's own `from ... import` took a global, if one did.

    An instance does not know the module that holds it.
    """
    paths = set()
    for tree in sources.main_trees(namespace, containing="import"):
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module not in (None, "__main__"):
                aliases = [alias for alias in node.names if (alias.asname or alias.name) in (name, "*")]
                paths |= {(str(node.module), alias.name.replace("*", name)) for alias in aliases}
    matches = [path for path in paths if _attribute(sys.modules.get(path[0]), path[1]) is value]
    return min(matches, default=None)


def submodules_used(tree: ast.AST, name: str, module: ModuleType) -> set[str]:
    """Return the submodules that code reaches through the global `name`, as `scipy.special.erf` reaches one.

    Importing a package need not import them, and the user's `import scipy.special` has left no other trace.
    """
    submodules = set()
    for node in ast.walk(tree):
        if not isinstance(node, ast.Attribute):
            continue
        first, *attributes = ast.unparse(node).split(".")
        if first == name:
            value: Any = module
            for attribute in attributes:
                value = _attribute(value, attribute) if isinstance(value, ModuleType) else _ABSENT
            dotted = ".".join([module.__name__, *attributes])
            if sys.modules.get(dotted) is value:
                submodules.add(dotted)
    return submodules


def local_folders(home: Path) -> list[Path]:
    """Return `home`, and the other folders on `sys.path` that hold the user's own modules and no installed ones."""
    prefixes = [Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)]
    editable = _editable_folders()
    folders = [home]
    for entry in sys.path:
        folder = Path(entry).resolve()
        is_installed = folder.name.endswith("-packages") or any(
            folder.is_relative_to(prefix / "lib") or folder.is_relative_to(prefix / "lib64") for prefix in prefixes
        )
        is_old_copy = any(part.startswith(_UNPACKED_PREFIX) for part in folder.parts)
        if folder.is_dir() and not is_installed and not is_old_copy and folder not in editable:
            folders.append(folder)
    return list(dict.fromkeys(folders))


def _editable_folders() -> set[Path]:
    """Return the folders that `pip install -e` has put on `sys.path`."""
    folders = set()
    for packages in [*site.getsitepackages(), site.getusersitepackages()]:
        for file in Path(packages).glob("*.pth"):
            with suppress(OSError, ValueError):
                folders |= {Path(line).resolve() for line in file.read_text().splitlines() if line.startswith("/")}
    return folders


def _attribute(owner: Any, name: str) -> Any:
    # A lazy module or an arbitrary object may warn, or raise anything.
    with warnings.catch_warnings(action="ignore"), suppress(Exception):
        return getattr(owner, name)
    return _ABSENT
