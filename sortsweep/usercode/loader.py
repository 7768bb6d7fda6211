"""Loading the function or class that a recipe names for its task, its model or its optimiser.

A name such as `package.module:build` is imported by `installed.py`. For a name such as `my_code.py:build`, the recipe
holds the text of that file and of the modules that it imports. That text is what runs, so a worker on another machine
needs no copy of the files, and editing them does not affect a sweep that is running. A notebook's code comes as a
pickle, which `objects.py` makes.
"""

import pickle
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from sortsweep.config import file_refs
from sortsweep.config.key_rules import marked_keys
from sortsweep.config.markers import NamesCode
from sortsweep.config.user_code import MAX_LEVELS_UP, UserCode, split_name
from sortsweep.errors import BadInput, describe
from sortsweep.usercode import installed
from sortsweep.utils.files import digest
from sortsweep.utils.precision import restore_precision

_FOLDER_PREFIX = "sortsweep-code-"


class FactoryError(BadInput):
    """A user's code raised an error, or returned something that sortsweep cannot use."""


class _UnpackedCode:
    """The files that a recipe holds for one function, written to a temporary folder from which they can be imported."""

    def __init__(self, code: UserCode, module_name: str) -> None:
        self.module_name = module_name
        # The directory is deleted when this reference goes away.
        self.temporary_directory = tempfile.TemporaryDirectory(prefix=_FOLDER_PREFIX, dir=file_refs.worker_folder)
        # The main file lies a few levels deep, so that a file such as `../data.npy` is still inside the directory.
        nesting = ["in"] * MAX_LEVELS_UP
        self.folder = Path(self.temporary_directory.name, *nesting).resolve()
        original_path, _ = split_name(code.name)
        self.main_file = self.folder / Path(original_path).name
        self.top_level_names = {Path(name).parts[0].removesuffix(".py") for name in code.files if name.endswith(".py")}
        # The modules that were imported from this folder. They are put back into `sys.modules` on each use.
        self.imported_modules: dict[str, ModuleType] = {}
        self.objects: SimpleNamespace | None = None
        """The objects of a pickle, once it is loaded."""
        self.edit_count = installed.edit_count()
        self._write_files(code)

    def forget_imports(self) -> None:
        """Have the code run again on its next use, since it may read data when it is imported."""
        sys.modules.pop(self.module_name, None)
        self.imported_modules = {}
        self.objects = None
        self.edit_count = installed.edit_count()

    def _write_files(self, code: UserCode) -> None:
        """Write out each file that the recipe holds as text, and link to each one that it only refers to."""
        root = Path(self.temporary_directory.name).resolve()
        self.folder.mkdir(parents=True)
        contents = code.files if code.is_pickled else code.files | {self.main_file.name: code.source or ""}
        for name, content in contents.items():
            if Path(name).is_absolute():
                continue  # The code opens such a file where it lies.
            path = (self.folder / name).resolve()
            if not path.is_relative_to(root):
                raise ValueError(f"{name} lies outside the code's folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                path.write_bytes(content.encode())
            else:
                place = file_refs.locate(content, name)
                if file_refs.is_pickled_code(name):
                    shutil.copyfile(place, path)  # The pickle may lie in a temporary folder.
                else:
                    path.symlink_to(place)

    @contextmanager
    def importable(self) -> Iterator[None]:
        """Make imports find this folder's modules during the block.

        Modules with the same names may already be loaded, by the caller or from another version of the user's code.
        They are taken out of `sys.modules` for the block, and the caller's are put back afterwards.
        """
        displaced = {name: sys.modules.pop(name) for name in self._loaded_modules_with_same_names()}
        sys.modules.update(self.imported_modules)
        # The folder stays on the path after the block, because a model may import a module within its `forward`.
        other_entries = [entry for entry in sys.path if entry != str(self.folder)]
        sys.path[:] = [str(self.folder), *other_entries]
        try:
            yield
        finally:
            self.imported_modules = self._loaded_modules_with_same_names()
            for name, module in displaced.items():
                # A module's repr shows its file, and so tells whether it came from another unpacked folder.
                if _FOLDER_PREFIX not in repr(module):
                    sys.modules[name] = module

    def _loaded_modules_with_same_names(self) -> dict[str, ModuleType]:
        """Return the entries of `sys.modules` that have the name of a module or package in this folder."""
        loaded = sys.modules.copy().items()  # Another thread may be importing, and only `copy` is atomic.
        return {name: module for name, module in loaded if name.partition(".")[0] in self.top_level_names}

    def main_module(self, source: str) -> ModuleType:
        """Return the module of the main file. Its source runs only on the first call."""
        if self.module_name not in sys.modules:
            module = ModuleType(self.module_name)
            module.__file__ = str(self.main_file)
            # The module is registered before it runs, because `dataclass` looks a class's module up in `sys.modules`.
            sys.modules[self.module_name] = module
            try:
                exec(compile(source, self.main_file, "exec"), module.__dict__)
            except BaseException:
                del sys.modules[self.module_name]
                raise
        return sys.modules[self.module_name]


_unpacked_code: dict[str, _UnpackedCode] = {}
"""The code that this process has unpacked, by a module name that contains the hash of its content."""


@contextmanager
def load_function(program: UserCode) -> Iterator[Any]:
    """Yield the user's function or class.

    Call it inside the block, where its imports and its data files can be found. Any exception from loading the code or
    from the block becomes a FactoryError.
    """
    location, function_name = split_name(program.name)
    try:
        with ExitStack() as stack:
            # Many scripts turn TF32 on when they are imported. Only `training.precision` may do that.
            stack.enter_context(restore_precision())
            # A module runs only once, so its random draws must not use the caller's stream: the first model would get
            # other weights than later ones. The fixed seed gives every worker the same tensors drawn on import.
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                if program.is_pickled:
                    module = _unpickle(program, stack)
                elif program.source is None:
                    module = installed.import_module(location)
                else:
                    module = _import_embedded(program, stack)
            yield getattr(module, function_name)
    except Exception as error:
        message = f"{program.key}: {program.name} raised {describe(error)}"
        if isinstance(error, FileNotFoundError | ModuleNotFoundError) and program.source is not None:
            section = program.key.partition(".")[0]
            files_key = marked_keys(NamesCode)[program.key].files
            message += f". If it lies beside {location}, list it under {section}.{files_key}"
        raise FactoryError(message) from error


def _unpickle(code: UserCode, stack: ExitStack) -> Any:
    """Load a notebook's objects. Its data files stay reachable until `stack` closes."""
    unpacked = _unpack(code, stack)
    if unpacked.objects is None:
        content = (unpacked.folder / split_name(code.name)[0]).read_bytes()
        unpacked.objects = SimpleNamespace(**pickle.loads(content))
    return unpacked.objects


def _import_embedded(code: UserCode, stack: ExitStack) -> ModuleType:
    """Import code from the text in a recipe. Its modules and data files stay reachable until `stack` closes."""
    return _unpack(code, stack).main_module(code.source or "")


def _unpack(code: UserCode, stack: ExitStack) -> _UnpackedCode:
    module_name = f"sortsweep_factory_{digest([code.source, repr(code.files)])}"
    if module_name not in _unpacked_code:
        _unpacked_code[module_name] = _UnpackedCode(code, module_name)
    unpacked = _unpacked_code[module_name]
    if unpacked.edit_count != installed.edit_count():
        unpacked.forget_imports()
    stack.enter_context(unpacked.importable())
    if not _working_directory_has_data_files(code):
        # The code opens its data files by relative paths, which the links in the unpacked folder provide.
        stack.enter_context(chdir(unpacked.folder))
    return unpacked


def _working_directory_has_data_files(code: UserCode) -> bool:
    """Return whether every file that the recipe refers to is at its relative path, with the recorded content."""
    for name, content in code.files.items():
        if isinstance(content, str) or file_refs.is_pickled_code(name) or Path(name).is_absolute():
            continue
        path = Path(name)
        if not path.is_file() or file_refs.sha256(path.resolve()) != content.sha256:
            return False
    return True
