"""The descriptions of runs, in Markdown.

`<<ID>>` stands for the address of the run whose view has that id, and `<<ID/PATH>>` for a page within that run.
`Experiment` fills the addresses in, since only it knows MLflow's run ids.
"""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from sortsweep.config.dials import dial_label, format_dial_value
from sortsweep.results import Status, train_words
from sortsweep.store.windows import WindowResult
from sortsweep.tracking.view import OVERVIEW_FILE, PARENT, RunView, heatmap_path
from sortsweep.utils.formatting import format_command, format_count, format_score, format_value

_MAX_TABLE_ROWS = 16
"""A description has room for 5,000 characters, so the table of a long schedule skips windows."""
_DIALS_PER_ROW = 12
"""About this many dials take as much room as all the rest of a row, whose link is long."""
_MAX_NAME_LENGTH = 40


def escape_markdown(text: object) -> str:
    """Escape a user's text, so that none of it becomes a link, a table cell, a formula or HTML."""
    return re.sub(r"[\\`*_\[\]<>&|~#!:@$\n]|(?<=www)\.", lambda match: f"&#{ord(match[0])};", str(text))


def sweep_description(status: Status, runs: Path, was_interrupted: bool = False) -> str:
    """The sweep's schedule, score and verdict, then the command that trains the winner, the links and the notes."""
    summary = status["summary"]
    best = status["best"]
    ended = sum(status["counts"].values()) - status["counts"]["running"]
    # A sweep attaches its files when it ends.
    has_ended = not (status["running"] or was_interrupted)
    state = "is still running" if status["running"] else "was stopped"
    progress = f"The sweep {state}, with {ended} of {format_count(status['target_trials'], 'trial')} done."
    report = f"[the report](<<{PARENT}/artifacts/report.html>>)"
    if summary is None:
        return f"No trial is complete. See {report}." if has_ended else progress

    command = format_command(*train_words(status, f"{status['folder']}/best.yaml"), runs=runs)
    links = f"See [trial {best}](<<{best}>>), [best.yaml](<<{PARENT}/artifacts/best.yaml>>) and {report}."
    title = escape_markdown(summary["title"])
    paragraphs = [
        title if has_ended else f"{progress} {title}",
        f"**Schedule:** {escape_markdown(summary['schedule'])}",
        f"**Score:** {escape_markdown(summary['score'])}",
        f"**Verdict:** {escape_markdown(summary['verdict'])}",
        f"Train it with {_inline_code(command)}",
        links if has_ended else f"See [trial {best}](<<{best}>>).",
        "\n".join(f"- {escape_markdown(note)}" for note in summary["notes"]),
    ]
    return "\n\n".join(paragraphs).rstrip()


def _inline_code(text: str) -> str:
    """A path may contain backticks, so the fence is longer than any run of them in `text`."""
    fence = "`"
    while fence in text:
        fence += "`"
    return f"{fence}{text}{fence}"


def run_description(view: RunView, has_parent: bool) -> str:
    """The view's note and a few sentences, then a table of the finished windows."""
    sentences = []
    if view.note:
        sentences.append(view.note)
    if has_parent:
        sentences.append(f"Part of [this sweep](<<{PARENT}>>).")
    if view.reason:
        sentences.append(escape_markdown(view.reason))
    if not view.windows:
        return " ".join(sentences)
    last = view.windows[-1]
    if view.state == "complete" and any(window.has_picture for window in view.windows):
        sentences.append(f"See [its pictures](<<{view.id}/artifacts/{OVERVIEW_FILE}>>).")
    elif last.has_picture:
        sentences.append(f"See [its last picture]({_heatmap_address(view.id, last)}).")
    return " ".join(sentences) + "\n\n" + _window_table(view)


def _window_table(view: RunView) -> str:
    windows = view.windows
    objective = view.objective_for(windows[-1])
    metric = escape_markdown(objective.metric[:_MAX_NAME_LENGTH])
    dial_names = list(windows[0].dials)
    dial_labels = [escape_markdown(dial_label(name)[:_MAX_NAME_LENGTH]) for name in dial_names]
    header = ["window", *dial_labels, "steps", "peak rate", f"window {metric}", f"target {metric}", "picture"]
    rows = [_table_row(header), "|---" * len(header) + "|"]
    max_rows = max(_MAX_TABLE_ROWS * _DIALS_PER_ROW // (_DIALS_PER_ROW + len(dial_names) - 1), 1)
    # Counting back from the end keeps the last window in the table.
    stride = math.ceil(len(windows) / max_rows)
    for window in reversed(windows[::-stride]):
        steps_before = windows[window.number - 2].steps if window.number > 1 else 0
        cells = [
            str(window.number),
            *(format_dial_value(window.dials[name]) for name in dial_names),
            f"{window.steps - steps_before:,}",
            format_value(window.lr or ""),
            format_score(objective.read(window.window)),
            format_score(objective.read(window.metrics)),
            f"[picture]({_heatmap_address(view.id, window)})" if window.has_picture else "",
        ]
        rows.append(_table_row(cells))
    return "\n".join(rows)


def _table_row(cells: Sequence[str]) -> str:
    # The UI leaves no room between columns, so a wide space separates them.
    return f"| {'&emsp;| '.join(cells)} |"


def _heatmap_address(view_id: str, window: WindowResult) -> str:
    return f"<<{view_id}/artifacts/{heatmap_path(window.number)}>>"
