"""Pydantic's findings in the project's words."""

import typing
from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from sortsweep.config.problems import Problem, brief, closest
from sortsweep.config.schema import ARGUMENTS, MANY, ONE, File

_BOUNDS = {
    "greater_than": "above",
    "greater_than_equal": "at least",
    "less_than": "below",
    "less_than_equal": "at most",
}
_SHAPES = {
    "model_type": "indented `key: value` lines",
    "dict_type": "indented `key: value` lines",
    "list_type": "a list, such as [1, 2]",
    "string_type": "text",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
}
_SYNONYMS = {"learning_rate": "lr", "epochs": "iterations", "num_samples": "trials", "depth": "layers"}


@cache
def known_keys(section: type[BaseModel] = File, prefix: str = "") -> dict[str, Any]:
    """The pydantic field of every dotted key, sections included."""
    keys: dict[str, Any] = {}
    for name, field in section.model_fields.items():
        keys[prefix + name] = field
        if is_section(field):
            keys |= known_keys(typing.cast(type[BaseModel], field.annotation), f"{prefix}{name}.")
    return keys


def is_section(field: Any) -> bool:
    return isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel)


def is_argument(key: str) -> bool:
    return key.startswith(tuple(f"{parent}." for parent in ARGUMENTS))


@cache
def _adapter(key: str) -> TypeAdapter[Any]:
    field = known_keys()[key]
    annotation: Any = Annotated[(field.annotation, *field.metadata)] if field.metadata else field.annotation
    return TypeAdapter(annotation)


def coerce(key: str, value: Any) -> Any:
    """`value` as the schema's type for `key`, which may be a list's item. Raises ValueError with the cause."""
    if is_argument(key):
        return value
    parent = key.rpartition(".")[0]
    try:
        if key in known_keys():
            return _adapter(key).validate_python(value)
        return _adapter(parent).validate_python([value, value])[0]  # a pair, since `betas` is one
    except ValidationError as error:
        raise ValueError(_cause(key, error.errors()[0])) from None


def explain(key: str, value: Any) -> list[Problem]:
    """Everything that is wrong with the value of one known key."""
    try:
        _adapter(key).validate_python(value)
    except ValidationError as error:
        return [
            Problem(".".join([key, *(str(p) for p in found["loc"] if p not in (ONE, MANY))]), _cause(key, found))
            for found in error.errors()[:10]
        ]
    return []


def _cause(key: str, found: Any) -> str:
    kind, value, context = found["type"], found["input"], found.get("ctx", {})
    if kind == "value_error":
        return str(context["error"])
    if kind in _BOUNDS:
        return f"must be {_BOUNDS[kind]} {next(iter(context.values())):g}, but is {brief(value)}"
    if kind in ("too_long", "too_short"):
        bound = f"at most {context['max_length']}" if kind == "too_long" else f"at least {context['min_length']}"
        return f"must have {bound} values, but has {len(value)}"
    cause = found["msg"]
    if kind == "literal_error" or kind in _SHAPES:
        cause = f"needs {_SHAPES.get(kind) or context['expected']}, but is {'empty' if value is None else brief(value)}"
    if isinstance(value, list) and key.startswith(("model.", "training.", "curriculum.")):
        cause += f". To search over these, write {{values: {brief(value)}}}"
    elif kind == "literal_error" and (guess := closest(str(value), context["expected"].split("'")[1::2])):
        cause += f". Did you mean {guess}?"
    return str(cause)


def unknown_key(key: str, parent: str) -> Problem:
    name = key.removeprefix(f"{parent}.") if parent else key
    keys = known_keys()
    siblings = [known.rpartition(".")[2] for known in keys if known.rpartition(".")[0] == parent]
    wanted = _SYNONYMS.get(name.lower(), name.lower())
    elsewhere = [known for known in keys if wanted in (known, known.rpartition(".")[2])]
    if wanted not in siblings and elsewhere:
        section, _, last = elsewhere[0].rpartition(".")
        fix = f"Put `{last}` under `{section}:`" if section else f"Put `{last}` at the top level"
    elif guess := closest(wanted, siblings):
        fix = f"Did you mean `{guess}`?"
    else:
        fix = f"The keys here are {', '.join(siblings)}"
    return Problem(key, f"unknown key. {fix}")
