"""Pickling a notebook's classes and functions with cloudpickle, as Ray does, and hashing them across restarts."""

import hashlib
import importlib.metadata
import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle

_TRACKED_CLASS_MAKERS = ("_make_skeleton_class", "_make_skeleton_enum")
"""cloudpickle passes these functions a random id as their last argument but one. The names are private."""
_PLACES = {
    "__file__",
    "__cached__",
    "__spec__",
    "__loader__",
    "__firstlineno__",
    "__slotnames__",
    "__warningregistry__",
}
"""Entries of a namespace that say where code was written, or that Python adds while it runs."""


class _Pickler(cloudpickle.Pickler):
    """Pickles classes without their ids.

    With its id, a class that is loaded in the notebook would replace the methods of the user's own class. Those would
    then no longer see the notebook's globals.
    """

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if isinstance(reduced, tuple) and getattr(reduced[0], "__name__", "") in _TRACKED_CLASS_MAKERS:
            make, (*arguments, _, extra), *state = reduced
            return make, (*arguments, None, extra), *state
        return reduced


class _Hasher(_Pickler):
    """Pickles what a value computes, and leaves out what differs between two runs of the same notebook."""

    def persistent_id(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if type(value) is str:
            # A new object, since pickle writes equal strings differently if they are the same object.
            return bytearray(value, errors="surrogatepass", encoding="utf-8")
        if type(value) in (set, frozenset):
            return sorted(map(stable_hash, value))
        if type(value) is dict and _PLACES & value.keys():
            return [(name, item) for name, item in value.items() if name not in _PLACES]
        if isinstance(value, CodeType):
            arguments = (value.co_argcount, value.co_kwonlyargcount, value.co_varnames, value.co_freevars)
            return value.co_code, value.co_consts, value.co_names, arguments
        if torch and isinstance(value, torch.storage.TypedStorage | torch.UntypedStorage):
            storage = value.untyped().cpu()
            return torch.empty(0, dtype=torch.uint8).set_(storage).numpy().tobytes()
        return None


def dumps(value: Any) -> bytes:
    """Return a pickle of `value` that holds all the user's code that it needs."""
    return _dumps(_Pickler, value)


def stable_hash(value: Any) -> str:
    """Return a hash that survives a restart and an edit of comments, and changes with any code or value in use."""
    return hashlib.sha256(_dumps(_Hasher, value)).hexdigest()[:16]


def _dumps(pickler: type[_Pickler], value: Any) -> bytes:
    content = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        pickler(content).dump(value)
    return content.getvalue()


def is_installed(module_name: str) -> bool:
    """Return whether any process of this Python can import a module, wherever it was started."""
    package = module_name.partition(".")[0]
    module = sys.modules.get(package)
    file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", [])), None)
    if package == "__main__" or module is None:
        return False
    if file is None or package == "sortsweep" or package in sys.stdlib_module_names:
        return True
    return any(folder.name.endswith("-packages") for folder in Path(file).parents) or package in _editable_packages()


@cache
def _editable_packages() -> set[str]:
    """Return the names of the distributions that `pip install -e` has installed."""
    distributions = importlib.metadata.distributions()
    editable = [each for each in distributions if '"editable": true' in (each.read_text("direct_url.json") or "")]
    return {each.name.replace("-", "_") for each in editable}


@contextmanager
def own_modules_by_value() -> Iterator[None]:
    """Have the modules that are not installed pickled with their content, since a worker may not find them."""
    registered = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            is_own_package = "." not in name and name != "__main__" and not is_installed(name)
            if is_own_package and name not in registered and getattr(module, "__name__", None) == name:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
