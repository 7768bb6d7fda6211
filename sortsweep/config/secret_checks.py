"""Refusing a recipe that holds a secret, which would reach MLflow, `best.yaml` and the saved model."""

import ast
import os
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from sortsweep.config import dotted_keys
from sortsweep.config.key_rules import holds_file_content
from sortsweep.config.user_code import parse_source
from sortsweep.errors import BadInput
from sortsweep.results import Tree

_SECRET_NAME = re.compile(
    r"((.*_)?(api_?key|secret|password|passwd|credentials?|(access|private|secret)_key)"
    r"|(.*_)?(access|api|auth|bearer|gh|github|hf|hub|huggingface|session|slack|wandb)_token|token)"
)
"""Names such as `pad_token` and `max_tokens` are not those of secrets."""
_SECRET_VARIABLE = re.compile(r"(.*_)?(token|key|apikey|secret|password|passwd|credentials?)")
_PASSWORD_IN_URI = re.compile(r"://[^/\s:]*:[^/\s]+@")
_MIN_LENGTH = 8
"""A shorter text in code or in the environment is too likely to be an ordinary word."""
_SECRET_TEXT = re.compile(rf"[\w\-./+=]{{{_MIN_LENGTH},}}")
_FIX = (
    "It would be written to MLflow, best.yaml and the saved model. "
    'Remove it, and read it from the environment inside your factory or loop, as in os.environ["NAME"]'
)


def refuse_secrets(recipe: Tree, pickled_code: bytes = b"") -> None:
    """Raise BadInput if a recipe's tree, or the pickle of its code, holds a secret. The message never shows it."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if _SECRET_VARIABLE.fullmatch(name.lower()) and len(value) >= _MIN_LENGTH and not os.path.exists(value)  # noqa: PTH110
    }
    for name, value in variables.items():
        if os.fsencode(value) in pickled_code:
            raise BadInput(f"the code that was passed holds the value of the environment variable {name}. {_FIX}")

    for key, name, text in _texts("", "", recipe):
        for variable, value in variables.items():
            if value in text:
                raise BadInput(f"{key}: holds the value of the environment variable {variable}. {_FIX}")
        if holds_file_content(key):
            for assigned in _secret_assignments(text):
                raise BadInput(f"{key}: gives `{assigned}` a value that looks like a secret. {_FIX}")
        elif (text and _is_secret_name(name)) or _PASSWORD_IN_URI.search(text):
            raise BadInput(f"{key}: looks like a secret. {_FIX}")


def _is_secret_name(name: str) -> bool:
    snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", "_", name).strip("_+").lower()
    return _SECRET_NAME.fullmatch(snake_case) is not None


def _texts(key: str, name: str, value: Any) -> Iterator[tuple[str, str, str]]:
    """Yield the dotted key, the nearest name and the content of each text in a tree."""
    if isinstance(value, str):
        yield key, name, value
    elif isinstance(value, dict):
        for inner_name, item in value.items():
            yield from _texts(
                dotted_keys.child(key, inner_name), name if inner_name == "values" else str(inner_name), item
            )
    elif isinstance(value, list):
        # On a command line, a value is named by the option before it, or by what precedes its `=`.
        for before, item in pairwise(["", *value]):
            option = str(before) if str(before).startswith("-") and not str(item).startswith("-") else name
            yield from _texts(key, item.partition("=")[0] if isinstance(item, str) and "=" in item else option, item)


def _secret_assignments(source: str) -> Iterator[str]:
    """Yield the names in some code that are those of secrets, and are given a literal text."""
    for node in ast.walk(parse_source(source.encode())):
        for name, value in _named_values(node):
            text = value.value if isinstance(value, ast.Constant) else None
            if isinstance(text, str) and _SECRET_TEXT.fullmatch(text) and _is_secret_name(re.sub(r"\W+", "_", name)):
                yield name


def _named_values(node: ast.AST) -> list[tuple[str, ast.expr | None]]:
    """Return the values that a variable, an argument, a default or a dict's key gets in one node, with their names."""
    match node:
        case ast.Assign():
            return [(ast.unparse(target), node.value) for target in node.targets]
        case ast.AnnAssign():
            return [(ast.unparse(node.target), node.value)]
        case ast.keyword():
            return [(node.arg or "", node.value)]
        case ast.Dict():
            return [(ast.unparse(key), value) for key, value in zip(node.keys, node.values, strict=True) if key]
        case ast.arguments():
            # The defaults belong to the last arguments.
            names = [argument.arg for argument in (*node.posonlyargs, *node.args, *node.kwonlyargs)]
            return list(zip(reversed(names), reversed([*node.defaults, *node.kw_defaults]), strict=False))
    return []
