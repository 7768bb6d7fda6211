"""Rows as CSV."""

import csv
import io
import json
from collections.abc import Iterable, Mapping
from typing import Any

_NESTED = ("fresh", "best_fresh", "branch")
"""None, or a dict."""


def to_csv(found: Mapping[str, Any]) -> str:
    """A `status` as a table: one row a window, a trial or a sweep."""
    return rows_to_csv(map(_flat, next(found[key] for key in ("windows", "trials", "sweeps") if key in found)))


def _flat(item: Mapping[str, Any]) -> dict[str, Any]:
    row = {key: value for key, value in item.items() if not isinstance(value, dict) and key not in _NESTED}
    for nested in ("metrics", "best_metrics", "counts", "params"):
        row |= item.get(nested) or {}
    if fresh := item.get("fresh") or item.get("best_fresh"):
        row |= fresh["metrics"] | {"fresh_seeds": fresh["seeds"]}
    if "seeds" in row:
        row["seeds"] = sum(seed["metrics"]["accuracy"] is not None for seed in row["seeds"])
    return row


def rows_to_csv(rows: Iterable[Mapping[str, Any]]) -> str:
    cells, text = [{_cell(key): _cell(value) for key, value in row.items()} for row in rows], io.StringIO()
    writer = csv.DictWriter(text, list({key: None for row in cells for key in row}) or ["number"], lineterminator="\n")
    writer.writeheader()
    writer.writerows(cells)
    return text.getvalue()


def _cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return json.dumps(value) if isinstance(value, list | dict) else value
