"""A schedule, and its comparison with a control, in sentences. Every page and every export shows these."""

from collections.abc import Sequence

from sortsweep.config import schedule
from sortsweep.config.dials import SHARE, dial_label, format_dial_value, format_dials
from sortsweep.config.objective import Objective
from sortsweep.results import Candidate, Confirmation, Difference, Saving
from sortsweep.search.intervals import FEWEST_SEEDS
from sortsweep.search.trial import Job, Trial, mean_metrics
from sortsweep.utils.formatting import format_count, format_interval, format_score

CONTROL = "control"
"""The name of the control among a confirmation's candidates."""

_MAX_LISTED_WINDOWS = 6
_ORDERS = {"easy_first": "easiest first", "hard_first": "hardest first", "random": "in a random order"}
_BASELINE_SUBJECTS = {
    "paper schedule": "The paper's schedule",
    "even steps": "A plain curriculum of even steps",
    "easy first": "With the easiest examples first, the schedule",
    "hard first": "With the hardest examples first, the schedule",
    "random order": "With the examples in a random order, the schedule",
}


def advice(confirmation: Confirmation) -> str:
    """Which side to use."""
    difference = control_in(confirmation)["difference"]
    choice = "this schedule" if confirmation["uses_curriculum"] else "no curriculum"
    if difference and difference["within_noise"]:
        return f"Neither side is clearly better. Going by validation, use {choice}."
    is_ahead = difference and Objective(confirmation["objective"]).signed(difference["mean"]) < 0
    if is_ahead != confirmation["uses_curriculum"]:
        return f"The validation and test sets disagree, so check your metric. Going by validation, use {choice}."
    return f"Use {choice}."


def schedule_in_words(job: Job) -> str:
    """Sentences such as "digits = 1 for 200 steps, then 3 for 400, at a peak rate of 0.01." """
    recipe = job.recipe_as_run
    windows = schedule.resolve(recipe)
    total = sum(window.steps for window in windows)
    if not job.uses_curriculum:
        text = f"{format_dials(windows[0].dials)} for all {total:,} steps"
    elif len(windows) > _MAX_LISTED_WINDOWS:
        ends = f"from {format_dials(windows[0].dials)} to {format_dials(windows[-1].dials)}"
        text = f"{len(windows)} windows {ends}, in {total:,} steps"
    else:
        parts = [
            f"{_as_tuple(list(map(format_dial_value, window.dials.values())))} for {window.steps:,}"
            for window in windows
        ]
        parts[0] += " step" if windows[0].steps == 1 else " steps"
        text = f"{_as_tuple([dial_label(name) for name in windows[0].dials])} = {', then '.join(parts)}"
    rates = [window.lr for window in windows if window.lr]
    sentences = [f"{text}, at a peak rate of {max(rates):.3g}." if rates else f"{text}."]
    if windows[0].dials.get(SHARE, 1) < 1:
        sentences.append(f"Examples are opened {_ORDERS[recipe.curriculum.order]}.")
    if recipe.curriculum.replay:
        sentences.append(f"{recipe.curriculum.replay:.0%} of the batches replay earlier windows.")
    return " ".join(sentences)


def _as_tuple(texts: Sequence[str]) -> str:
    return texts[0] if len(texts) == 1 else f"({', '.join(texts)})"


def first(curriculum: Trial | None, control: Trial | None, objective: Objective) -> str:
    """The verdict of the search alone, on the seeds that its best schedule and its best control both have."""
    if curriculum is None or control is None:
        return "Not known yet. Run sortsweep confirm to measure what a curriculum gains over none."
    seeds = min(len(curriculum.seed_metrics), len(control.seed_metrics))
    ours, theirs = (mean_metrics(trial.seed_metrics[:seeds]) for trial in (curriculum, control))
    judgement = "it is a tie"
    if objective.loss(ours) != objective.loss(theirs):
        judgement = f"the {'curriculum' if objective.loss(ours) < objective.loss(theirs) else 'control'} is ahead"
    return (
        f"On {'one seed' if seeds == 1 else f'{seeds} seeds'} only, {judgement}. "
        f"Validation {objective.describe(ours)} with a curriculum ({curriculum.name}), against "
        f"{format_score(objective.read(theirs))} without one ({control.name}). "
        "Run sortsweep confirm to tune both sides alike, and to test them on fresh seeds."
    )


def control_in(confirmation: Confirmation) -> Candidate:
    return confirmation["candidates"][len(confirmation["trials"])]


