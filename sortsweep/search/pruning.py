"""`sweep.pruning`: rules that stop a trial at the end of a window. `docs/performance.md` measures each rule.

A rule sees only learning curves. Those are read from the study, so a resumed sweep prunes as it would have before.
"""

import bisect
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from sortsweep.config.objective import Objective
from sortsweep.config.schema import Sweep
from sortsweep.search.trial import Job, Trial

MIN_RIVALS = 3
"""A trial is compared with a median only once this many other trials have a score at that point."""
RUNGS = (0.25, 0.5)
"""The shares of a trial's budget at which ASHA halves the trials."""
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Curve:
    """A trial's score after each of its windows."""

    spent: Sequence[float]
    """The share of the trial's own budget that was used by the end of each window."""
    scores: Sequence[float]
    """The objective on the target's validation set, with its sign chosen so that higher is better."""
    complete: bool
    is_accuracy: bool = True
    """Whether the scores are accuracies, whose scale is known to run from 0 to 1."""

    @classmethod
    def of(cls, job: Job, objective: Objective) -> "Curve":
        windows = [window for window in job.windows if objective.metric in window.metrics]
        return cls(
            spent=[window.steps / job.planned_steps for window in windows],
            scores=[-objective.loss(window.metrics) for window in windows],
            complete=job.state == "complete",
            is_accuracy=objective.metric == "accuracy",
        )

    def score_before(self, spent: float) -> float | None:
        """The score of the last window that ended at or before `spent`."""
        index = bisect.bisect_right(self.spent, spent + _ROUNDING)
        return self.scores[index - 1] if index else None

    def score_after(self, spent: float) -> float | None:
        """The score of the first window that ended at or after `spent`."""
        index = bisect.bisect_left(self.spent, spent - _ROUNDING)
        return self.scores[index] if index < len(self.scores) else None


Rule = Callable[[Curve, Sequence[Curve]], bool]
"""A rule takes one trial's curve and those of the sweep's other trials, and returns whether to stop that trial."""


def asha(curve: Curve, others: Sequence[Curve], rungs: Sequence[float] = RUNGS) -> bool:
    """Successive halving (Li et al. 2020): stop a trial that passes a rung in the worse half of the trials."""
    window_start = curve.spent[-2] if len(curve.spent) > 1 else 0
    passed = [rung for rung in rungs if window_start < rung - _ROUNDING <= curve.spent[-1]]
    if not passed:
        return False
    return _is_below_median(curve, [other.score_after(passed[-1]) for other in others])


def median(curve: Curve, others: Sequence[Curve], after: float = RUNGS[0]) -> bool:
    """Stop a trial that is below the median score which the complete trials had at the same point."""
    spent = curve.spent[-1]
    if spent < after:
        return False
    return _is_below_median(curve, [other.score_before(spent) for other in others if other.complete])


def hopeless(curve: Curve, others: Sequence[Curve], after: float = 0.1, lag: float = 0.1, margin: float = 0.03) -> bool:
    """Stop a trial that is `margin` below the scores which the two best complete trials had `lag` earlier.

    For another metric than accuracy, `margin` is a share of the scale of those two trials' scores.
    """
    complete = [other for other in others if other.complete]
    spent = curve.spent[-1]
    if len(complete) < 2 or spent < after:
        return False
    leaders = sorted(complete, key=lambda other: -other.scores[-1])[:2]
    if not curve.is_accuracy:
        leader_scores = [score for leader in leaders for score in leader.scores]
        margin *= max(max(leader_scores) - min(leader_scores), abs(max(leader_scores)))
    earlier_scores = [leader.score_before(spent - lag) for leader in leaders]
    return all(score is not None and curve.scores[-1] < score - margin for score in earlier_scores)


RULES: dict[str, Rule] = {"asha": asha, "median": median, "hopeless": hopeless}


def should_prune(job: Job, trials: Mapping[int, Trial], sweep: Sweep) -> bool:
    """Whether to stop `job` after its latest window. `trials` are the sweep's, by number.

    A further seed of a trial is never pruned. Nor is a trial on a window that it took from another training.
    """
    if sweep.pruning == "none" or job.is_extra_seed or len(job.windows) == job.recipe.curriculum.count:
        return False
    objective = sweep.reported_objective
    if job.windows[-1].reused or objective.metric not in job.windows[-1].metrics:
        return False
    curve = Curve.of(job, objective)
    # A control scores well on the target long before a curriculum does, so each is judged among its own kind.
    first_jobs = [trial.first_job for trial in trials.values() if trial.uses_curriculum == job.uses_curriculum]
    others = [Curve.of(other, objective) for other in first_jobs if other is not job and other.windows]
    return RULES[sweep.pruning](curve, others)


def _is_below_median(curve: Curve, other_scores: Iterable[float | None]) -> bool:
    known_scores = [score for score in other_scores if score is not None]
    return len(known_scores) >= MIN_RIVALS and curve.scores[-1] < statistics.median(known_scores)
