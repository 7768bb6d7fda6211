"""Where a launch gets its jobs: from a search (`tune`), or from a fixed list (`confirm` and `reproduce`)."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

from sortsweep.config.ranges import Range
from sortsweep.config.schema import Recipe
from sortsweep.config.space import Space
from sortsweep.search import racing
from sortsweep.search.samplers import sampler_class
from sortsweep.search.study import Study
from sortsweep.search.trial import Job, Proposal, Trial
from sortsweep.search.warm_start import WarmStart


class Proposer(Protocol):
    """What `JobQueue` asks for its jobs."""

    ranges: Mapping[str, Range]
    """The searched keys."""
    parallel: int
    """How many jobs can run at once without making the proposals much worse."""

    def remaining(self) -> int:
        """The most proposals that are still to come."""

    def propose(self) -> Proposal | None:
        """The next thing to train, if there is one. The caller adds it to the study before it asks again."""

    def includes(self, job: Job) -> bool:
        """Whether a job that is already in the study belongs to this launch."""

    def tell(self, job: Job) -> None:
        """Take note that `job` has finished."""


class ListProposer:
    """Proposes the entries of a list that the study does not hold yet."""

    def __init__(self, proposals: Iterable[Proposal], study: Study) -> None:
        self._proposals = list(proposals)
        started = [job.proposal for job in study.jobs.values()]
        self._waiting = [proposal for proposal in self._proposals if proposal not in started]
        self.ranges: Mapping[str, Range] = {}
        self.parallel = len(self._proposals)

    def remaining(self) -> int:
        return len(self._waiting)

    def propose(self) -> Proposal | None:
        return self._waiting.pop(0) if self._waiting else None

    def includes(self, job: Job) -> bool:
        return job.proposal in self._proposals

    def tell(self, job: Job) -> None:
        """A list does not depend on results."""


class SearchProposer:
    """Proposes new trials from the space's sampler, and further seeds for the trials that could still win.

    `can_build` says whether the user's code can build a recipe's model. A point for which it cannot costs no trial.
    """

    def __init__(
        self,
        space: Space,
        study: Study,
        warm_start: WarmStart | None = None,
        can_build: Callable[[Recipe], bool] = lambda recipe: True,
    ) -> None:
        self.space = space
        self.study = study
        self.sampler = sampler_class(space.sweep.sampler)(space, study, warm_start or WarmStart(), can_build)
        self.ranges: Mapping[str, Range] = self.sampler.space.ranges
        self._space_is_used_up = False

        tries_every_point = space.trials >= (space.size or math.inf)
        if self.sampler.learns and not tries_every_point:
            # A sampler learns only from finished trials, so most trials should start after others have ended.
            self.parallel = max(space.trials // 4, 4)
        else:
            self.parallel = space.trials

    def remaining(self) -> int:
        return self._new_trials_left() + len(self._contenders())

    def propose(self) -> Proposal | None:
        """A contender gets one seed at a time, unless a worker would otherwise have nothing to do."""
        contenders = self._contenders()
        for trial in contenders:
            if all(job.state != "running" for job in trial.jobs):
                return racing.next_seed(trial)
        if self._new_trials_left():
            proposal = self.sampler.propose()
            self.ranges = self.sampler.space.ranges
            if proposal is not None:
                return proposal
            self._space_is_used_up = True
            contenders = self._contenders()  # With no new trial left, the race may begin sooner.
        return racing.next_seed(contenders[0]) if contenders else None

    def includes(self, job: Job) -> bool:
        return True

    def tell(self, job: Job) -> None:
        self.sampler.tell(job)

    def _new_trials_left(self) -> int:
        if self._space_is_used_up:
            return 0
        return max(self.space.possible_trials - len(self.study.trials), 0)

    def _contenders(self) -> list[Trial]:
        """The race starts after a third of the trials, since early leaders seldom last."""
        if self.space.sweep.seeds == 1 or self._new_trials_left() > 2 / 3 * self.space.possible_trials:
            return []
        return racing.contenders(self.study.trials.values(), self.space.sweep)
