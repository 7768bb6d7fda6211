"""A Weights & Biases sweep file, in our spelling."""

from typing import Any

from sortsweep.config import dotted_keys, validation
from sortsweep.config.fields import OBJECTIVES
from sortsweep.config.problems import Problem
from sortsweep.config.ranges import read_range
from sortsweep.config.yaml_io import to_yaml
from sortsweep.results import Tree


def recognise(data: Tree) -> Problem | None:
    parameters = data.get("parameters")
    if not isinstance(parameters, dict) or not data.keys() & {"method", "metric", "program"}:
        return None
    metric = data["metric"].get("name") if isinstance(data.get("metric"), dict) else None
    sampler = data.get("method") if data.get("method") in ("grid", "random") else "tpe"
    ours: Tree = {"sweep": {"sampler": sampler, "objective": metric if metric in OBJECTIVES else "accuracy"}}
    comments = []
    for name, spec in parameters.items():
        key, ranged = next(filter(validation.is_searchable, validation.spelt_like(str(name))), ""), _range(spec)
        try:
            if not key:
                raise ValueError(validation.SEVERAL_SEEDS if name == "seed" else "sortsweep has no such key")
            read_range(key, ranged) if isinstance(ranged, dict) else validation.coerce(key, ranged)
            dotted_keys.put(ours, key, ranged)
        except ValueError as error:
            comments.append(f"Left out: {name}: {error}")
    text = to_yaml(ours, "\n".join(comments))
    return Problem("", f"looks like a Weights & Biases sweep. In sortsweep's spelling it is:\n{text.rstrip()}", 1)


def _range(spec: Any) -> Any:
    if not isinstance(spec, dict) or "value" in spec:
        return spec["value"] if isinstance(spec, dict) else spec
    ours = {name: spec[name] for name in ("values", "min", "max") if name in spec}
    if (kind := str(spec.get("distribution"))) == "log_uniform":  # whose bounds are logarithms
        ours = {
            end: float(f"{2.718281828**value:.3g}")
            for end, value in ours.items()
            if type(value) in (int, float) and value < 700
        }
    return ours | ({"log": True} if "log" in kind else {"step": spec["q"]} if "q" in spec else {})
