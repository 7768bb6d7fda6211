"""CSV for `status --csv` and for the data behind each plot."""

import csv
import io
import json
from collections.abc import Iterable, Mapping
from typing import Any

_OPTIONAL_DICTS = ("fresh", "best_fresh", "branch")
"""Fields that hold a dict or None. They never get a column of their own, even where they are None."""
_EXPANDED_DICTS = ("metrics", "best_metrics", "counts", "params")
"""Fields whose entries each become a column."""
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def to_csv(status: Mapping[str, Any]) -> str:
    """Turn a result of `status` into CSV, with one row for each window, or else each trial, or else each sweep."""
    if "windows" in status:
        items = status["windows"]
    elif "trials" in status:
        items = status["trials"]
    else:
        items = status["sweeps"]
    return rows_to_csv(_flatten(item) for item in items)


def rows_to_csv(rows: Iterable[Mapping[str, Any]]) -> str:
    """Write a column for every key that any row has, in the order in which the keys first appear."""
    escaped_rows = [{_to_cell(key): _to_cell(value) for key, value in row.items()} for row in rows]
    columns = list(dict.fromkeys(key for row in escaped_rows for key in row))
    if not columns:
        columns = ["number"]  # CSV readers reject a file without a header.
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(escaped_rows)
    return text.getvalue()


def _flatten(item: Mapping[str, Any]) -> dict[str, Any]:
    """Turn a window, a trial or a sweep into one row. Metrics on fresh seeds replace those of the search."""
    row = {key: value for key, value in item.items() if not isinstance(value, dict) and key not in _OPTIONAL_DICTS}
    for field in _EXPANDED_DICTS:
        row.update(item.get(field) or {})
    fresh = item.get("fresh") or item.get("best_fresh")
    if fresh:
        row.update(fresh["metrics"])
        row["fresh_seeds"] = fresh["seeds"]
    if "seeds" in row:
        row["seeds"] = sum(seed["metrics"]["accuracy"] is not None for seed in row["seeds"])
    return row


def _to_cell(value: Any) -> Any:
    """Write lists and dicts as JSON, and put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    if isinstance(value, list | dict):
        return json.dumps(value)
    return value
