"""A sweep's answer in words. It is built once, here, and the terminal, the report and MLflow all show it."""

from collections.abc import Sequence

from sortsweep.config.dials import SHARE, dial_label, format_dial_value, format_dials
from sortsweep.config.objective import NOT_SCORES, Objective
from sortsweep.results import Candidate, Confirmation, Status, Summary, best_known_metrics
from sortsweep.search.budgets import BUDGET_UNITS
from sortsweep.search.trial import Trial
from sortsweep.store.windows import WindowResult
from sortsweep.utils.formatting import format_count, format_precision_limit, format_range_edge, format_score

_MAX_LISTED_WINDOWS = 6
_ORDERS = {"easy_first": "easiest first", "hard_first": "hardest first", "random": "in a random order"}
_BASELINE_SUBJECTS = {
    "control": "The control, without a curriculum,",
    "paper schedule": "The paper's schedule",
    "even steps": "A plain curriculum of even steps",
    "easy first": "With the easiest examples first, the same schedule",
    "hard first": "With the hardest examples first, the same schedule",
    "random order": "With the examples in a random order, the same schedule",
}


def summarise_sweep(status: Status, winner: Trial, confirmation: Confirmation | None) -> Summary:
    """`confirmation` is that of the sweep's latest `confirm`. It counts only if it chose `winner`."""
    if not status["confirmed"]:
        confirmation = None
    # A confirmation by an earlier version compared accuracies, whatever the sweep's objective.
    objective = Objective(confirmation["objective"]) if confirmation else Objective.reported(status["objectives"])
    complete = format_count(status["counts"]["complete"], "complete trial")
    return {
        "title": f"The best of {complete} is {winner.name}.",
        "schedule": _schedule(winner),
        "score": _score(winner, objective, confirmation, status["references"]["chance"]),
        "verdict": _verdict(confirmation),
        "notes": _notes(status, winner, objective, confirmation),
    }


def _schedule(winner: Trial) -> str:
    curriculum = winner.recipe.curriculum
    sentences = [_windows(winner.windows)]
    if SHARE in winner.recipe.task.dials:
        sentences.append(f"Examples are opened {_ORDERS[curriculum.order]}.")
    if curriculum.replay:
        sentences.append(f"{curriculum.replay:.0%} of the batches replay earlier windows.")
    return " ".join(sentences)


def _windows(windows: Sequence[WindowResult]) -> str:
    """A sentence such as "digits = 1 for 200 steps, then 3 for 400". Several dials are given as tuples."""
    if len(windows) > _MAX_LISTED_WINDOWS:
        first = format_dials(windows[0].dials)
        last = format_dials(windows[-1].dials)
        return f"{len(windows)} windows from {first} to {last}, in {windows[-1].steps:,} steps."
    parts: list[str] = []
    steps_before = 0
    for window in windows:
        values = _as_tuple([format_dial_value(value) for value in window.dials.values()])
        unit = "" if parts else " steps"
        parts.append(f"{values} for {window.steps - steps_before:,}{unit}")
        steps_before = window.steps
    names = _as_tuple([dial_label(name) for name in windows[0].dials])
    return f"{names} = {', then '.join(parts)}."


def _as_tuple(texts: Sequence[str]) -> str:
    return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"


def _score(winner: Trial, objective: Objective, confirmation: Confirmation | None, chance: float | None) -> str:
    if confirmation is not None:
        confirmed = confirmation["candidates"][0]
        score = f"Test {objective.metric} {format_score(confirmed['mean'])}"
        if confirmed["interval"]:
            low, high = confirmed["interval"]
            score += f" (95% interval {format_score(low)} to {format_score(high)})"
        score += f" on {format_count(len(confirmed['scores']), 'fresh seed')}."
    elif objective.read(winner.metrics) is None:
        score = f"It has no mean {objective.metric}, since it diverged on one of its seeds."
    else:
        seeds = len(winner.seed_metrics)
        which_seeds = "the one seed" if seeds == 1 else f"the {seeds} seeds"
        result = objective.describe(winner.metrics)
        score = f"Validation {result} on {which_seeds} that chose it, so part of that is luck."
    if chance is not None and objective.metric == "accuracy":
        score += f" Chance is {chance:.3g}."
    return score


