"""How far a confirmation is believed."""

from collections.abc import Sequence
from dataclasses import replace

from sortsweep.config.schema import Sweep
from sortsweep.results import Confirmation
from sortsweep.search import selection
from sortsweep.search.comparison import seed_label
from sortsweep.search.trial import Trial


def with_fresh_seeds(
    trials: Sequence[Trial], confirmation: Confirmation, retrained: Sequence[Trial], sweep: Sweep
) -> list[Trial]:
    """The confirmed trials get their fresh seeds. They rank above those that they were chosen over, whose scores
    hold luck that theirs have lost, and below a newer trial that scores better.
    """
    by_name, found = {trial.name: trial for trial in retrained if trial.has_result}, []
    for trial in trials:
        labels = [seed_label(trial.name, seed) for seed in confirmation["seeds"]]
        fresh = [by_name[label] for label in labels if label in by_name and trial.number in confirmation["trials"]]
        found.append(replace(trial, fresh=fresh, tier=1 if fresh else 2))
    if confirmed := [selection.loss(trial.believed, sweep.score) for trial in found if trial.fresh]:
        for trial in newer(found, confirmation, sweep):
            trial.tier = 0 if selection.loss(trial.metrics, sweep.score) < min(confirmed) else 2
    return found


def newer(trials: Sequence[Trial], confirmation: Confirmation, sweep: Sweep) -> list[Trial]:
    """The complete trials that the confirmation never saw."""
    ranked = selection.ranked([replace(trial, fresh=[], tier=0) for trial in trials], sweep.objectives)
    numbers = [trial.number for trial in ranked]
    # Where they are not recorded, a trial that would have been confirmed and was not is newer.
    last = max((place for place, number in enumerate(numbers) if number in confirmation["trials"]), default=0)
    seen = confirmation.get("chosen_among", [*confirmation["trials"], *numbers[last:]])
    return [trial for trial in trials if trial.state == "complete" and trial.number not in seen]
