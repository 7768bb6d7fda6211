"""A window's key: the hash of everything that led to its result. Imports no torch."""

import ast
from dataclasses import astuple
from functools import cache
from pathlib import Path
from typing import Any

from sortsweep.config import schedule
from sortsweep.config.factory import installed_version
from sortsweep.config.schema import Recipe
from sortsweep.files import digest

_PACKAGE = Path(__file__).parent.parent
_RATE_KEYS = ("lr", "lr_coupling", "lr_schedule", "warmup", "decay")
_NO_EFFECT = {"models/saved.py", "training/keys.py", "training/store.py", "training/results.py"}


@cache
def code_version(package: Path = _PACKAGE) -> str:
    """A hash of the training code, blind to comments, docstrings and layout. Nobody has to remember to bump it."""
    paths = [path for folder in ("sorting", "models", "training") for path in (package / folder).rglob("*.py")]
    texts = {}
    for path in [*paths, package / "config/cost.py", package / "config/schedule.py"]:
        if (name := path.relative_to(package).as_posix()) not in _NO_EFFECT:
            texts[name] = ast.unparse(_WithoutDocstrings().visit(ast.parse(path.read_bytes())))
    return digest(texts)[:12]


class _WithoutDocstrings(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node


def window_keys(recipe: Recipe, runtime: dict[str, Any], salt: str = "") -> list[str]:
    """The untrained model's key, then each window's. A `salt` keeps the windows from being shared.

    Keys of the recipe count unless they are left out here, so a new one cannot be forgotten.
    """
    # Rates and the curriculum enter as resolved windows, and `compile` as part of the runtime.
    left_out: Any = {"curriculum": True, "training": {*_RATE_KEYS, "compile"}, "evaluation": {"test"}}
    root = [
        recipe.model_dump(exclude=left_out),
        installed_version(recipe),
        runtime,
        code_version(),
        salt,
    ]
    keys = [digest(root)]
    for window in schedule.resolve(recipe):
        keys.append(digest([keys[-1], astuple(window)]))
    return keys
