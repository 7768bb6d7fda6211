"""The search for a recipe's learning rate, which `confirm` and `reproduce` share.

The rates lie on a ladder. *Rung* 0 has the recipe's own rates, and neighbouring rungs are a fixed factor apart.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from sortsweep.config import schedule
from sortsweep.config.objective import Objective
from sortsweep.config.schema import Recipe
from sortsweep.search.trial import Job, Proposal

_FURTHEST_RUNG = 9
_RUNGS_ACROSS_A_TIE = 3
"""Rates that do equally well may all have stalled, so the search also tries one that is this far away."""


@dataclass
class RateSearch:
    """Tries one recipe at several learning rates, until the best has a worse one on each side."""

    recipe: Recipe
    objective: Objective
    factor: float
    """The ratio of the rates on neighbouring rungs."""
    label: Callable[[float, Recipe], str]
    """Gives a job's name from the multiple of the rates that it has, and from its recipe."""
    tolerance: float = 0.0
    """Scores that differ by no more than this count as a tie."""
    _jobs_by_rung: dict[int, Job] = field(default_factory=dict, init=False)

    @property
    def jobs(self) -> list[Job]:
        """The finished jobs, from the lowest rate to the highest."""
        return [self._jobs_by_rung[rung] for rung in sorted(self._jobs_by_rung)]

    def ranked_jobs(self) -> list[Job]:
        """The finished jobs, best first. Of two that tie, the one nearer to the recipe's own rate comes first."""
        rungs = sorted(self._jobs_by_rung, key=lambda rung: (self._loss(rung), abs(rung), rung))
        return [self._jobs_by_rung[rung] for rung in rungs]

    def ask(self) -> list[Proposal]:
        """The trainings to run next. The list is empty once the search has ended."""
        return [self._proposal(rung) for rung in self._next_rungs()]

    def tell(self, jobs: Sequence[Job]) -> None:
        """Record the results of what `ask` gave. `jobs` may hold other jobs too."""
        for rung in self._next_rungs():
            proposal = self._proposal(rung)
            self._jobs_by_rung[rung] = next(job for job in jobs if job.proposal == proposal)

    def open_sides(self) -> list[str]:
        """The sides of the best rate, `lower` and `higher`, on which a better rate may lie."""
        return [name for name, side in (("lower", -1), ("higher", 1)) if self._is_open(side)]

    def _proposal(self, rung: int) -> Proposal:
        multiple = self.factor**rung
        recipe = schedule.with_scaled_rates(self.recipe, multiple)
        return Proposal(recipe, label=self.label(multiple, recipe))

    def _next_rungs(self) -> list[int]:
        if not self._jobs_by_rung:
            return [-1, 0, 1] if schedule.has_rate(self.recipe) else [0]
        if self._is_settled():
            return []
        if self._all_diverged():
            wanted = [min(self._jobs_by_rung) - 1]
        else:
            best = self._best_rung()
            wanted = []
            for side in (-1, 1):
                if best + side not in self._jobs_by_rung:
                    wanted.append(best + side)
                elif self._is_open(side):
                    wanted.append(best + side * _RUNGS_ACROSS_A_TIE)
        return [rung for rung in wanted if rung not in self._jobs_by_rung and abs(rung) <= _FURTHEST_RUNG]

    def _is_open(self, side: int) -> bool:
        """Whether no rate on one side of the best has done worse. `side` is -1 or 1."""
        if self._is_settled():
            return False
        if self._all_diverged():
            return side < 0
        best = self._best_rung()
        worse_rungs = self._jobs_by_rung.keys() - self._tied_rungs()
        return not any((rung - best) * side > 0 for rung in worse_rungs)

    def _best_rung(self) -> int:
        return min(self._tied_rungs(), key=lambda rung: (abs(rung), rung))

    def _tied_rungs(self) -> set[int]:
        """The rung with the best score, and those that tie with it."""
        least = min(self._loss(rung) for rung in self._jobs_by_rung)
        return {rung for rung in self._jobs_by_rung if self._loss(rung) <= least + self.tolerance}

    def _loss(self, rung: int) -> float:
        job = self._jobs_by_rung[rung]
        return math.inf if job.diverged else self.objective.loss(job.metrics)

    def _all_diverged(self) -> bool:
        return all(job.diverged for job in self.jobs)

    def _is_settled(self) -> bool:
        """Whether no other rate could do better: the loop keeps its own rate, or one has a perfect score."""
        is_perfect = self.objective.name == "accuracy" and any(
            self.objective.read(job.metrics) == 1 for job in self.jobs
        )
        return is_perfect or not schedule.has_rate(self.recipe)


def finish_searches(searches: Sequence[RateSearch], run: Callable[[list[Proposal]], list[Job]]) -> None:
    """Run all the searches to their ends. `run` trains a list of proposals, which may all run in parallel."""
    while True:
        proposals = [proposal for search in searches for proposal in search.ask()]
        if not proposals:
            return
        jobs = run(proposals)
        for search in searches:
            search.tell(jobs)


def open_sides_warning(subject: str, open_sides: Sequence[str]) -> str:
    """A sentence for a search whose best rate does not have a worse one on each side."""
    sides = " or ".join(open_sides)
    return f"No {sides} learning rate that was tried did clearly worse, so a better {subject} may exist."
