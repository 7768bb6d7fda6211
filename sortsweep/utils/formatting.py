"""Formatting values for messages, tables and reports."""

import json
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sortsweep.results import Summary
from sortsweep.utils.folders import DEFAULT_RUNS, StrPath

_SECONDS_PER_UNIT = {"days": 86400, "h": 3600, "min": 60}


def format_value(value: Any) -> str:
    """Format a recipe's value as inline YAML, with floats rounded to three significant digits."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.3g}"
    if isinstance(value, list):
        return "[" + ", ".join(format_value(item) for item in value) + "]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {format_value(item)}" for key, item in value.items()) + "}"
    return str(value)


def format_count(number: int, noun: str) -> str:
    """Return a text such as `1 seed` or `5 seeds`."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def format_score(value: float | None, decimals: int = 4) -> str:
    """Return a score with fixed decimals. A tiny one gets three digits, and a large one enough to tell it apart."""
    if value is None:
        return "none"
    limit = 10 ** (decimals - 1)
    if value == 0 or 1 / limit <= abs(value) < limit:
        return f"{value:.{decimals}f}"
    return f"{value:.{3 if abs(value) < limit else 2 * decimals}g}"


def format_params(params: Mapping[str, Any]) -> str:
    """Format a trial's searched values without the section of each key, as in `lr=0.01 windows=3`."""
    pairs = []
    for key, value in params.items():
        short_key = key.partition(".")[2] or key
        pairs.append(f"{short_key}={format_value(value)}")
    return " ".join(pairs)


def format_precision_limit(metrics: Mapping[str, Any]) -> str:
    """Format the precision limit. A limit at the end of the map's axis gets a `≤`, since the true one may be finer."""
    limit = metrics.get("precision_limit")
    if limit is None:
        return "none"
    prefix = "≤" if metrics.get("precision_saturated") else ""
    return f"{prefix}{limit:.1e}"


def format_duration(seconds: float) -> str:
    """Format a duration in the largest unit of which it has at least one and a half."""
    for unit, unit_seconds in _SECONDS_PER_UNIT.items():
        if seconds >= 1.5 * unit_seconds:
            return f"{seconds / unit_seconds:.1f} {unit}"
    return f"{seconds:.0f} s"


def format_interval(interval: Sequence[float] | None) -> str:
    """Format a confidence interval over seeds, which is None if there were too few."""
    if interval is None:
        return "needs three seeds"
    return f"{format_score(interval[0])} to {format_score(interval[1])}"


def format_range_edge(edge: Mapping[str, Any]) -> str:
    """Format a `results.Edge` as advice to widen the range."""
    # Without its quotes, the JSON reads like the inline YAML of a search space.
    wider = json.dumps(edge["wider"]).replace('"', "")
    return f"The best trials have {edge['key']} at the {edge['end']} end of its range. Try {wider}"


def column_names(names: Sequence[str], prefix: str, is_taken: Callable[[str], bool]) -> dict[str, str]:
    """Return a distinct column for each of a user's names: the name itself, or `prefix + name` if that is taken."""
    used = {name for name in names if not is_taken(name)}
    columns = {}
    for name in names:
        column = name
        if is_taken(name):
            while is_taken(column) or column in used:
                column = prefix + column
            used.add(column)
        columns[name] = column
    return columns


def summary_lines(summary: Summary | None) -> list[str]:
    """A sweep's summary as plain text, one line for each part."""
    if summary is None:
        return ["No trial has finished."]
    return [
        summary["title"],
        f"Schedule: {summary['schedule']}",
        f"Score: {summary['score']}",
        f"Verdict: {summary['verdict']}",
        *summary["notes"],
    ]


def format_path(path: StrPath) -> str:
    """Format a path relative to the working directory if it lies within it, and otherwise as given."""
    working_directory = Path.cwd()
    if Path(path).is_relative_to(working_directory):
        return str(Path(path).relative_to(working_directory))
    return str(path)


def format_command(*words: object, runs: StrPath = DEFAULT_RUNS) -> str:
    """Format a sortsweep command, quoted so that it can be pasted into a shell. A default `--runs` is left out."""
    arguments = ["sortsweep", *words]
    if Path(runs) != Path(DEFAULT_RUNS):
        arguments += ["--runs", runs]
    return shlex.join(str(argument) for argument in arguments)
