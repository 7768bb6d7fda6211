"""Runs' descriptions, in Markdown. `<<ID>>` stands for the address of the run with that id."""

import re
from collections.abc import Sequence
from pathlib import Path

from sortsweep.results import Status
from sortsweep.store.windows import WindowResult
from sortsweep.tracking.view import PARENT, RunView, heatmap_path
from sortsweep.utils.formatting import format_command, format_value, summary_lines

_MOST_ROWS = 20
"""A description has room for 5,000 characters."""


def escape_markdown(words: object) -> str:
    """So that a user's words stay words."""
    return re.sub(r"[\\`*_\[\]<>&|~#!:@$\n]|(?<=www)\.", lambda found: f"&#{ord(found[0])};", str(words))


def sweep_description(status: Status, runs: Path) -> str:
    parts = [escape_markdown(line) for line in summary_lines(status["summary"])]
    links = [f"[the report](<<{PARENT}>>/artifacts/report.html)"]
    if status["best"] is not None:
        links = [
            f"[trial {status['best']}](<<{status['best']}>>)",
            f"[best.yaml](<<{PARENT}>>/artifacts/best.yaml)",
            *links,
        ]
        command = format_command("train", Path(status["folder"], "best.yaml"), runs=runs)
        parts.insert(0, f"    {command}")
    return "\n\n".join([f"See {', '.join(links)}." + " This trains the winner:" * (status["best"] is not None), *parts])


def run_description(view: RunView, has_parent: bool) -> str:
    lines = [view.note, *[f"Part of [this sweep](<<{PARENT}>>)."] * has_parent, escape_markdown(view.reason or "")]
    lines += [f"See [its last heatmap](<<{view.id}>>/artifacts/{heatmap_path(w.number)})." for w in view.windows[-1:]]
    return "\n\n".join(filter(None, [" ".join(filter(None, lines)), _table(view.id, view.windows)]))


def _table(run: str, windows: Sequence[WindowResult]) -> str:
    rows, stride = [], -(-len(windows) // _MOST_ROWS) or 1
    for w in windows[::-stride][::-1]:
        steps = w.steps - (windows[w.number - 2].steps if w.number > 1 else 0)
        scores = f"{w.window['accuracy']:.4f}", f"{w.metrics['accuracy']:.4f}"
        link = f"[heatmap](<<{run}>>/artifacts/{heatmap_path(w.number)})"
        rows.append(_row(str(w.number), format_value(w.lam), f"{steps:,}", format_value(w.lr), *scores, link))
    head = [_row("window", "λ", "steps", "peak rate", "accuracy on it", "on the target", "maps"), "|---" * 7 + "|"]
    return "\n".join(head + rows) if rows else ""


def _row(*cells: str) -> str:
    """The UI leaves no room between columns."""
    return f"| {'&emsp;| '.join(cells)} |"
