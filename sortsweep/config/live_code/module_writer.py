"""Writing live objects, and all the globals that they use, as the text of one module.

The text depends only on what those globals are now. It holds nothing of the cells' order, their numbers, their
comments, or any global that the objects do not use.
"""

import ast
import dis
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from sortsweep.config.live_code import definitions, imports, sources
from sortsweep.config.live_code.definitions import Definition
from sortsweep.config.live_code.sources import CannotCarry, Namespace
from sortsweep.config.live_code.values import ValueWriter
from sortsweep.config.yaml_io import MAX_BYTES
from sortsweep.errors import BadInput

_MAX_TEXT_BYTES = MAX_BYTES // 4
"""A stored space may hold the text twice, indented, and must still be small enough to load."""
_GLOBAL_READS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_SET_BY_LOADER = ("__name__", "__file__", "__doc__", "__builtins__", "__annotations__")


@dataclass(frozen=True)
class _Global:
    """A name that the module must bind."""

    value: Any
    namespace: Namespace
    """The globals in which the name was found."""
    subject: str
    """What messages call it, such as "`VOCAB`, which `Addition` uses,"."""


@dataclass
class _Statement:
    """The text that binds one global."""

    text: str
    needs_now: list[str] = field(default_factory=list)
    """The globals that are read when the statement runs, such as a base class or a decorator."""
    needs_later: list[str] = field(default_factory=list)
    """The globals that its functions read when they are called."""

    @property
    def is_import(self) -> bool:
        return self.text.startswith(("import ", "from "))


