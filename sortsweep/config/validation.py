"""Pydantic's findings in the project's words."""

import re
import typing
from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from sortsweep.config.fields import comma_readings
from sortsweep.config.problems import Problem, closest_match, short_repr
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
    "byte_size": "a size, such as 20GB",
    "byte_size_unit": "a size, such as 20GB",
}
SEVERAL_SEEDS = "To try each trial on several seeds, write `seeds: 3` under `sweep:`"
_NO_DIRECTION = "Remove it: each objective has its own direction, and a task's own metric is min:NAME or max:NAME"
_OTHER_TOOLS = dict.fromkeys(["direction", "mode", "goal"], _NO_DIRECTION) | {
    "metric": "Write `objective: accuracy` under `sweep:`",
    "method": "Write `sampler: tpe`, or branch, random or grid, under `sweep:`",
}
"""Keys that other tuners have, under `sweep`."""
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


def is_searchable(key: str) -> bool:
    fixed = key in ARGUMENTS or re.fullmatch(r"\w+\.(factory|init\w*|\w*source|\w*files|planned)", key)
    return key.startswith(("model.", "training.", "curriculum.")) and not fixed


def is_argument(key: str) -> bool:
    return key.startswith(tuple(f"{parent}." for parent in ARGUMENTS))


@cache
def _adapter(key: str) -> TypeAdapter[Any]:
    field = known_keys()[key]
    annotation: Any = Annotated[(field.annotation, *field.metadata)] if field.metadata else field.annotation
    return TypeAdapter(annotation)


def _validate(key: str, value: Any) -> Any:
    if key in known_keys():
        return _adapter(key).validate_python(value)
    return _adapter(key.rpartition(".")[0]).validate_python([value, value])[0]  # a pair, since `betas` is one


def coerce(key: str, value: Any) -> Any:
    """`value` as the schema's type for `key`, which may be a list's item. Raises ValueError with the cause."""
    if is_argument(key):
        return value
    try:
        return _validate(key, value)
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
    value = found["input"]
    if isinstance(value, str) and "," in value:
        items = [item.strip() for item in value.split(",")]
        readings = [reading for reading in comma_readings(value) if _fits(key, reading, found)]
        if is_searchable(key) and all(_fits(key, item, found) for item in items):
            readings.insert(0, f"{{values: [{', '.join(items)}]}}")
        if key == "seed":
            return f"needs one whole number, but is {short_repr(value)}. {SEVERAL_SEEDS}"
        if not readings and comma_readings(value):
            return f"cannot be {short_repr(value)}, whether its comma is a decimal point or a separator"
        if readings:
            return (
                f"{short_repr(value)} has a decimal comma, a separator or several values. Write {' or '.join(readings)}"
            )
    cause = _finding(key, found)
    if isinstance(value, list) and key == "seed":
        return f"{cause}. {SEVERAL_SEEDS}"
    if isinstance(value, list) and value and is_searchable(key) and all(_fits(key, item, found) for item in value):
        return f"{cause}. To search over these, write {{values: {value}}}"
    return cause


def _fits(key: str, value: Any, found: Any) -> bool:
    """Whether a suggested value would do where the error was found."""
    inside = key in known_keys() and any(isinstance(part, int) for part in found["loc"])
    try:
        _validate(f"{key}.0" if inside else key, value)
    except (ValidationError, KeyError):
        return False
    return True


def _finding(key: str, found: Any) -> str:
    kind, value, context = found["type"], found["input"], found.get("ctx", {})
    if kind == "value_error":
        return str(context["error"])
    if kind in _BOUNDS:
        return f"must be {_BOUNDS[kind]} {next(iter(context.values())):g}, but is {short_repr(value)}"
    if kind in ("too_long", "too_short"):
        bound = f"at most {context['max_length']}" if kind == "too_long" else f"at least {context['min_length']}"
        return f"must have {bound} values, but has {len(value)}"
    cause = found["msg"]
    if kind == "literal_error" or kind in _SHAPES:
        cause = f"needs {_SHAPES.get(kind) or context['expected']}, but is {'empty' if value is None else short_repr(value)}"
    if kind == "literal_error" and (guess := closest_match(str(value), context["expected"].split("'")[1::2])):
        cause += f". Did you mean {guess}?"
    return str(cause)


def spelt_like(name: str) -> list[str]:
    """The keys of that name or of its synonym, in any section; the model's before the task's."""
    wanted = _SYNONYMS.get(name.lower(), name.lower())
    found = [key for key, field in known_keys().items() if wanted in (key, key.rpartition(".")[2])]
    return sorted(found, key=lambda key: key.startswith("task."))


def unknown_key(key: str, parent: str) -> Problem:
    name = key.removeprefix(f"{parent}.") if parent else key
    siblings = [known.rpartition(".")[2] for known in known_keys() if known.rpartition(".")[0] == parent]
    wanted = _SYNONYMS.get(name.lower(), name.lower())
    elsewhere = spelt_like(name)
    if parent in ("", "sweep") and wanted in _OTHER_TOOLS:
        fix = _OTHER_TOOLS[wanted]
    elif wanted not in siblings and elsewhere:
        section, _, last = elsewhere[0].rpartition(".")
        fix = f"Put `{last}` under `{section}:`" if section else f"Put `{last}` at the top level"
    elif guess := closest_match(wanted, siblings):
        fix = f"Did you mean `{guess}`?"
    else:
        fix = f"The keys here are {', '.join(siblings)}"
    return Problem(key, f"unknown key. {fix}")
