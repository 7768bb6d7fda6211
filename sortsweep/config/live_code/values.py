"""Writing the current value of a global as an expression. Large values become files that the expression reads.

Types are compared exactly, because a subclass may hold more than its base's expression would restore. numpy and torch
are looked up in `sys.modules`: if one is not loaded, no value can be of its types.
"""

import argparse
import ast
import collections
import dataclasses
import enum
import functools
import hashlib
import math
import re
import sys
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

from sortsweep.config.live_code.sources import CannotCarry
from sortsweep.utils import files

MAX_INLINE_ITEMS = 256
"""An array or a tensor with more items is stored as a file."""
MAX_INLINE_CHARACTERS = 8192
"""A literal whose text is longer is stored as a file."""

BUILD_IT_INSIDE = "Build it inside the task's `__init__`, or inside the function that builds the model"

_LITERAL_TYPES = (type(None), bool, int, str, bytes, range)


_RESTORE_INSTANCE = """\
def _restore_instance(cls, state):
    instance = object.__new__(cls)
    for name, value in state.items():
        object.__setattr__(instance, name, value)
    return instance"""
"""The function that rebuilds a dataclass's instance without running its `__post_init__` a second time."""


class ValueWriter:
    """Writes values as expressions, the same in every process.

    Args:
        refer_to_code: Returns the expression for a module, a class or a function, and None for any other value.
        data_folder: Returns the folder for large values. It is called only if there is one.
    """

    def __init__(self, refer_to_code: Callable[[Any], str | None], data_folder: Callable[[], Path]) -> None:
        self.refer_to_code = refer_to_code
        self.data_folder = data_folder
        self.files: dict[str, Path] = {}
        """The files that the expressions read, by name."""
        self.helpers = {"_restore_instance": _RESTORE_INSTANCE}
        """The statements that bind the names which the expressions may use, by name."""
        self._open_containers: set[int] = set()

    def express(self, value: Any) -> str:
        """Return an expression for a value, or raise CannotCarry."""
        expression = self._express(value)
        if len(expression) <= MAX_INLINE_CHARACTERS or not _is_literal(expression):
            return expression
        content = expression.encode()
        path = self._store(f"{hashlib.sha256(content).hexdigest()[:32]}.txt", lambda file: file.write(content))
        return f"{self.module('ast')}.literal_eval({path}.read_text('utf-8'))"

    def module(self, name: str) -> str:
        """Return a private name for a module, since the user's globals may have taken the usual one."""
        alias = "_" + name.strip("_").replace(".", "_")
        self.helpers[alias] = f"import {name} as {alias}"
        return alias

    def _express(self, value: Any) -> str:
        if type(value) in _LITERAL_TYPES or value is Ellipsis:
            return repr(value)
        if type(value) is float:
            return repr(value) if math.isfinite(value) else f"float('{value}')"
        if id(value) in self._open_containers:
            raise CannotCarry(f"contains itself. {BUILD_IT_INSIDE}")

        self._open_containers.add(id(value))
        try:
            writers = (self._container, self._numpy, self._torch, self._type_hint, self.refer_to_code, self._record)
            for write in writers:
                expression = write(value)
                if expression is not None:
                    return expression
        finally:
            self._open_containers.remove(id(value))
        verb = "holds" if self._open_containers else "is"
        raise CannotCarry(
            f"{verb} an object of type {type(value).__name__}, and that cannot be written as text. {BUILD_IT_INSIDE}"
        )

    def _items(self, values: Iterable[Any]) -> str:
        return ", ".join(self._express(value) for value in values)

    def _dict(self, mapping: Mapping[Any, Any]) -> str:
        return "{" + ", ".join(f"{self._express(key)}: {self._express(item)}" for key, item in mapping.items()) + "}"

    def _container(self, value: Any) -> str | None:
        kind = type(value)
        if kind is list:
            return f"[{self._items(value)}]"
        if kind is tuple:
            return f"({self._items(value)},)" if len(value) == 1 else f"({self._items(value)})"
        if kind is dict:
            return self._dict(value)
        if kind in (set, frozenset):
            # The order of a set differs from one process to the next.
            items = ", ".join(sorted(self._express(item) for item in value))
            return f"{{{items}}}" if kind is set and items else f"{kind.__name__}([{items}])"
        if kind in (collections.OrderedDict, collections.Counter):
            return f"{self._express(kind)}({self.express(dict(value))})"
        if kind is collections.defaultdict:
            return f"{self._express(kind)}({self._express(value.default_factory)}, {self.express(dict(value))})"
        return None

    def _record(self, value: Any) -> str | None:
        """Write an object whose whole state is a few public parts."""
        kind = type(value)
        if kind is complex:
            return f"complex({self._items([value.real, value.imag])})"
        if kind is slice:
            return f"slice({self._items([value.start, value.stop, value.step])})"
        if isinstance(value, PurePath) and kind.__module__.startswith("pathlib"):
            name = "Path" if isinstance(value, Path) else kind.__name__
            return f"{self.module('pathlib')}.{name}({str(value)!r})"
        if kind is re.Pattern:
            return f"{self.module('re')}.compile({value.pattern!r}, {value.flags})"
        if kind is functools.partial:
            return f"{self._express(kind)}({self._items([value.func, *value.args])}, **{self._dict(value.keywords)})"
        if kind in (types.MethodType, types.BuiltinMethodType) and value.__self__ is not None:
            return f"({self._express(value.__self__)}).{value.__name__}"
        if kind in (types.SimpleNamespace, argparse.Namespace):
            return f"{self._express(kind)}(**{self._dict(vars(value))})"
        if isinstance(value, enum.Enum):
            return f"{self._express(kind)}({self._express(value.value)})"
        if isinstance(value, tuple) and hasattr(kind, "_make") and not getattr(value, "__dict__", None):
            return f"{self._express(kind)}._make([{self._items(value)}])"
        if dataclasses.is_dataclass(kind) and kind.__new__ is object.__new__:
            names = [field.name for field in dataclasses.fields(kind) if hasattr(value, field.name)]
            state = {name: getattr(value, name) for name in names} | getattr(value, "__dict__", {})
            return f"_restore_instance({self._express(kind)}, {self._dict(state)})"
        return None

    def _type_hint(self, value: Any) -> str | None:
        if isinstance(value, typing.TypeVar):
            return f"{self.module('typing')}.TypeVar({value.__name__!r})"
        origin = typing.get_origin(value)
        arguments = [None if argument is type(None) else argument for argument in typing.get_args(value)]
        if origin is None or not arguments:
            return None
        if origin in (types.UnionType, typing.Union):
            return f"{self.module('typing')}.Union[{self._items(arguments)}]"
        return f"{self._express(origin)}[{self._items(arguments)}]"

    def _numpy(self, value: Any) -> str | None:
        numpy = sys.modules.get("numpy")
        if numpy is None:
            return None
        if isinstance(value, numpy.dtype) and value.names is None:
            return f"{self.module('numpy')}.dtype({value.str!r})"
        if isinstance(value, numpy.generic):
            return f"{self._array(numpy.asarray(value))}[()]"
        if type(value) in (numpy.ndarray, numpy.memmap):
            return self._array(value)
        return None

    def _array(self, array: Any) -> str:
        import numpy

        if array.dtype.hasobject:
            raise CannotCarry(f"holds an array of Python objects, which only pickle could store. {BUILD_IT_INSIDE}")
        alias = self.module("numpy")
        # `tolist` is exact for these types only.
        has_plain_items = array.dtype.kind in "biuU" or array.dtype.char in "efdFD"
        if has_plain_items and 0 < array.size <= MAX_INLINE_ITEMS:
            return f"{alias}.array({self._express(array.tolist())}, dtype={array.dtype.str!r})"

        array = numpy.asarray(array, order="C")
        content_hash = hashlib.sha256(repr((array.dtype.descr, array.shape)).encode())
        content_hash.update(array.reshape(-1).view(numpy.uint8))
        path = self._store(f"{content_hash.hexdigest()[:32]}.npy", lambda file: numpy.save(file, array))
        # The workers of a node share a mapped file's memory. With `c`, a write changes only the writer's copy.
        return f"{alias}.asarray({alias}.load({path}, mmap_mode='c', allow_pickle=False))"

    def _torch(self, value: Any) -> str | None:
        torch = sys.modules.get("torch")
        if torch is None:
            return None
        if isinstance(value, torch.dtype):
            return f"{self.module('torch')}.{str(value).removeprefix('torch.')}"
        if isinstance(value, torch.device):
            return f"{self.module('torch')}.device({str(value)!r})"
        if type(value) is torch.Size:
            return f"{self.module('torch')}.Size([{self._items(value)}])"
        if type(value) is torch.Tensor:
            return self._tensor(value)
        return None

    def _tensor(self, tensor: Any) -> str:
        import torch

        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested or tensor.is_meta:
            raise CannotCarry(f"holds a tensor that is not a plain, dense one. {BUILD_IT_INSIDE}")
        alias = self.module("torch")
        dtype = self._express(tensor.dtype)
        if 0 < tensor.numel() <= MAX_INLINE_ITEMS:
            expression = f"{alias}.tensor({self._express(tensor.tolist())}, dtype={dtype})"
        else:
            try:
                expression = f"{alias}.from_numpy({self._array(tensor.numpy(force=True))})"
            except TypeError:  # numpy lacks the dtype, as it does bfloat16, so the bits are stored as integers.
                bits = tensor.detach().view(getattr(torch, f"int{8 * tensor.element_size()}"))
                expression = f"{alias}.from_numpy({self._array(bits.numpy(force=True))}).view({dtype})"
        if tensor.device.type != "cpu":
            # A worker sees only its own GPU, so the index does not carry over.
            expression += f".to({tensor.device.type!r})"
        if tensor.requires_grad:
            expression += ".requires_grad_()"
        return expression

    def _store(self, name: str, write: Callable[[typing.BinaryIO], object]) -> str:
        """Write a file that is named after its content, and return the expression for its path beside the module."""
        path = self.data_folder() / name
        if not path.exists():
            with files.atomic_path(path) as temporary, temporary.open("wb") as file:
                write(file)
        self.files[name] = path
        return f"{self.module('pathlib')}.Path(__file__).with_name({name!r})"


def _is_literal(expression: str) -> bool:
    try:
        ast.literal_eval(expression)
    except ValueError:
        return False
    return True
