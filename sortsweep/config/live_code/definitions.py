"""Writing a live class or function of `__main__` as the statements that would define it again.

The source alone is not enough. Default arguments and class attributes were evaluated when their cell ran, from globals
that may have changed since, and a later cell may have assigned to the class. So those parts get their live values.
"""

import ast
import dataclasses
import enum
import linecache
from collections.abc import Callable
from types import FunctionType
from typing import Any

from sortsweep.config.live_code import sources
from sortsweep.config.live_code.sources import CannotCarry, FunctionNode, Namespace

Express = Callable[[Any], str]
"""A function that returns the expression for a value, or raises CannotCarry."""

_NO_VALUE = object()


@dataclasses.dataclass(frozen=True)
class Definition:
    """The class or the function behind a live value."""

    name: str
    target: type | FunctionType
    namespace: Namespace
    """The globals that its code sees."""
    is_wrapped: bool = False
    """Whether the value is what the function's decorators made of it."""

    @property
    def has_lazy_annotations(self) -> bool:
        """Whether `from __future__ import annotations` applied, so that its annotations may be undefined."""
        if isinstance(self.target, FunctionType):
            return bool(self.target.__code__.co_flags & sources.LAZY_ANNOTATIONS)
        if any(method.__code__.co_flags & sources.LAZY_ANNOTATIONS for method in sources.methods_of(self.target)):
            return True
        annotations = self.target.__annotations__.values()
        return bool(annotations) and all(isinstance(annotation, str) for annotation in annotations)


def definition_of(value: Any, namespace: Namespace) -> Definition | None:
    """Return the definition that made a value, or None unless a `class` or `def` of `__main__` did.

    `namespace` stands in for the globals of a class without methods.
    """
    if sources.is_main_class(value):
        methods = sources.methods_of(value)
        return Definition(value.__name__, value, methods[0].__globals__ if methods else namespace)

    for function in sources.main_functions_in(value):
        name = function.__code__.co_name
        is_behind_value = function is not value and function.__globals__.get(name) is value
        if is_behind_value and getattr(sources.function_node(function), "decorator_list", []):
            return Definition(name, function, function.__globals__, is_wrapped=True)
    if sources.is_main_function(value) and value.__code__.co_name != "<lambda>":
        return Definition(value.__code__.co_name, value, value.__globals__)
    return None


def refuse_closure(target: type | FunctionType) -> None:
    """Raise CannotCarry if a function, or a method of a class, uses the variables of a function around it."""
    if isinstance(target, FunctionType):
        names = set(target.__code__.co_freevars)
    else:
        # `super()` makes a method a closure over its own class.
        names = {name for method in sources.methods_of(target) for name in method.__code__.co_freevars} - {"__class__"}
    if names:
        listed = ", ".join(f"`{name}`" for name in sorted(names))
        raise CannotCarry(
            f"is a closure over {listed}. Define it at the top level, and pass such values as arguments or as globals"
        )


def write_definition(definition: Definition, express: Express) -> str:
    """Return the statements that define a class or a function as it is now."""
    if isinstance(definition.target, type):
        return _write_class(definition.target, definition.namespace, express)

    function = definition.target
    node = sources.function_node(function)
    _use_live_defaults(node, function, express)
    assignments = []
    if not definition.is_wrapped and not isinstance(node, ast.Lambda):
        # Any decorators returned the function itself, so its attributes are all that they can have changed in it.
        node.decorator_list = []
        assignments = [f"{node.name}.{name} = {express(value)}" for name, value in sorted(vars(function).items())]
    return "\n".join([ast.unparse(node), *assignments])


def write_lambda(function: FunctionType, express: Express) -> str:
    refuse_closure(function)
    node = sources.function_node(function)
    _use_live_defaults(node, function, express)
    return ast.unparse(node)


def _write_class(cls: type, namespace: Namespace, express: Express) -> str:
    node = sources.class_node(cls, namespace)
    if node is None:
        raise CannotCarry("has no `class` statement that Python remembers. Define it in a plain cell or in a file")
    assignments = _use_live_members(node, cls, cls.__name__, express)
    return "\n".join([ast.unparse(node), *assignments])


def _use_live_members(node: ast.ClassDef, cls: type, path: str, express: Express) -> list[str]:
    """Put a class's live values into its tree, and return the assignments for the members that the tree lacks."""
    for base in cls.__bases__:
        if sources.is_main_class(base):
            express(base)  # This refuses a base class that has been defined again since.

    def express_in_body(value: Any) -> str:
        expression = express(value)
        if _mentions(expression, path.partition(".")[0]):
            raise CannotCarry("refers to its own class")
        return expression

    assignments = []
    covered = set(cls.__annotations__) if issubclass(cls, tuple) or dataclasses.is_dataclass(cls) else set()
    for statement in node.body:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            if _use_live_method(statement, cls, express_in_body):
                covered.add(statement.name)
        elif isinstance(statement, ast.ClassDef):
            inner = vars(cls).get(statement.name)
            if isinstance(inner, type) and inner.__qualname__ == f"{cls.__qualname__}.{statement.name}":
                assignments += _use_live_members(statement, inner, f"{path}.{statement.name}", express)
                covered.add(statement.name)
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            covered.update(_use_live_attribute(statement, cls, express_in_body))

    for name, value in sorted(vars(cls).items()):
        if name not in covered and _is_users_member(name, value):
            try:
                assignments.append(f"{path}.{name} = {express(value)}")
            except CannotCarry as error:
                if not _may_set_by_itself(node, cls, name):
                    raise CannotCarry(f"has the attribute `{name}`, which {error}") from None
    return assignments


