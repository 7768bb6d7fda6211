"""Recognising a Weights & Biases sweep file, and showing the user its translation."""

from typing import Any

from sortsweep.config import dotted_keys, validation
from sortsweep.config.fields import OBJECTIVES
from sortsweep.config.key_rules import is_searchable
from sortsweep.config.problems import Problem
from sortsweep.config.ranges import read_range
from sortsweep.config.yaml_io import to_yaml
from sortsweep.results import Tree

_MAX_EXPONENT = 700
"""The exponential of a larger number would be close to overflowing a float."""


def recognise(data: Tree) -> Problem | None:
    """If `data` is a Weights & Biases sweep, return a problem whose message holds the same sweep for sortsweep."""
    parameters = data.get("parameters")
    if not isinstance(parameters, dict) or not data.keys() & {"method", "metric", "program"}:
        return None

    metric = data["metric"].get("name") if isinstance(data.get("metric"), dict) else None
    objective = metric if metric in OBJECTIVES else "accuracy"
    sampler = data.get("method") if data.get("method") in ("grid", "random") else "tpe"
    translated: Tree = {"sweep": {"sampler": sampler, "objective": objective}}

    comments = []
    for name, spec in parameters.items():
        value = _translate_parameter(spec)
        try:
            key = _searchable_key_for(name)
            # These calls only check that sortsweep would accept the value.
            if isinstance(value, dict):
                read_range(key, value)
            else:
                validation.coerce(key, value)
            dotted_keys.put(translated, key, value)
        except ValueError as error:
            comments.append(f"Left out: {name}: {error}")

    text = to_yaml(translated, "\n".join(comments)).rstrip()
    return Problem("", f"looks like a Weights & Biases sweep. In sortsweep's spelling it is:\n{text}", line=1)


def _searchable_key_for(name: object) -> str:
    """Return the dotted key that a parameter most likely means. Raise ValueError if there is none."""
    for key in validation.keys_named(str(name)):
        if is_searchable(key):
            return key
    raise ValueError(validation.SEVERAL_SEEDS if name == "seed" else "sortsweep has no such key")


def _translate_parameter(spec: Any) -> Any:
    """Return a parameter's constant value, or its range as sortsweep writes it."""
    if not isinstance(spec, dict):
        return spec
    if "value" in spec:
        return spec["value"]

    translated = {word: spec[word] for word in ("values", "min", "max") if word in spec}
    distribution = str(spec.get("distribution"))
    if distribution == "log_uniform":
        # The bounds of this distribution are natural logarithms.
        translated = {
            bound: float(f"{2.718281828**exponent:.3g}")
            for bound, exponent in translated.items()
            if type(exponent) in (int, float) and exponent < _MAX_EXPONENT
        }
    if "log" in distribution:
        translated["log"] = True
    elif "q" in spec:
        translated["step"] = spec["q"]
    return translated
