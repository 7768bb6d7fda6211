"""What a sweep found, in a few sentences."""

from collections.abc import Sequence

from sortsweep.config.fields import metric_of
from sortsweep.config.schema import COSTS
from sortsweep.results import Candidate, Confirmation, Status, believed
from sortsweep.store.windows import WindowResult
from sortsweep.utils.formatting import format_range_edge, format_value


def answer(status: Status, confirmation: Confirmation | None, windows: Sequence[WindowResult] = ()) -> list[str]:
    """`windows` are the best trial's."""
    if (best := next((trial for trial in status["trials"] if trial["number"] == status["best"]), None)) is None:
        return ["No trial has finished."]
    (metrics, seeds), complete = believed(best), status["counts"]["complete"]
    lines = [f"The best of {complete} complete trials is {best['name']}{_schedule(windows)}."]
    for name in (metric_of(objective) for objective in status["objectives"] if objective not in ("accuracy", *COSTS)):
        lines.append(f"It was chosen for its {name}, {format_value(metrics.get(name))} on the validation set.")
    if not (status["confirmed"] and confirmation):
        which = "the one seed" if seeds == "1" else f"the {seeds} seeds"
        lines += [
            f"Its validation accuracy is {metrics['accuracy']:.4f}, on {which} that chose it, so part of that is luck.",
            "What it gains over no curriculum and over the paper's schedule is not known yet: confirm measures both.",
        ]
    else:
        winner, *others = confirmation["candidates"]
        interval = " (95% interval {:.4f} to {:.4f})".format(*winner["interval"]) if winner["interval"] else ""
        lines.append(f"On {seeds} seeds its test accuracy is {winner['mean']:.4f}{interval}.")
        names = {"control": "the same training without a curriculum", "paper schedule": "the paper's schedule"}
        lines += [_gain(names.get(other["name"], other["name"]), other) for other in [*others[:-2][:1], *others[-2:]]]
    if newer := status["newer_than_confirmation"]:
        lines.append(f"The confirmation is older than {len(newer)} of the trials, so run it again.")
    return lines + [f"{format_range_edge(edge)}." for edge in status["edges"]]


def _schedule(windows: Sequence[WindowResult]) -> str:
    if not windows:
        return ""
    if len(windows) > 5:
        first, last = windows[0], windows[-1]
        return f": {len(windows)} windows from λ = {format_value(first.lam)} to {format_value(last.lam)}, in {last.steps:,} steps"
    starts = [0, *(window.steps for window in windows)]
    parts = (f"{format_value(w.lam)} for {w.steps - start:,}" for w, start in zip(windows, starts, strict=False))
    return f": λ = {', then '.join(parts)} steps"


def _gain(name: str, other: Candidate) -> str:
    difference = other["difference"] or {"mean": 0.0, "interval": None, "within_noise": True}
    lead = f"It {'leads' if difference['mean'] >= 0 else 'trails'} {name} by {abs(difference['mean']):.4f}"
    return f"{lead}, which is {'within' if difference['within_noise'] else 'beyond'} noise."