def _use_live_method(node: ast.FunctionDef | ast.AsyncFunctionDef, cls: type, express: Express) -> bool:
    """Give a method its live defaults. Return False if another value has been assigned in its place."""
    member = vars(cls).get(node.name)
    functions = sources.main_functions_in(member)
    qualified_name = f"{cls.__qualname__}.{node.name}"
    methods = [function for function in functions if function.__code__.co_qualname == qualified_name]
    for method in methods:
        if method.__code__.co_firstlineno == sources.first_line(node):
            _use_live_defaults(node, method, express)
    if not node.decorator_list:
        return member in methods or isinstance(member, staticmethod | classmethod)
    # A library's decorator may hide the function altogether.
    return bool(methods) or not functions


def _use_live_attribute(statement: ast.Assign | ast.AnnAssign, cls: type, express: Express) -> list[str]:
    """Give an assignment in a class's body its live value, and return the name that it sets, if that is just one."""
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    if statement.value is None or len(targets) != 1 or not isinstance(targets[0], ast.Name):
        return []
    name = targets[0].id
    value = _live_attribute(cls, name, statement.value)
    if value is not _NO_VALUE:
        try:
            statement.value = _live_expression(statement.value, value, express)
        except CannotCarry as error:
            raise CannotCarry(f"has the attribute `{name}`, which {error}") from None
    return [name]


def _live_attribute(cls: type, name: str, written: ast.expr) -> Any:
    """Return the value that an assignment in a class's body should have, or `_NO_VALUE` to leave it as written."""
    if issubclass(cls, enum.Enum) or name.startswith("__"):
        return _NO_VALUE
    if issubclass(cls, tuple) and name in getattr(cls, "_field_defaults", {}):
        return cls._field_defaults[name]  # type: ignore[attr-defined]
    if dataclasses.is_dataclass(cls):
        for field in dataclasses.fields(cls):
            if field.name == name:
                # A call may be `field(...)`, which says more than the default.
                return _NO_VALUE if isinstance(written, ast.Call) else field.default
    return vars(cls).get(name, _NO_VALUE)


def _use_live_defaults(node: FunctionNode, function: FunctionType, express: Express) -> None:
    arguments = node.args
    pairs = zip(arguments.defaults, function.__defaults__ or (), strict=False)
    arguments.defaults = [_live_expression(written, value, express) for written, value in pairs]
    keyword_values = function.__kwdefaults__ or {}
    for index, argument in enumerate(arguments.kwonlyargs):
        written = arguments.kw_defaults[index]
        if written is not None and argument.arg in keyword_values:
            arguments.kw_defaults[index] = _live_expression(written, keyword_values[argument.arg], express)


def _live_expression(written: ast.expr, value: Any, express: Express) -> ast.expr:
    """Return the expression for a live value. One that has none, such as `nn.ReLU()`, is built again as written."""
    try:
        return ast.parse(express(value), mode="eval").body
    except CannotCarry:
        # A literal such as None or {} cannot have built the value, which was therefore put there later.
        if not any(isinstance(node, ast.Name | ast.Lambda) for node in ast.walk(written)):
            raise
        return written


def _mentions(expression: str, name: str) -> bool:
    return any(isinstance(node, ast.Name) and node.id == name for node in ast.walk(ast.parse(expression)))


def _is_users_member(name: str, value: Any) -> bool:
    """Return whether a member is not one that Python generates, as it does `_abc_impl` or a dataclass's `__init__`."""
    if not name.startswith("_"):
        return True
    return sources.is_main_function(value) and bool(linecache.getlines(value.__code__.co_filename))


def _may_set_by_itself(node: ast.ClassDef, cls: type, name: str) -> bool:
    """Return whether running the class statement may set an attribute, through its body, a decorator or a base."""
    has_hook = any("__init_subclass__" in vars(base) for base in cls.__mro__[1:-1])
    if node.decorator_list or has_hook or type(cls) is not type:
        return True
    statements = [statement for statement in node.body if not isinstance(statement, ast.FunctionDef)]
    parts = [part for statement in statements for part in ast.walk(statement)]
    return any(name in (getattr(part, "id", None), getattr(part, "name", None)) for part in parts)
