"""Finding the text that defined a class or a function of `__main__`.

`inspect.getsource` cannot find a notebook's classes, and trusts line numbers even if the file has changed. IPython
keeps every cell that has run in `linecache`, and a function's code names the very cell that it came from.
"""

import __future__

import ast
import linecache
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any, TypeGuard

Namespace = dict[str, Any]
FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

LAZY_ANNOTATIONS = __future__.annotations.compiler_flag
"""The compiler's flag for `from __future__ import annotations`."""

_WRAPPED_ATTRIBUTES = ("__wrapped__", "__func__", "fget", "fset", "fdel", "func")
_MAX_WRAPPERS = 100


class CannotCarry(Exception):
    """An object cannot be written as text. The message completes a sentence whose subject is the object's name."""


def is_main_function(value: Any) -> TypeGuard[FunctionType]:
    # `__module__` alone would not do, as `functools.wraps` copies it to a library's wrapper. It only stands in
    # for the name that `%run` removes from a script's globals.
    return isinstance(value, FunctionType) and value.__globals__.get("__name__", value.__module__) == "__main__"


def is_main_class(value: Any) -> TypeGuard[type]:
    return isinstance(value, type) and value.__module__ == "__main__"


def main_functions_in(value: Any) -> list[FunctionType]:
    """Return the functions of `__main__` that a value is, or that it wraps as a decorator or a property does."""
    layers = [value]
    for layer in layers:  # The list grows during the loop.
        if isinstance(layer, type) or len(layers) > _MAX_WRAPPERS:
            continue
        for inner in _wrapped_by(layer):
            if callable(inner) and not any(inner is known for known in layers):
                layers.append(inner)
    return [layer for layer in layers if is_main_function(layer)]


def _wrapped_by(layer: Any) -> Iterator[Any]:
    if not callable(layer) and not hasattr(type(layer), "__get__"):
        return
    for name in _WRAPPED_ATTRIBUTES:
        with suppress(Exception):  # An arbitrary object may raise anything.
            yield getattr(layer, name)
    if isinstance(layer, FunctionType):
        for cell in layer.__closure__ or ():
            with suppress(ValueError):  # The cell is empty.
                yield cell.cell_contents


def methods_of(cls: type) -> list[FunctionType]:
    """Return the functions that were defined in the body of a class."""
    functions = [function for member in vars(cls).values() for function in main_functions_in(member)]
    return [function for function in functions if function.__code__.co_qualname.rpartition(".")[0] == cls.__qualname__]


def first_line(node: FunctionNode) -> int:
    """Return the line that a function's code counts as its first, which is that of its first decorator."""
    decorators = getattr(node, "decorator_list", [])
    return min(part.lineno for part in [node, *decorators])


def function_node(function: FunctionType) -> FunctionNode:
    """Return a fresh syntax tree of a function or a lambda."""
    code = function.__code__
    nodes = [node for node in ast.walk(_statement_with(code)) if _may_define(node, code)]
    if len(nodes) > 1:
        nodes = [node for node in nodes if _holds_instruction_of(node, code)]
    if not nodes:
        raise CannotCarry("is a lambda that cannot be told from the others on its line. Define it with `def`")
    return nodes[-1]  # Of nested lambdas, `ast.walk` yields the innermost last.


def class_node(cls: type, namespace: Namespace) -> ast.ClassDef | None:
    """Return a fresh syntax tree of a class, or None if no class statement made it."""
    methods = methods_of(cls)
    if methods:
        code = methods[0].__code__
        nodes = _classes_named(cls.__name__, _statement_with(code))
        around = [node for node in nodes if node.lineno <= code.co_firstlineno <= (node.end_lineno or 0)]
        return around[-1] if around else None

    # Nothing in a class without methods names its cell. A newer definition may stand in a cell that failed.
    for tree in main_trees(namespace, containing=cls.__name__):
        for node in reversed(_classes_named(cls.__name__, tree)):
            if _could_have_made(node, cls):
                return node
    return None


