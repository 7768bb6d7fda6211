"""Running the code that a recipe names, from the text that the recipe holds."""

import importlib
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from sortsweep.config import file_refs
from sortsweep.config.user_code import KEYS, MAX_LEVELS_UP, UserCode, module_files, split_name
from sortsweep.errors import BadInput, describe
from sortsweep.utils.files import digest

PREFIX = "sortsweep-code-"


class FactoryError(BadInput):
    """The user's code does not do what it must."""


class _Unpacked:
    """A program's files in a folder of their own, so that an edit to the originals changes nothing."""

    def __init__(self, program: UserCode, name: str) -> None:
        self.scratch = tempfile.TemporaryDirectory(prefix=PREFIX)
        self.folder = Path(self.scratch.name, *["in"] * MAX_LEVELS_UP).resolve()
        self.folder.mkdir(parents=True)
        self.main = self.folder / Path(split_name(program.name)[0]).name
        for file, content in (program.files | {self.main.name: program.source or ""}).items():
            if not (path := (self.folder / file).resolve()).is_relative_to(Path(self.scratch.name).resolve()):
                raise ValueError(f"{file} lies outside the code's folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                path.write_bytes(content.encode())
            else:
                path.symlink_to(file_refs.locate(content, file))
        self.name, self.modules = name, dict[str, ModuleType]()
        self.packages = {Path(file).parts[0].removesuffix(".py") for file in program.files if file.endswith(".py")}

    @contextmanager
    def importable(self) -> Iterator[None]:
        """Modules of the same names, the caller's or another version's, make way meanwhile."""

        def loaded() -> dict[str, ModuleType]:
            return {name: m for name, m in list(sys.modules.items()) if name.partition(".")[0] in self.packages}

        before = {name: sys.modules.pop(name) for name in loaded()}
        sys.modules.update(self.modules)
        # It stays on the path, for imports within a `forward`.
        sys.path[:] = [str(self.folder), *(entry for entry in sys.path if entry != str(self.folder))]
        try:
            yield
        finally:
            self.modules = loaded()
            sys.modules.update({name: module for name, module in before.items() if PREFIX not in repr(module)})

    def module(self, source: str) -> ModuleType:
        if self.name not in sys.modules:
            module = sys.modules[self.name] = ModuleType(self.name)  # dataclasses look their module up while it runs
            module.__file__ = str(self.main)
            try:
                exec(compile(source, self.main, "exec"), module.__dict__)
            except BaseException:
                del sys.modules[self.name]
                raise
        return sys.modules[self.name]


_unpacked: dict[str, _Unpacked] = {}
_imported: dict[str, dict[Path, str]] = {}


@contextmanager
def load_function(program: UserCode) -> Iterator[Any]:
    """Yields the function or class, to be called within. Whatever that raises becomes a FactoryError."""
    place, function = split_name(program.name)
    try:
        with ExitStack() as stack:
            with torch.random.fork_rng(devices=[]):  # the first build must draw what later ones draw
                torch.default_generator.manual_seed(0)  # and a table made on import be the same in every worker
                module = _import(place) if program.source is None else _enter(program, stack)
            yield getattr(module, function)
    except Exception as error:
        hint = ""
        if isinstance(error, FileNotFoundError | ModuleNotFoundError) and program.source is not None:
            hint = f". If it lies beside {place}, list it under {program.key.partition('.')[0]}.{KEYS[program.key][1]}"
        raise FactoryError(f"{program.key}: {program.name} raised {describe(error)}{hint}") from error


def _import(place: str) -> ModuleType:
    """Anew if it has been edited, as in a notebook: the window's key follows the files."""
    if not place.startswith("torch."):
        hashes = {path: file_refs.sha256(path) for path in module_files(place)}
        if _imported.setdefault(place, hashes) != hashes:
            for name, module in list(sys.modules.items()):
                if isinstance(module, ModuleType) and Path(vars(module).get("__file__") or "") in hashes:
                    del sys.modules[name]
            _imported[place] = hashes
    return importlib.import_module(place)


def _enter(program: UserCode, stack: ExitStack) -> ModuleType:
    name = f"sortsweep_factory_{digest([program.source, repr(program.files)])}"
    unpacked = _unpacked[name] = _unpacked.get(name) or _Unpacked(program, name)
    stack.enter_context(unpacked.importable())
    data = {Path(file): content for file, content in program.files.items() if not isinstance(content, str)}
    if not all(path.is_file() and file_refs.sha256(path.resolve()) == file.sha256 for path, file in data.items()):
        stack.enter_context(chdir(unpacked.folder))  # so that it finds them by their relative names
    return unpacked.module(program.source or "")