def _verdict(confirmation: Confirmation | None) -> str:
    if confirmation is None:
        return "Not known yet. Run sortsweep confirm to measure what this schedule gains over no curriculum."
    control = next(candidate for candidate in confirmation["candidates"] if candidate["name"] == "control")
    return _comparison(_BASELINE_SUBJECTS["control"], control, confirmation)


def _notes(status: Status, winner: Trial, objective: Objective, confirmation: Confirmation | None) -> list[str]:
    notes = _best_at_budgets(status) + _other_metrics(winner, objective)
    chosen_by = Objective.main(status["objectives"])
    if chosen_by != objective:
        notes.append(f"The winner was chosen for its {chosen_by.metric}.")
    if confirmation is not None:
        notes += _other_comparisons(confirmation)
    notes += winner.recipe.preset.notes()
    newer = status["newer_than_confirmation"]
    if newer:
        notes.append(f"The confirmation is older than {len(newer)} of the trials. Run confirm again to include them.")
    return notes + [f"{format_range_edge(edge)}." for edge in status["edges"]]


def _best_at_budgets(status: Status) -> list[str]:
    """A sentence for each budget, with its best trial's validation score and schedule."""
    objective = Objective.reported(status["objectives"])
    trials = {trial["number"]: trial for trial in status["trials"]}
    sentences = []
    for best in status["best_at_budget"]:
        unit = BUDGET_UNITS[best["key"]]
        budget = f"{best['budget']:.3g}" if unit == "FLOPs" else f"{best['budget']:,}"
        trial = trials[best["trial"]]
        metrics, _ = best_known_metrics(trial)
        seeds = " on fresh seeds" if trial["fresh"] else ""
        sentences.append(
            f"At {budget} {unit}, the best is {trial['name']}, "
            f"with validation {objective.describe(metrics)}{seeds}: {trial['schedule']}."
        )
    return sentences


def _other_metrics(winner: Trial, objective: Objective) -> list[str]:
    """A sentence with the winner's validation metrics other than the objective's, if it has any."""
    metrics = dict(winner.ranking_metrics)
    left_out = {objective.metric, *NOT_SCORES}
    parts = [Objective(f"max:{name}").describe(metrics) for name in metrics if name not in left_out]
    if metrics.get("precision_limit"):
        saturated = " (saturated)" if metrics["precision_saturated"] else ""
        parts.append(f"precision limit {format_precision_limit(metrics)}{saturated}")
    return [f"On the validation set, the winner has {', '.join(parts)}."] if parts else []


def _other_comparisons(confirmation: Confirmation) -> list[str]:
    """The winner against the runner-up, and against each baseline other than the control."""
    leader_count = len(confirmation["trials"])
    runners_up = confirmation["candidates"][1:leader_count]
    other_baselines = confirmation["candidates"][leader_count + 1 :]
    sentences = [_comparison(f"The runner-up, {other['name']},", other, confirmation) for other in runners_up[:1]]
    for other in other_baselines:
        sentences.append(_comparison(_BASELINE_SUBJECTS[other["name"]], other, confirmation))
    return sentences


def _comparison(subject: str, other: Candidate, confirmation: Confirmation) -> str:
    """Two sentences: the test score of `other`, and whether the winner's differs from it by more than noise."""
    objective = Objective(confirmation["objective"])
    difference = other["difference"]
    assert difference is not None  # Only the winner itself has no difference.
    if difference["interval"] is None:
        judgement = "one seed cannot tell from noise"
    elif difference["within_noise"]:
        judgement = "is within noise"
    else:
        judgement = "is beyond noise"
    direction = "leads" if objective.signed(difference["mean"]) <= 0 else "trails"
    # A candidate that stopped early has fewer seeds, so the lead is not the gap between the two means that are shown.
    shared_seeds = len(other["scores"])
    the_winner = "The winner"
    if shared_seeds < len(confirmation["candidates"][0]["scores"]):
        the_winner = f"On the {format_count(shared_seeds, 'seed')} that both have, the winner"
    return (
        f"{subject} has a test {objective.metric} of {format_score(other['mean'])}. "
        f"{the_winner} {direction} by {format_score(abs(difference['mean']))}, which {judgement}."
    )