def main_trees(namespace: Namespace, containing: str) -> Iterator[ast.Module]:
    """Yield the cells that have run, newest first, or the script. Only those with a certain word are parsed."""
    # IPython's history comes first, because a cell that is run again keeps its old place in `linecache`.
    texts = list(reversed(namespace.get("_ih", [])))
    for entry in reversed(list(linecache.cache.values())):
        # An entry is (size, time of change, lines, name), and a cell has no time.
        if "_ih" in namespace and len(entry) == 4 and entry[1] is None:
            texts.append("".join(entry[2]))
    # `%run` leaves no `__file__`, but the script's functions know it.
    scripts = {value.__code__.co_filename for value in namespace.values() if is_main_function(value)}
    scripts.add(namespace.get("__file__", ""))
    texts += ["".join(linecache.getlines(script)) for script in sorted(scripts)]
    for text in texts:
        if containing in text:
            yield _parse(text)


def main_namespace() -> Namespace:
    return vars(sys.modules["__main__"])


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """Yield a code object, and those of all the functions and classes within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def compile_quietly(source: str | ast.Module, flags: int = 0) -> CodeType:
    """Compile a module without repeating the warnings that the user saw when it first ran."""
    with warnings.catch_warnings(action="ignore"):
        return compile(source, "<text>", "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)


def _parse(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"), suppress(SyntaxError, ValueError):
        return ast.parse(text)
    return ast.parse("")


def _statement_with(code: CodeType) -> ast.stmt:
    """Return the top-level statement of a cell or a script that compiles to this very code."""
    text = "".join(linecache.getlines(code.co_filename))
    if not text:
        raise CannotCarry(
            "has no source that Python remembers, as happens under `exec`, `python -c` and `%%time`. "
            "Define it in a plain cell or in a file"
        )
    tree = _parse(text)
    for statement in tree.body:
        if any(_may_define(node, code) for node in ast.walk(statement)):
            # IPython compiles each statement alone, and Python a whole script. The two give different bytecode.
            for unit in (ast.Module([statement], type_ignores=[]), tree):
                if code in nested_code(compile_quietly(unit, code.co_flags & LAZY_ANNOTATIONS)):
                    return statement
    raise CannotCarry(f"no longer matches its text in {code.co_filename}. Run its definition again")


def _may_define(node: ast.AST, code: CodeType) -> TypeGuard[FunctionNode]:
    if not isinstance(node, FunctionNode):
        return False
    return getattr(node, "name", "<lambda>") == code.co_name and first_line(node) == code.co_firstlineno


def _holds_instruction_of(node: FunctionNode, code: CodeType) -> bool:
    """Return whether the body of a lambda holds the place of an instruction of `code`."""
    if not isinstance(node, ast.Lambda):
        return False
    start = (node.body.lineno, node.body.col_offset)
    end = (node.body.end_lineno or 0, node.body.end_col_offset or 0)
    places = [(line, column) for line, _, column, end_column in code.co_positions() if end_column]
    return any(start <= place < end for place in places)


def _classes_named(name: str, tree: ast.AST) -> list[ast.ClassDef]:
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef) and node.name == name]
    return sorted(nodes, key=lambda node: node.lineno)


def _could_have_made(node: ast.ClassDef, cls: type) -> bool:
    """Return whether a class statement has the bases, the fields and the members of a live class."""
    bases = vars(cls).get("__orig_bases__", [base for base in cls.__bases__ if base is not object])
    written_bases = [base for base in node.bases if ast.unparse(base) != "object"]
    fields = [ast.unparse(statement.target) for statement in node.body if isinstance(statement, ast.AnnAssign)]
    members = [statement.name for statement in node.body if isinstance(statement, ast.FunctionDef | ast.ClassDef)]
    for statement in node.body:
        if isinstance(statement, ast.Assign):
            members += [target.id for target in statement.targets if isinstance(target, ast.Name)]
    return (
        len(written_bases) == len(bases)
        and set(fields) <= set(cls.__annotations__)
        and all(name in vars(cls) for name in members if not name.startswith("_"))
    )
