"""Rules that stop a trial at a window's end. `docs/performance.md` has what each saves and loses.

A rule sees curves alone, and curves are read from the study, so pruning goes on unchanged after a resume.
"""

import bisect
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from sortsweep.search.trial import Trial

MIN_RIVALS = 3
RUNGS = (0.25, 0.5)


@dataclass(frozen=True)
class Curve:
    spent: Sequence[float]
    """At each window's end, as a share of the trial's own budget."""
    scores: Sequence[float]
    """Validation accuracy on the target window."""
    complete: bool

    @classmethod
    def of(cls, trial: Trial) -> "Curve":
        total = trial.planned_steps
        scores = [window.metrics["accuracy"] for window in trial.windows]
        return cls([window.steps / total for window in trial.windows], scores, trial.state == "complete")

    def by(self, spent: float) -> float | None:
        """The score at the last window's end up to `spent`."""
        index = bisect.bisect_right(self.spent, spent + 1e-9)
        return self.scores[index - 1] if index else None

    def on_reaching(self, spent: float) -> float | None:
        """The score at the first window's end from `spent` on."""
        index = bisect.bisect_left(self.spent, spent - 1e-9)
        return self.scores[index] if index < len(self.scores) else None


Rule = Callable[[Curve, Sequence[Curve]], bool]
"""Whether to stop the first, given the sweep's other trials."""


def asha(curve: Curve, others: Sequence[Curve], rungs: Sequence[float] = RUNGS) -> bool:
    """Successive halving (Li et al. 2020): on passing a rung, stop unless in the better half there."""
    before = curve.spent[-2] if len(curve.spent) > 1 else 0
    passed = [rung for rung in rungs if before < rung - 1e-9 <= curve.spent[-1]]
    return bool(passed) and _below_median(curve, (other.on_reaching(passed[-1]) for other in others))


def median(curve: Curve, others: Sequence[Curve], after: float = RUNGS[0]) -> bool:
    """Stop below the median that the complete trials had reached by the same point."""
    spent = curve.spent[-1]
    return spent >= after and _below_median(curve, (other.by(spent) for other in others if other.complete))


def hopeless(curve: Curve, others: Sequence[Curve], after: float = 0.1, lag: float = 0.1, margin: float = 0.03) -> bool:
    """Stop a trial that is clearly below where both of the two best complete trials already were, `lag` earlier."""
    complete = sorted((other for other in others if other.complete), key=lambda other: -other.scores[-1])
    spent = curve.spent[-1]
    if len(complete) < 2 or spent < after:
        return False
    earlier = [leader.by(spent - lag) for leader in complete[:2]]
    return all(score is not None and curve.scores[-1] < score - margin for score in earlier)


def _below_median(curve: Curve, scores: Iterable[float | None]) -> bool:
    rivals = [score for score in scores if score is not None]
    return len(rivals) >= MIN_RIVALS and curve.scores[-1] < statistics.median(rivals)


RULES: dict[str, Rule] = {"asha": asha, "median": median, "hopeless": hopeless}


def should_prune(rule: str, trial: Trial, trials: Iterable[Trial]) -> bool:
    if rule == "none" or len(trial.windows) == trial.recipe.curriculum.count:
        return False
    return RULES[rule](Curve.of(trial), [Curve.of(other) for other in trials if other is not trial and other.windows])