class ModuleWriter:
    """Writes one module. Call `add` for each object, and then `text`.

    Args:
        data_folder: Returns the folder in which to store large values.
    """

    def __init__(self, data_folder: Callable[[], Path]) -> None:
        self._values = ValueWriter(self._refer_to_code, data_folder)
        self._globals: dict[str, _Global] = {}
        self._statements: dict[str, _Statement] = {}
        self._submodules: set[str] = set()
        self._has_lazy_annotations = False
        self._ordered: list[str] = []
        self._placed: set[str] = set()
        # These describe the statement that is being written.
        self._key = ""
        self._user = ""
        self._namespaces = [sources.main_namespace()]

    def add(self, key: str, value: Any) -> str:
        """Add the object of the argument `key`, and return its name in the module. Raise BadInput if that fails."""
        self._key = key
        self._user = ""
        subject = f"`{getattr(value, '__name__', key)}`"
        self._namespaces = [sources.main_namespace()]
        try:
            name = self._refer_to_definition(value)
            if name is None or not name.isidentifier():
                name = f"_{key}_factory"
                self._globals[name] = _Global(value, self._namespaces[0], subject)
        except CannotCarry as error:
            raise BadInput(f"{key}: {subject} {error}") from None

        self._place(name, waiting=[])
        while self._unplaced():
            self._place(self._unplaced()[0], waiting=[])
        return name

    def text(self) -> str:
        """Return the module's source."""
        import_lines = {f"import {name}" for name in self._submodules}
        import_lines |= {statement.text for statement in self._statements.values() if statement.is_import}
        # `import a.b` also binds `a`, so it goes before the lines that may give that name another meaning.
        header = sorted(import_lines, key=lambda line: (line.startswith("from "), " as " in line, line))
        if self._has_lazy_annotations:
            header.insert(0, "from __future__ import annotations")
        blocks = ["\n".join(header), *self._ordered]
        text = "\n\n".join(block for block in blocks if block) + "\n"
        if len(text.encode()) > _MAX_TEXT_BYTES:
            largest = max(self._statements, key=lambda name: len(self._statements[name].text))
            raise BadInput(
                f"{self._key}: {self._globals[largest].subject} is too large to be written as text. "
                "Keep its numbers in one array or tensor, or build it inside the task's `__init__`"
            )
        return text

    def data_files(self) -> dict[str, Path]:
        """Return the files of the large values, by the names under which the module reads them."""
        text = self.text()
        return {name: path for name, path in self._values.files.items() if name in text}

    # The order of the statements.

    def _place(self, name: str, waiting: list[str]) -> None:
        """Append a global's statement, after those that it needs. `waiting` has the globals that wait for this one."""
        if name in self._placed:
            return
        if name in waiting:
            subject = self._globals[name].subject
            raise BadInput(f"{self._key}: {subject} and `{waiting[-1]}` each need the other to be defined first")
        statement = self._statement(name)
        waiting = [*waiting, name]
        for needed in statement.needs_now:
            self._place(needed, waiting)
        # A decorator is called while the module runs, so even what a function reads goes first wherever it can.
        for needed in statement.needs_later:
            if not self._must_follow(needed, waiting):
                self._place(needed, waiting)
            elif needed not in waiting and type(self._globals[needed].value) in (dict, list):
                # This may be a registry, to which a decorator adds the class that is waiting.
                self._ordered.append(f"{needed} = {type(self._globals[needed].value)()}")
        self._placed.add(name)
        if not statement.is_import:
            self._ordered.append(statement.text)

    def _must_follow(self, name: str, waiting: list[str]) -> bool:
        """Return whether a global is one of `waiting`, or cannot be bound before one of them is."""
        needed = [name]
        for other in needed:  # The list grows during the loop.
            if other in waiting:
                return True
            needed += [more for more in self._statement(other).needs_now if more not in needed]
        return False

    def _unplaced(self) -> list[str]:
        return [name for name in self._statements if name not in self._placed]

    # One statement.

    def _statement(self, name: str) -> _Statement:
        if name not in self._globals:
            self._statements[name] = _Statement(self._values.helpers[name])
        if name not in self._statements:
            entry = self._globals[name]
            self._user = self._key if name == f"_{self._key}_factory" else name
            self._namespaces = [entry.namespace]
            try:
                self._statements[name] = self._with_needs(name, self._write(name, entry))
            except CannotCarry as error:
                raise BadInput(f"{self._key}: {entry.subject} {error}") from None
        return self._statements[name]

    def _write(self, name: str, entry: _Global) -> str:
        value = entry.value
        if isinstance(value, ModuleType):
            return _with_alias("import", imports.module_name(value), name)
        path = imports.import_path(value)
        if path is not None:
            return _with_alias(f"from {path[0]} import", path[1], name)

        definition = definitions.definition_of(value, entry.namespace)
        if definition is not None and definition.name == name:
            return self._write_definition(definition)

        if type(value) in (list, dict, set):
            # Two names for one container must see each other's changes.
            for other in self._statements:
                if other in self._globals and self._globals[other].value is value:
                    return f"{name} = {other}"
        try:
            return f"{name} = {self._values.express(value)}"
        except CannotCarry:
            path = imports.written_import(name, value, entry.namespace)
            if path is None:
                raise
            return _with_alias(f"from {path[0]} import", path[1], name)

    def _write_definition(self, definition: Definition) -> str:
        target = definition.target
        definitions.refuse_closure(target)
        self._namespaces = [definition.namespace]
        self._has_lazy_annotations |= definition.has_lazy_annotations
        if _is_made_by_namedtuple(target):
            fields = target._fields  # type: ignore[union-attr]
            defaults = self._values.express(list(target._field_defaults.values()))  # type: ignore[union-attr]
            arguments = f"{definition.name!r}, {fields!r}, defaults={defaults}"
            return f"{definition.name} = {self._values.module('collections')}.namedtuple({arguments})"
        return definitions.write_definition(definition, self._values.express)

    def _with_needs(self, name: str, text: str) -> _Statement:
        """Return a statement with the globals that its text reads, and note that the module must bind those."""
        statement = _Statement(text)
        for needed, is_read_now in _globals_read(sources.compile_quietly(text)).items():
            if needed == name or needed in _SET_BY_LOADER:
                continue
            holders = [namespace for namespace in self._namespaces if needed in namespace]
            if holders and needed not in self._values.helpers:
                value = holders[0][needed]
                self._claim(needed, value, holders[0])
                if isinstance(value, ModuleType):
                    self._submodules |= imports.submodules_used(ast.parse(text), needed, value)
            elif needed == "globals":
                raise CannotCarry("calls `globals()`, which hides the names that it uses. Look them up in a dict")
            elif needed not in self._globals and needed not in self._values.helpers:
                continue  # The name is built in, or is just as undefined where the object came from.
            needs = statement.needs_now if is_read_now else statement.needs_later
            needs.append(needed)
        return statement

    def _claim(self, name: str, value: Any, namespace: Namespace) -> None:
        subject = f"`{name}`, which `{self._user}` uses," if self._user else f"`{name}`"
        entry = self._globals.setdefault(name, _Global(value, namespace, subject))
        if entry.value is not value:
            raise CannotCarry(f"needs a `{name}` other than the one that is already in use. Rename one of them")

    # Classes and functions within a value.

    def _refer_to_code(self, value: Any) -> str | None:
        """Return the expression for a module, a class or a function, or None for any other value."""
        if isinstance(value, ModuleType):
            return self._values.module(imports.module_name(value))
        path = imports.import_path(value)
        if path is not None:
            return f"{self._values.module(path[0])}.{path[1]}"
        reference = self._refer_to_definition(value)
        if reference is None and sources.is_main_function(value):
            self._namespaces.append(value.__globals__)
            return f"({definitions.write_lambda(value, self._values.express)})"
        if reference is None and (inspect.isfunction(value) or inspect.isclass(value)):
            raise CannotCarry(
                f"refers to `{value.__qualname__}`, which cannot be imported from `{value.__module__}`. Define it at "
                "the top level of that module. If the module was reloaded, import the name again"
            )
        return reference

    def _refer_to_definition(self, value: Any) -> str | None:
        """Return the name of a class or a function of `__main__`, and note that the module must define it."""
        definition = definitions.definition_of(value, self._namespaces[0])
        if definition is None:
            return None
        target = definition.target
        qualified_name = target.__qualname__ if isinstance(target, type) else target.__code__.co_qualname
        outermost, *attributes = qualified_name.split(".")
        if "<locals>" not in attributes and outermost in definition.namespace:
            current = definition.namespace[outermost]
            for attribute in attributes:
                current = getattr(current, attribute, None)
            if current is not value:
                raise CannotCarry(
                    f"refers to an earlier definition of `{qualified_name}`. "
                    "Run its own cell again, so that it gets the current one"
                )
            self._claim(outermost, definition.namespace[outermost], definition.namespace)
            return qualified_name

        definitions.refuse_closure(target)
        self._claim(definition.name, value, definition.namespace)
        return definition.name


def _with_alias(start: str, imported: str, name: str) -> str:
    return f"{start} {imported}" if imported == name else f"{start} {imported} as {name}"


def _is_made_by_namedtuple(target: Any) -> bool:
    """Return whether a class comes from a call of `collections.namedtuple`, and so has no class statement."""
    is_named_tuple = isinstance(target, type) and target.__bases__ == (tuple,) and hasattr(target, "_fields")
    return is_named_tuple and not target.__annotations__


def _globals_read(module: CodeType) -> dict[str, bool]:
    """Return the global names that some code reads, sorted, and for each whether it is read outside any function."""
    names: dict[str, bool] = {}

    def scan(code: CodeType, runs_now: bool) -> None:
        assigned = set()  # A class's body reads its own attributes with the instruction that it reads globals with.
        for instruction in dis.get_instructions(code):
            argument = instruction.argval
            if instruction.opname == "STORE_NAME":
                assigned.add(argument)
            elif instruction.opname in _GLOBAL_READS and argument not in assigned:
                names[argument] = names.get(argument, False) or runs_now
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                is_function = bool(constant.co_flags & inspect.CO_OPTIMIZED)
                scan(constant, runs_now and not is_function)

    scan(module, runs_now=True)
    return dict(sorted(names.items()))
