"""Validating one key at a time, and turning pydantic's errors into messages with a cause and a fix."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from sortsweep.config import dial_checks, dotted_keys
from sortsweep.config.dials import SHARE, Dial
from sortsweep.config.fields import comma_readings
from sortsweep.config.key_rules import is_argument, is_searchable, keys_of, known_keys, marked_keys
from sortsweep.config.markers import ByDial, Instead
from sortsweep.config.problems import Problem, closest_match, describe_value, short_repr
from sortsweep.config.samplers import SAMPLERS
from sortsweep.config.schema import MANY, ONE, Recipe

SEVERAL_SEEDS = "To try each trial on several seeds, write `seeds: 3` under `sweep:`"

_MAX_PROBLEMS_PER_KEY = 10

_BOUND_WORDS = {
    "greater_than": "above",
    "greater_than_equal": "at least",
    "less_than": "below",
    "less_than_equal": "at most",
}
"""How to word a bound, by the type of pydantic's error."""

_EXPECTED_VALUES = {
    "model_type": "indented `key: value` lines",
    "dict_type": "indented `key: value` lines",
    "list_type": "a list, such as [1, 2]",
    "string_type": "text",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
    "byte_size": "a size, such as 20GB",
    "byte_size_unit": "a size, such as 20GB",
}
"""What the key needs, by the type of pydantic's error."""

_NO_DIRECTION = "Remove it: each objective has its own direction, and a task's own metric is min:NAME or max:NAME"
_FIXES_FOR_OTHER_TUNERS_KEYS = {
    "direction": _NO_DIRECTION,
    "mode": _NO_DIRECTION,
    "goal": _NO_DIRECTION,
    "metric": "Write `objective: accuracy` under `sweep:`",
    "method": f"Write `sampler: tpe` under `sweep:`. The samplers are {', '.join(SAMPLERS)}",
}
_SYNONYMS = {"learning_rate": "lr", "epochs": "iterations", "num_samples": "trials", "depth": "layers"}
_SYNONYMS_WITH_DIALS = {"epochs": "steps", "max_steps": "total_steps"}


def coerce(key: str, value: Any, dials: Sequence[Dial] = ()) -> Any:
    """Return `value` in the schema's type for `key`, which may be a part of a list or of a mapping by dial.

    A value of one of `dials`, the task's named dials, gets that dial's type. Raise ValueError with the cause.
    """
    if is_argument(key):
        return value
    try:
        value = _validate(key, value, has_named_dials=bool(dials))
    except ValidationError as error:
        raise ValueError(_cause_and_fix(key, error.errors()[0])) from None

    dial = _dial_at(key, dials)
    if dial is None or not isinstance(value, int | float):
        return value
    if dial.whole and value != int(value):
        raise ValueError(dial_checks.fraction_cause(dial, value))
    if dial.whole and abs(value) > 10**12:
        # An interval counts its values in floats, which skip whole numbers far above this.
        raise ValueError(f"must lie between -1e12 and 1e12, but is {value:g}")
    return dial.typed(value)


def _dial_at(key: str, dials: Sequence[Dial]) -> Dial | None:
    """Return the dial whose value `key` holds, if it holds one."""
    for parent, marker in marked_keys(ByDial).items():
        for dial in dials:
            is_the_only_dial = key == parent and len(dials) == 1
            if marker.holds_dial_values and (is_the_only_dial or dotted_keys.is_within(key, f"{parent}.{dial.name}")):
                return dial
    return None


def problems_with(key: str, value: Any, has_named_dials: bool) -> list[Problem]:
    """Return what is wrong with the value of one key of the schema."""
    problems = []
    try:
        _validate(key, value, has_named_dials)
    except ValidationError as error:
        for details in error.errors()[:_MAX_PROBLEMS_PER_KEY]:
            inner_parts = [str(part) for part in details["loc"] if part not in (ONE, MANY, "[key]")]
            inner_key = ".".join([key, *inner_parts])
            # A hint for an entry of a mapping by dial must suit that entry, and not the whole mapping.
            hint_key = inner_key if key in marked_keys(ByDial) else key
            problems.append(Problem(inner_key, _cause_and_fix(hint_key, details)))
    return problems


@cache
def _adapter(key: str) -> TypeAdapter[Any]:
    """Return a validator for one field, apart from the rest of its section."""
    field = known_keys()[key]
    annotation: Any = Annotated[(field.annotation, *field.metadata)] if field.metadata else field.annotation
    return TypeAdapter(annotation)


def _validate(key: str, value: Any, has_named_dials: bool = False) -> Any:
    if key in known_keys():
        return _adapter(key).validate_python(value, context={"has_named_dials": has_named_dials})
    parent, _, name = key.rpartition(".")
    if not parent:
        raise KeyError(key)
    if name.isdecimal():
        # The key is a list's item. Validate a list of two, because `betas` must have that length.
        return _validate(parent, [value, value], has_named_dials)[0]
    return _validate(parent, {name: value}, has_named_dials)[name]


def _cause_and_fix(key: str, error: ErrorDetails) -> str:
    """Word an error, and suggest a range where the user seems to have meant several values."""
    value = error["input"]
    if isinstance(value, str) and "," in value:
        comma_advice = _comma_advice(key, value, error)
        if comma_advice:
            return comma_advice

    cause = _cause(error)
    if isinstance(value, list) and key == "seed":
        return f"{cause}. {SEVERAL_SEEDS}"
    if isinstance(value, list) and value and _could_be_choices(key, value, error):
        return f"{cause}. To search over these, write {{values: {value}}}"
    return cause