def confirmed(confirmation: Confirmation) -> str:
    """The verdict of `confirm`: who wins, by how much, and what that saves."""
    objective = Objective(confirmation["objective"])
    curriculum = confirmation["candidates"][0]
    control = control_in(confirmation)
    difference = control["difference"]
    assert difference is not None  # Only the best schedule itself has no difference.

    # Each lead is that of the side which is ahead on average.
    is_ahead = objective.signed(difference["mean"]) < 0
    sign = -1 if difference["mean"] < 0 else 1
    leader = "The curriculum" if is_ahead else "The control"
    pairs = zip(curriculum["scores"], control["scores"], strict=False)
    seeds_ahead = sum(sign * (ours - theirs) > 0 for ours, theirs in pairs)
    seeds = len(control["scores"])
    lead = f"on average by {format_score(abs(difference['mean']))}"

    if difference["interval"]:
        judgement = "It is a tie." if difference["within_noise"] else f"{leader} wins."
        lead += f" (95% interval {format_interval(sorted(sign * end for end in difference['interval']))})"
    elif seeds < FEWEST_SEEDS:
        judgement = f"A verdict needs {FEWEST_SEEDS} seeds."
    else:
        judgement = "There is no verdict, since every seed gave the same scores. Seed your loop with `run.seed`."
    sentences = [
        judgement,
        f"{confirmation['split'].capitalize()} {objective.metric} {format_score(curriculum['mean'])} "
        f"with a curriculum, against {format_score(control['mean'])} without one.",
    ]
    if difference["mean"]:
        sentences.append(f"{leader} is ahead on {seeds_ahead} of {format_count(seeds, 'fresh seed')}, {lead}.")
    if curriculum["stalled"] or control["stalled"]:
        sentences.append(
            f"Training stalled or diverged on {format_count(curriculum['stalled'], 'seed')} with the curriculum, "
            f"and on {control['stalled']} without."
        )
    if confirmation["saving"]:
        subject = (
            "If that lead is real, the curriculum"
            if difference["within_noise"]
            else "Judged by shorter trainings, the curriculum"
        )
        sentences.append(f"{subject} reaches the control's {objective.metric} {_saved(confirmation['saving'])}.")
    if confirmation["split"] == "validation":
        sentences.append("These are validation scores on fresh seeds, since the loop does not call `run.report_test`.")
    if confirmation["scale"] != 1:
        sentences.append(f"Both sides trained {confirmation['scale']:g} times as long as in the search.")
    return " ".join(sentences)


def _saved(saving: Saving) -> str:
    """A phrase such as "with 1.3 times fewer steps and 1.6 times fewer FLOPs, in 1.7 times less time"."""

    def times(factor: float, fewer: str, noun: str) -> str:
        if round(factor, 1) == 1:
            return f"about the same {noun}"
        if factor < 1:
            return f"{'at most ' if saving['is_bound'] else ''}{1 / factor:.2g} times more {noun}"
        return f"{'at least ' if saving['is_bound'] else ''}{factor:.2g} times {fewer} {noun}"

    counts = {"steps": saving["steps"], "FLOPs": saving["flops"]}
    text = "with " + " and ".join(times(factor, "fewer", noun) for noun, factor in counts.items() if factor)
    return f"{text}, in {times(saving['seconds'], 'less', 'time')}" if saving["seconds"] else text


def other_comparisons(confirmation: Confirmation) -> list[str]:
    """The best schedule against each baseline other than the control."""
    objective = Objective(confirmation["objective"])
    sentences = []
    for other in confirmation["candidates"][len(confirmation["trials"]) + 1 :]:
        difference = other["difference"]
        assert difference is not None
        sentences.append(
            f"{_BASELINE_SUBJECTS[other['name']]} has a {confirmation['split']} {objective.metric} of "
            f"{format_score(other['mean'])} on {format_count(len(other['scores']), 'seed')}. "
            f"There the best schedule {_against_baseline(other['mean'], difference, objective)}."
        )
    return sentences


def _against_baseline(baseline_score: float, difference: Difference, objective: Objective) -> str:
    """Return what the best schedule does beside a baseline, as the end of a sentence about that schedule."""
    gap = difference["mean"]
    if not gap:
        return "scores the same"
    direction = "leads" if objective.signed(gap) <= 0 else "trails"
    if not difference["interval"]:
        noise = "so few seeds cannot tell from noise"
    elif difference["within_noise"]:
        noise = "is within noise"
    else:
        noise = "is beyond noise"
    return f"has {format_score(baseline_score + gap)}. It {direction} by {format_score(abs(gap))}, which {noise}"
