"""A hash of the code that can change a window's result. Nobody has to remember to bump it.

It covers the definitions that training reaches by name, wherever they are, and is blind to comments,
docstrings, annotations, layout and the messages of errors.
"""

import ast
from collections import defaultdict
from functools import cache
from pathlib import Path

from sortsweep.files import digest

Name = tuple[str, str]
"""A module, and a name at its top level. The empty name stands for statements that bind none."""

_ROOTS = [
    ("sortsweep.models.network", "build_model"),
    ("sortsweep.models.saved", "initial_model"),
    ("sortsweep.training.runtime", "Runtime"),
    ("sortsweep.training.window", "train_window"),
    ("sortsweep.config.schedule", "RatePiece"),
]
_IN_THE_KEY = "sortsweep.config.schema"
"""A recipe's values are hashed themselves."""


class _Essence(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else node

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        return ast.Raise()

    def generic_visit(self, node: ast.AST) -> ast.AST:
        for field in {"annotation", "returns"} & set(node._fields):
            setattr(node, field, ast.Constant(None))
        return super().generic_visit(node)


@cache
def code_version(package: Path = Path(__file__).parent.parent) -> str:
    def file(module: str) -> Path | None:
        place = package.joinpath(*module.split(".")[1:])
        found = (path for path in (place / "__init__.py", place.with_suffix(".py")) if path.is_file())
        return next(found, None) if module.startswith("sortsweep.") and module != _IN_THE_KEY else None

    read = cache(lambda module: _read(path) if (path := file(module)) else ({}, {}))
    texts: dict[str, list[str]] = {}
    left = list(_ROOTS)
    while left:
        module, name = left.pop()
        (definitions, imports), label = read(module), f"{module}.{name}"
        if label in texts:
            continue
        texts[label] = [ast.unparse(node) for node in definitions.get(name, [])]
        left += [(module, ""), *filter(None, [imports.get(name)])]
        for node in (node for statement in definitions.get(name, []) for node in ast.walk(statement)):
            if isinstance(node, ast.Name) and (node.id in definitions or node.id in imports):
                left.append((module, node.id))
            elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in imports:
                left.append((".".join(imports[node.value.id]), node.attr))  # `cost.KERNEL`
    return digest(texts)[:12]


def _read(path: Path) -> tuple[dict[str, list[ast.stmt]], dict[str, Name]]:
    """A module's statements by the names that they bind, and where its imported names come from."""
    tree, definitions = _Essence().visit(ast.parse(path.read_bytes())), defaultdict[str, list[ast.stmt]](list)
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            definitions[statement.name].append(statement)
        elif not isinstance(statement, ast.Import | ast.ImportFrom):
            bound = [n.id for n in ast.walk(statement) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
            for name in bound or [""]:
                definitions[name].append(statement)
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    return definitions, {a.asname or a.name: (node.module or "", a.name) for node in imports for a in node.names}
