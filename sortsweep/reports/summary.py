"""A sweep's answer in words. It is built once, here, and the terminal, the report and MLflow all show it."""

from collections.abc import Sequence

from sortsweep.config.fields import metric_of
from sortsweep.config.schema import COSTS
from sortsweep.results import Candidate, Confirmation, Status, Summary, task_metric_names
from sortsweep.search.trial import Trial
from sortsweep.store.windows import WindowResult
from sortsweep.tasks.sorting.published import PUBLISHED_FLOPS
from sortsweep.utils.formatting import format_interval, format_precision_limit, format_range_edge, format_value

_MAX_LISTED_WINDOWS = 6


def summarise_sweep(status: Status, winner: Trial, confirmation: Confirmation | None) -> Summary:
    """`confirmation` is that of the sweep's latest `confirm`. It counts only if it chose `winner`."""
    if not status["confirmed"]:
        confirmation = None
    complete = _count(status["counts"]["complete"], "complete trial")
    return {
        "title": f"The best of {complete} is {winner.name}.",
        "schedule": _schedule(winner.windows),
        "score": _score(winner, confirmation, status["references"]["chance"]),
        "verdict": _verdict(confirmation),
        "notes": _notes(status, winner, confirmation),
    }


def _schedule(windows: Sequence[WindowResult]) -> str:
    if len(windows) > _MAX_LISTED_WINDOWS:
        first = format_value(windows[0].lam)
        last = format_value(windows[-1].lam)
        return f"{len(windows)} windows from λ = {first} to {last}, in {windows[-1].steps:,} steps."
    parts: list[str] = []
    steps_before = 0
    for window in windows:
        unit = "" if parts else " steps"
        parts.append(f"{format_value(window.lam)} for {window.steps - steps_before:,}{unit}")
        steps_before = window.steps
    return f"λ = {', then '.join(parts)}."


def _score(winner: Trial, confirmation: Confirmation | None, chance: float | None) -> str:
    if confirmation is None:
        seeds = len(winner.seed_metrics)
        which_seeds = "the one seed" if seeds == 1 else f"the {seeds} seeds"
        accuracy = winner.metrics["accuracy"]
        score = f"Validation accuracy {accuracy:.4f} on {which_seeds} that chose it, so part of that is luck."
    else:
        confirmed = confirmation["candidates"][0]
        interval = f" (95% interval {format_interval(confirmed['interval'])})" if confirmed["interval"] else ""
        score = f"Test accuracy {confirmed['mean']:.4f}{interval} on {_count(len(winner.fresh), 'fresh seed')}."
    return score if chance is None else f"{score} Chance is {chance:.3g}."


def _verdict(confirmation: Confirmation | None) -> str:
    if confirmation is None:
        return "Not known yet. `sortsweep confirm` measures what this schedule gains over no curriculum."
    control = next(candidate for candidate in confirmation["candidates"] if candidate["name"] == "control")
    return _comparison("Without a curriculum, the same training", control)


def _notes(status: Status, winner: Trial, confirmation: Confirmation | None) -> list[str]:
    notes = [_other_metrics(winner)]
    for objective in status["objectives"]:
        if objective != "accuracy" and objective not in COSTS:
            notes.append(f"The winner was chosen for its {metric_of(objective)}.")
    if confirmation is not None:
        # The candidates are the leaders in order, then the control, then the paper's schedule.
        *leaders, _, paper_schedule = confirmation["candidates"]
        if len(leaders) > 1:
            notes.append(_comparison(f"The runner-up, {leaders[1]['name']},", leaders[1]))
        notes.append(_comparison("The paper's schedule", paper_schedule))
    references = status["references"]
    if references["chance"] is not None:
        notes.append("Accuracy is the share of vectors that are put in the right place.")
    if references["published"] is not None:
        notes.append(
            f"The paper's authors reach {references['published']} without a curriculum, in {PUBLISHED_FLOPS:.0e} FLOPs."
        )
    newer = status["newer_than_confirmation"]
    if newer:
        notes.append(f"The confirmation is older than {len(newer)} of the trials. Run `confirm` again to include them.")
    return notes + [f"{format_range_edge(edge)}." for edge in status["edges"]]


def _other_metrics(winner: Trial) -> str:
    metrics = dict(winner.ranking_metrics)
    parts = [f"error {metrics['error']:.4f}"]
    parts += [f"{name} {metrics[name]:.4g}" for name in task_metric_names(metrics)]
    if metrics["precision_limit"]:
        saturated = " (saturated)" if metrics["precision_saturated"] else ""
        parts.append(f"precision limit {format_precision_limit(metrics)}{saturated}")
    return f"On the validation set, the winner has {', '.join(parts)}."


def _comparison(subject: str, other: Candidate) -> str:
    """Two sentences: the test accuracy of `other`, and whether the winner's differs from it by more than noise."""
    difference = other["difference"]
    assert difference is not None  # Only the winner itself has no difference.
    if difference["interval"] is None:
        judgement = "one seed cannot tell from noise"
    elif difference["within_noise"]:
        judgement = "is within noise"
    else:
        judgement = "is beyond noise"
    direction = "leads" if difference["mean"] >= 0 else "trails"
    return (
        f"{subject} has a test accuracy of {other['mean']:.4f}. "
        f"The winner {direction} by {abs(difference['mean']):.4f}, which {judgement}."
    )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