def _comma_advice(key: str, text: str, error: ErrorDetails) -> str | None:
    """Explain a text such as `0,5`, `1,000` or `8,16`. Suggest only those readings that the key would accept."""
    if key == "seed":
        return f"needs one whole number, but is {short_repr(text)}. {SEVERAL_SEEDS}"

    suggestions = []
    items = [item.strip() for item in text.split(",")]
    if _could_be_choices(key, items, error):
        suggestions.append(f"{{values: [{', '.join(items)}]}}")
    suggestions += [reading for reading in comma_readings(text) if _would_be_valid(key, reading, error)]

    if suggestions:
        fix = f"Write {' or '.join(suggestions)}"
        return f"{short_repr(text)} has a decimal comma, a separator or several values. {fix}"
    if comma_readings(text):
        return f"cannot be {short_repr(text)}, whether its comma is a decimal point or a separator"
    return None


def _could_be_choices(key: str, values: list[Any], error: ErrorDetails) -> bool:
    return is_searchable(key) and all(_would_be_valid(key, value, error) for value in values)


def _would_be_valid(key: str, value: Any, error: ErrorDetails) -> bool:
    """Return whether `value` would be valid at the place of the error, which may be an item of the key's list."""
    is_in_list = key in known_keys() and any(isinstance(part, int) for part in error["loc"])
    try:
        _validate(f"{key}.0" if is_in_list else key, value)
    except (ValidationError, KeyError):
        return False
    return True


def _cause(error: ErrorDetails) -> str:
    kind = error["type"]
    value = error["input"]
    context = error.get("ctx", {})

    if kind == "value_error":
        return str(context["error"])
    if kind in _BOUND_WORDS:
        bound = next(iter(context.values()))
        return f"must be {_BOUND_WORDS[kind]} {bound:g}, but is {short_repr(value)}"
    if kind == "too_long":
        return f"must have at most {context['max_length']} values, but has {len(value)}"
    if kind == "too_short" and isinstance(value, dict):
        return "is empty. Fill it in, or remove it"
    if kind == "too_short":
        return f"must have at least {context['min_length']} values, but has {len(value)}"
    if kind in _EXPECTED_VALUES:
        return f"needs {_EXPECTED_VALUES[kind]}, but is {describe_value(value)}"
    if kind == "literal_error" and value == "branch":
        return "the sampler `branch` is gone. Write `auto`"
    if kind == "literal_error":
        cause = f"needs {context['expected']}, but is {describe_value(value)}"
        keywords = context["expected"].split("'")[1::2]  # Pydantic lists them as "'a', 'b' or 'c'".
        guess = closest_match(str(value), keywords)
        return f"{cause}. Did you mean {guess}?" if guess else cause
    return error["msg"]


def _standard_name(name: str) -> str:
    return _SYNONYMS.get(name.lower(), name.lower())


def keys_named(name: str) -> list[str]:
    """Return the keys of any section that have this name or its synonym. The task's come last, as the least likely."""
    wanted = _standard_name(name)
    keys = [key for key in known_keys() if wanted in (key, key.rpartition(".")[2])]
    return sorted(keys, key=lambda key: key.startswith("task."))


def refusal(key: str, kind: type[Recipe], dial_names: Collection[str]) -> str | None:
    """Return why a file of this kind, with these named dials, does not take a known key. Return None if it does."""
    if key not in keys_of(kind):
        instead = marked_keys(Instead).get(key)
        return f"{kind.refusal}. {instead.fix if instead else 'Remove it'}"
    if key == "curriculum.order" and SHARE not in dial_names:
        return f"needs a task whose dial is `{SHARE}`. It is for datasets. Remove it"
    return None


def unknown_key(key: str, section_key: str, kind: type[Recipe], dial_names: Collection[str]) -> Problem:
    """Return the problem for a key that its section does not have, with the best guess at what was meant.

    The guess is one of the keys of this kind of file.
    """
    name = key.removeprefix(f"{section_key}.") if section_key else key
    wanted = _standard_name(name)
    if dial_names:
        wanted = _SYNONYMS_WITH_DIALS.get(name.lower(), wanted)
    usable = keys_of(kind)
    siblings = [known.rpartition(".")[2] for known in usable if known.rpartition(".")[0] == section_key]
    elsewhere = [known for known in keys_named(wanted) if known in usable]

    if section_key == "curriculum" and name in dial_names:
        fix = f"List a dial's values under `dials`, as in `dials: {{{name}: [...]}}`"
    elif section_key in ("", "sweep") and wanted == "metric" and dial_names:
        fix = "Write `objective: min:loss` under `sweep:`"
    elif section_key in ("", "sweep") and wanted in _FIXES_FOR_OTHER_TUNERS_KEYS:
        fix = _FIXES_FOR_OTHER_TUNERS_KEYS[wanted]
    elif wanted not in siblings and elsewhere:
        right_section, _, right_name = elsewhere[0].rpartition(".")
        place = f"under `{right_section}:`" if right_section else "at the top level"
        fix = f"Put `{right_name}` {place}"
    else:
        guess = closest_match(wanted, siblings)
        fix = f"Did you mean `{guess}`?" if guess else f"The keys here are {', '.join(siblings)}"
    return Problem(key, f"unknown key. {fix}")
