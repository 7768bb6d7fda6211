"""A sweep's answer in words. It is built once, here, and the terminal, the report and MLflow all show it."""

from sortsweep.config.objective import NOT_SCORES, Objective
from sortsweep.results import Confirmation, Status, Summary, best_known_metrics
from sortsweep.search import verdicts
from sortsweep.search.answer import Answer
from sortsweep.search.budgets import BUDGET_UNITS
from sortsweep.search.trial import Trial
from sortsweep.utils.formatting import format_count, format_precision_limit, format_range_edge, format_score


def summarise_sweep(status: Status, answer: Answer) -> Summary:
    winner = answer.winner
    confirmation = answer.confirmation
    # A confirmation by an earlier version compared accuracies, whatever the sweep's objective.
    objective = Objective(confirmation["objective"]) if confirmation else Objective.reported(status["objectives"])
    title = f"The best of {format_count(status['counts']['complete'], 'complete trial')} is {winner.name}."
    if confirmation and confirmation["control_trial"] is not None:
        title = f"{verdicts.advice(confirmation)} {title}"
    elif not winner.uses_curriculum:
        title = f"So far, it is best to use no curriculum. {title}"
    return {
        "title": title,
        "schedule": verdicts.schedule_in_words(winner.first_job),
        "score": _score(winner, objective, confirmation, status["references"]["chance"]),
        "verdict": answer.verdict,
        "notes": _notes(status, winner, objective, confirmation),
    }


def _score(winner: Trial, objective: Objective, confirmation: Confirmation | None, chance: float | None) -> str:
    if confirmation is not None:
        confirmed = (
            confirmation["candidates"][0] if confirmation["uses_curriculum"] else verdicts.control_in(confirmation)
        )
        score = f"{confirmation['split'].capitalize()} {objective.metric} {format_score(confirmed['mean'])}"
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


def _notes(status: Status, winner: Trial, objective: Objective, confirmation: Confirmation | None) -> list[str]:
    notes = _best_at_budgets(status) + _other_metrics(winner, objective)
    chosen_by = Objective.main(status["objectives"])
    if chosen_by != objective:
        notes.append(f"The winner was chosen for its {chosen_by.metric}.")
    if confirmation is not None:
        notes += _luckier_runners_up(confirmation) + verdicts.other_comparisons(confirmation)
        if confirmation["control_trial"] is None:
            notes.append("This confirmation tuned only the control. Run confirm again to get the better of both sides.")
    notes += winner.recipe.preset.notes()
    newer = status["newer_than_confirmation"]
    if newer:
        notes.append(f"The confirmation is older than {len(newer)} of the trials. Run confirm again to include them.")
    return notes + [f"{format_range_edge(edge)}." for edge in status["edges"]]


def _luckier_runners_up(confirmation: Confirmation) -> list[str]:
    """A sentence on why the best schedule ranks above one that shows a better score, if there is such a one."""
    objective = Objective(confirmation["objective"])
    best, *others = confirmation["candidates"][: len(confirmation["trials"])]
    for other in others:
        is_better = objective.signed(other["validation"]) < objective.signed(best["validation"])
        if is_better and other["seeds"] != best["seeds"]:
            return [
                f"The score of {other['name']} looks better than that of {best['name']}, but is from other seeds. "
                f"On the seeds that both had, {best['name']} was ahead."
            ]
    return []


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
