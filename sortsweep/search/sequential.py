"""The rule by which `confirm` spends fresh seeds only until its verdicts are clear.

It is a group-sequential test. The paired differences are examined at up to three *looks*, each with more seeds. A look
gives a verdict if its Student's interval excludes zero. The error rates of the looks add up to 5%, so for normal scores
the chance of a false verdict at any of them is at most that.
"""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from sortsweep.search.intervals import ERROR_RATE, paired_difference

_FEWEST_SEEDS = 3
_EARLY_ERROR_RATE = 0.01
_LEADERS_SHARE = 0.4
"""The share of the fresh seeds on which the winner is chosen. The others dilute the luck of that choice."""


@dataclass(frozen=True)
class Look:
    """One examination of the paired differences."""

    seeds: int
    error_rate: float
    """The chance that this look's interval misses the true difference."""


@dataclass(frozen=True)
class Outcome:
    """The scores of one training, as losses: lower is better. `test` is infinite if it diverged."""

    validation: float
    test: float


Train = Callable[[Mapping[str, int]], Mapping[str, Sequence[Outcome]]]
"""Takes a number of fresh seeds by candidate's name, and gives the outcomes on them. It trains only what is missing."""


def plan_looks(most_seeds: int, all_seeds: bool = False) -> list[Look]:
    """The looks for a comparison that may take `most_seeds`. With `all_seeds`, the last is the only one."""
    early_counts: list[int] = []
    if not all_seeds:
        middle = round(math.sqrt(_FEWEST_SEEDS * most_seeds))
        early_counts = sorted({count for count in (_FEWEST_SEEDS, middle) if _FEWEST_SEEDS <= count < most_seeds})
    early_looks = [Look(count, _EARLY_ERROR_RATE) for count in early_counts]
    return [*early_looks, Look(most_seeds, ERROR_RATE - _EARLY_ERROR_RATE * len(early_looks))]


def seeds_for_leaders(most_seeds: int, all_seeds: bool = False) -> int:
    """The number of fresh seeds on which the leaders are compared. Only their winner gets more."""
    if all_seeds or most_seeds <= 2:
        return most_seeds
    return math.ceil(_LEADERS_SHARE * most_seeds)


@dataclass
class Comparison:
    """Compares a winner with its control and its other baselines."""

    train: Train
    looks: Sequence[Look]
    winner: str
    leader_losses: Sequence[float]
    """The validation losses of all the trainings from which the winner was chosen."""
    search_losses: Sequence[float]
    """The validation losses of all the trainings in the search for the control."""
    finalists: Mapping[str, float]
    """The recipes that may become the control, best first, each with its validation loss in that search."""
    best_of_kinds: Sequence[str]
    """The finalists that were the best of their kind."""
    baselines: Sequence[str]

    def run(self) -> tuple[str, dict[str, Look]]:
        """Returns the control's name, and the look at which the comparison with it and with each baseline ended."""
        control, other_control_losses = self._choose_control()
        control_spread = self._spread(control, self.looks[0].seeds)
        last_looks = {}
        undecided = [control, *self.baselines]
        for look in self.looks:
            outcomes = self.train(dict.fromkeys([self.winner, *undecided], look.seeds))
            for name in list(undecided):
                last_looks[name] = look
                if name == control:
                    is_clear = self._is_clear(outcomes[self.winner], outcomes[name], look, other_control_losses)
                else:
                    # If the control's seeds differ this much, a few seeds of a baseline may all be as far off.
                    is_far = _distance(outcomes[self.winner], outcomes[name]) > control_spread
                    is_clear = is_far and self._is_clear(outcomes[self.winner], outcomes[name], look)
                if is_clear:
                    undecided.remove(name)
            if not undecided:
                break
        return control, last_looks

    def _choose_control(self) -> tuple[str, list[float]]:
        """Returns the control's name, and the validation losses of all the trainings from which it was chosen.

        The search had one seed, on which a good recipe may stall and a poor one may be lucky. So the search's choice
        stands only if its scores vary by little, beside their distance from the winner's. If they vary by more, the
        best mean on fresh seeds decides.
        """
        seeds = self.looks[0].seeds
        favourite = next(iter(self.finalists))
        may_stop_early = len(self.looks) > 1
        first_finalists = [favourite] if may_stop_early else self.best_of_kinds
        outcomes = self.train(dict.fromkeys([self.winner, *first_finalists, *self.baselines], seeds))
        favourite_mean = _mean_validation(outcomes[favourite])
        is_steady = self._spread(favourite, seeds) < _distance(outcomes[self.winner], outcomes[favourite]) / 2
        if is_steady and may_stop_early:
            return favourite, list(self.search_losses)

        contenders = [
            name for name, loss in self.finalists.items() if name in self.best_of_kinds or loss < favourite_mean
        ]
        outcomes = self.train(dict.fromkeys(contenders, seeds))
        control = min(contenders, key=lambda name: _mean_validation(outcomes[name]))
        fresh_losses = [outcome.validation for name in contenders for outcome in outcomes[name]]
        return control, [*self.search_losses, *fresh_losses]

    def _spread(self, finalist: str, seeds: int) -> float:
        """The range of a finalist's validation losses, over its search's seed and its first fresh seeds."""
        outcomes = self.train({finalist: seeds})[finalist]
        losses = [self.finalists[finalist], *(outcome.validation for outcome in outcomes)]
        return max(losses) - min(losses)

    def _is_clear(
        self, winner: Sequence[Outcome], other: Sequence[Outcome], look: Look, rival_losses: Sequence[float] = ()
    ) -> bool:
        """Whether a comparison may end at this look. `rival_losses` are of the trainings `other` was chosen from.

        Where training stalls on some seeds, a few seeds can agree by chance, and their interval is far too narrow. So
        all the trainings of one side must also beat all those of the other, including those that were not chosen.
        """
        if any(math.isinf(outcome.test) for outcome in [*winner, *other]):
            return False
        winner_side = [*self.leader_losses, *(outcome.validation for outcome in winner)]
        other_side = [*rival_losses, *(outcome.validation for outcome in other)]
        if max(winner_side) >= min(other_side) and max(other_side) >= min(winner_side):
            return False
        winner_tests = [outcome.test for outcome in winner]
        other_tests = [outcome.test for outcome in other]
        return not paired_difference(winner_tests, other_tests, math.inf, look.error_rate)["within_noise"]


def _distance(outcomes: Sequence[Outcome], other_outcomes: Sequence[Outcome]) -> float:
    return abs(_mean_validation(outcomes) - _mean_validation(other_outcomes))


def _mean_validation(outcomes: Sequence[Outcome]) -> float:
    return statistics.fmean(outcome.validation for outcome in outcomes)
