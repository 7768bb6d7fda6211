"""Flat rows for `status --csv` and `dataframe`, and CSV for those and for the data behind each plot."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sortsweep.utils.formatting import column_names

Row = dict[str, Any]

_OPTIONAL_DICTS = ("fresh", "best_fresh", "branch")
"""Fields that hold a dict or None. They never get a column of their own, even where they are None."""
_FRESH_SEEDS = "fresh_seeds"
_FORMULA_PREFIXES = ("=", "+", "-", "@")


def to_csv(status: Mapping[str, Any]) -> str:
    """Turn a result of `status` into CSV."""
    return rows_to_csv(status_rows(status))


def status_rows(status: Mapping[str, Any]) -> list[Row]:
    """Turn a result of `status` into one row for each window, or else each trial, or else each sweep.

    Users name their dials and metrics. One that has the name of another column gets the prefix `dials.` or `metrics.`,
    in every row.
    """
    if "windows" in status:
        items = status["windows"]
    elif "trials" in status:
        items = status["trials"]
    else:
        items = status["sweeps"]

    rows = [_plain_fields(item) for item in items]
    last_fields = [_last_fields(item) for item in items]
    taken = {*_keys_of(rows), *_keys_of(last_fields), _FRESH_SEEDS}
    for prefix, read_group in [("dials.", _dials), ("metrics.", _window_scores), ("metrics.", _metrics)]:
        groups = [read_group(item) for item in items]
        columns = column_names(_keys_of(groups), prefix, is_taken=lambda name: name in taken)
        taken.update(columns.values())
        for row, group in zip(rows, groups, strict=True):
            row.update({columns[name]: value for name, value in group.items()})
    return [row | fields for row, fields in zip(rows, last_fields, strict=True)]


def rows_to_csv(rows: Iterable[Mapping[str, Any]]) -> str:
    """Write a column for every key that any row has, in the order in which the keys first appear."""
    all_rows = list(rows)
    columns = _keys_of(all_rows) or ["number"]  # CSV readers reject a file without a header.
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_to_cell(column) for column in columns)
    for row in all_rows:
        writer.writerow(_to_cell(row.get(column)) for column in columns)
    return text.getvalue()


def _keys_of(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def _plain_fields(item: Mapping[str, Any]) -> Row:
    """The fields of a window, a trial or a sweep that are a column as they are."""
    row = {key: value for key, value in item.items() if not isinstance(value, dict) and key not in _OPTIONAL_DICTS}
    if "seeds" in row:
        row["seeds"] = sum(seed["metrics"]["flops"] is not None for seed in row["seeds"])
    return row


def _dials(item: Mapping[str, Any]) -> Row:
    return item.get("dials", {})


def _window_scores(item: Mapping[str, Any]) -> Row:
    """A window's scores on its own data."""
    return {f"window_{name}": score for name, score in item.get("window_scores", {}).items()}


def _metrics(item: Mapping[str, Any]) -> Row:
    """The scores on the target. Those on fresh seeds replace the search's, also where they are missing."""
    metrics = item.get("metrics") or item.get("best_metrics") or {}
    fresh = _fresh(item)
    return dict.fromkeys(metrics) | fresh["metrics"] if fresh else dict(metrics)


def _last_fields(item: Mapping[str, Any]) -> Row:
    """The columns that follow the metrics."""
    # A sweep's own `running` is a flag, so the number of its running trials needs another name.
    counts = {"running_trials" if state == "running" else state: n for state, n in item.get("counts", {}).items()}
    row = counts | item.get("params", {})
    fresh = _fresh(item)
    if fresh:
        row[_FRESH_SEEDS] = fresh["seeds"]
    return row


def _fresh(item: Mapping[str, Any]) -> Mapping[str, Any] | None:
    return item.get("fresh") or item.get("best_fresh")


def _to_cell(value: Any) -> Any:
    """Write lists and dicts as JSON, and put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    if isinstance(value, list | dict):
        return json.dumps(value)
    return value
