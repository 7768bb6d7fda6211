"""Values as people read them."""

import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sortsweep.results import Summary
from sortsweep.utils.folders import DEFAULT_RUNS, StrPath


def format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.3g}"
    if isinstance(value, list):
        return f"[{', '.join(map(format_value, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {format_value(item)}" for key, item in value.items()) + "}"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def format_params(params: Mapping[str, Any]) -> str:
    return " ".join(f"{key.partition('.')[2] or key}={format_value(value)}" for key, value in params.items())


def format_precision_limit(metrics: Mapping[str, Any]) -> str:
    """The precision limit; at the end of the map's axis, the true one may be finer."""
    limit = metrics.get("precision_limit")
    return "none" if limit is None else f"{'≤' if metrics.get('precision_saturated') else ''}{limit:.1e}"


def format_duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s"


def format_interval(interval: Sequence[float] | None) -> str:
    return "needs two seeds" if interval is None else f"{interval[0]:.4f} to {interval[1]:.4f}"


def format_range_edge(edge: Mapping[str, Any]) -> str:
    wider = json.dumps(edge["wider"]).replace('"', "")
    return f"The best trials have {edge['key']} at the {edge['end']} end of its range. Try {wider}"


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
    return str(Path(path).relative_to(Path.cwd()) if Path(path).is_relative_to(Path.cwd()) else path)


def format_command(*words: object, runs: StrPath = DEFAULT_RUNS) -> str:
    """Quoted, so that it runs as printed."""
    where = [] if Path(runs) == Path(DEFAULT_RUNS) else ["--runs", runs]
    return shlex.join(map(str, ["sortsweep", *words, *where]))
