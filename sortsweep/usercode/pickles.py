"""Pickling a notebook's classes and functions with cloudpickle, as Ray does, and hashing them across restarts."""

import hashlib
import importlib.metadata
import io
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import is_dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle

_TRACKED_CLASS_MAKERS = ("_make_skeleton_class", "_make_skeleton_enum")
"""cloudpickle passes these functions a random id as their last argument but one. The names are private."""
_PLACES = {"__file__", "__path__", "__cached__", "__spec__", "__loader__", "__firstlineno__"}
"""Entries of a namespace that say where code was written."""
_NOT_HASHED = _PLACES | {"__slotnames__", "__warningregistry__"}
"""Those, and the entries that Python adds while code runs."""
_CACHED_FUNCTION = type(cache(len))


class _Pickler(cloudpickle.Pickler):
    """Pickles classes without their ids, and cached functions without their caches.

    With its id, a class that is loaded in the notebook would replace the methods of the user's own class. Those would
    then no longer see the notebook's globals.
    """

    def reducer_override(self, value: Any) -> Any:
        if type(value) is _CACHED_FUNCTION and not is_installed(value.__module__):
            # cloudpickle would store only its name, which a worker cannot look up.
            return _cached, (value.__wrapped__, value.cache_parameters())
        if type(value) is cached_property:
            # In Python 3.11 it holds a lock, which cannot be pickled.
            return cached_property, (value.func,), {"attrname": value.attrname}
        reduced = super().reducer_override(value)
        if isinstance(reduced, tuple) and getattr(reduced[0], "__name__", "") in _TRACKED_CLASS_MAKERS:
            make, (*arguments, _, extra), (attributes, slots), *rest = reduced
            return make, (*arguments, None, extra), (self._class_attributes(value, attributes), slots), *rest
        return reduced

    def _class_attributes(self, kind: type, attributes: dict[str, Any]) -> dict[str, Any]:
        return attributes


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Callable[..., Any]:
    """Stored pickles call this function by its name."""
    return lru_cache(**parameters)(function)


class _Hasher(_Pickler):
    """Pickles what a value computes, and leaves out what differs between two runs of the same notebook."""

    open_sets: tuple[int, ...] = ()
    """The ids of the sets whose members are being hashed. A member may lead back to its set."""

    @classmethod
    def hash_of(cls, value: Any, open_sets: tuple[int, ...] = ()) -> str:
        content = io.BytesIO()
        hasher = cls(content)
        hasher.open_sets = open_sets
        hasher.dump(value)
        return hashlib.sha256(content.getvalue()).hexdigest()[:16]

    def persistent_id(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if type(value) is str:
            # A new object, since pickle writes equal strings differently if they are the same object.
            return bytearray(value, errors="surrogatepass", encoding="utf-8")
        if type(value) in (set, frozenset):
            if id(value) in self.open_sets:
                return self.open_sets.index(id(value))
            return sorted(self.hash_of(member, (*self.open_sets, id(value))) for member in value)
        if type(value) is dict and _PLACES & value.keys():
            return [(name, item) for name, item in value.items() if name not in _NOT_HASHED]
        if isinstance(value, CodeType):
            arguments = (value.co_argcount, value.co_kwonlyargcount, value.co_flags, value.co_varnames)
            return value.co_code, value.co_exceptiontable, value.co_consts, value.co_names, value.co_freevars, arguments
        if torch and isinstance(value, torch.storage.TypedStorage | torch.UntypedStorage):
            content = torch.empty(0, dtype=torch.uint8).set_(value.untyped().cpu())
            return str(getattr(value, "dtype", None)), content.numpy().tobytes()
        return None

    def _class_attributes(self, kind: type, attributes: dict[str, Any]) -> dict[str, Any]:
        left_out = set(_NOT_HASHED)
        if not attributes.get("__annotations__"):
            left_out.add("__annotations__")  # Reading a class's annotations creates them.
        if is_dataclass(kind) and str(kind.__doc__).startswith(f"{kind.__name__}("):
            left_out.add("__doc__")  # The generated docstring shows the defaults, some with their memory addresses.
        return {name: item for name, item in attributes.items() if name not in left_out}


def dumps(value: Any) -> bytes:
    """Return a pickle of `value` that holds all the user's code that it needs."""
    content = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        _Pickler(content).dump(value)
    return content.getvalue()


def stable_hash(value: Any) -> str:
    """Return a hash that survives a restart and an edit of comments, and changes with any code or value in use."""
    with warnings.catch_warnings(action="ignore"):
        return _Hasher.hash_of(value)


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
        for name, module in sys.modules.copy().items():
            is_own_package = "." not in name and name != "__main__" and not is_installed(name)
            if is_own_package and name not in registered and getattr(module, "__name__", None) == name:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield
