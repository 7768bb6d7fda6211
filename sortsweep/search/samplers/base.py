"""What to try next: points of a search space, or a fixed list of recipes."""

import json
import math
import random
import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Protocol

import optuna
from optuna.trial import TrialState

from sortsweep.config import checks
from sortsweep.config.identity import training_identity
from sortsweep.config.ranges import Range
from sortsweep.config.space import Params, Space
from sortsweep.search import racing, ranking
from sortsweep.search.distributions import decode, distributions, encode
from sortsweep.search.study import Study, new_study, optuna_state
from sortsweep.search.trial import Proposal, Trial, without_branches
from sortsweep.search.warm_start import WarmStart

_TPE_TRIES, TRIES = 5, 300
_LISTABLE = 10**6
_LEARNING = ("tpe", "branch")


class Proposer(Protocol):
    ranges: Mapping[str, Range]
    parallel: int
    """How many trials it can propose before a result without losing much."""

    def remaining(self) -> int:
        """How many more it will propose, at most."""

    def propose(self) -> Proposal | None:
        """The caller adds the proposal to the study before it asks again."""

    def wants(self, trial: Trial) -> bool:
        """Whether a trial that the study already holds is part of this run."""

    def tell(self, trial: Trial) -> None:
        """A trial has finished."""


class ListProposer:
    def __init__(self, proposals: Iterable[Proposal], study: Study) -> None:
        self.ranges: Mapping[str, Range] = {}
        self._all = list(proposals)
        self.parallel = len(self._all)
        known = [trial.proposal for trial in study.trials.values()]
        self._left = [proposal for proposal in self._all if proposal not in known]

    def remaining(self) -> int:
        return len(self._left)

    def propose(self) -> Proposal | None:
        return self._left.pop(0) if self._left else None

    def wants(self, trial: Trial) -> bool:
        return trial.proposal in self._all

    def tell(self, trial: Trial) -> None:
        pass


class SearchProposer:
    """Optuna's samplers, asked through an in-memory copy of the study.

    Points that repeat a training and those that cannot be built are turned down in the copy, so they cost no trial and
    leave no trace in the record.
    """

    def __init__(self, space: Space, study: Study, earlier: WarmStart | None = None) -> None:
        self.space, self.study, self.earlier = space, study, earlier or WarmStart()
        self.ranges: Mapping[str, Range] = space.ranges
        self.used_up = False
        learns = space.sweep.sampler in _LEARNING and space.trials < (space.size or math.inf)
        self.parallel = max(space.trials // 4, 4) if learns else space.trials
        self._distributions = distributions(space.ranges)
        self._open: dict[str, optuna.Trial] = {}
        self._seen = {training_identity(trial.recipe) for trial in study.trials.values()}
        started = {trial.proposal.start_from for trial in study.trials.values()}
        carried = enumerate(self.earlier.starts, -len(self.earlier.starts))
        self._starts = [pair for pair in [*carried, *enumerate(space.sweep.start_from)] if pair[0] not in started]
        self._grid = self._shuffled_grid()
        self._replayed = False

    def remaining(self) -> int:
        return self._new_trials() + len(self._contenders())

    def _new_trials(self) -> int:
        return 0 if self.used_up else max(self.space.possible_trials - len(self.study.trials), 0)

    def _contenders(self) -> list[Trial]:
        """The race waits for a third of the trials, since early leaders seldom last."""
        if self.space.sweep.seeds == 1 or self._new_trials() > 2 / 3 * self.space.possible_trials:
            return []
        return racing.contenders(self.study.trials.values(), self.space.sweep)

    def wants(self, trial: Trial) -> bool:
        return True

    def propose(self) -> Proposal | None:
        """A contender gets one seed at a time, until there is nothing else for a worker to do."""
        idle = [trial for trial in self._contenders() if all(job.state != "running" for job in trial.jobs)]
        if not idle and (proposal := self._new_point()) is not None:
            return proposal
        return next(map(racing.next_seed, idle or self._contenders()[:1]), None)

    def _new_point(self) -> Proposal | None:
        if not self._new_trials():
            return None
        if not self._replayed:
            self._replay()
        while self._starts:
            index, point = self._starts.pop(0)
            if (params := self._search(point)) is not None:
                return Proposal(self.space.recipe_at(params), params, start_from=index)
        params = None if self.space.sweep.sampler == "grid" else self._search({})
        if params is None and (params := next(filter(self._is_new, islice(self._grid, _LISTABLE)), None)) is not None:
            self._keep(params, self._ask(params))
        self.used_up = params is None
        return None if params is None else Proposal(self.space.recipe_at(params), params)

    def tell(self, trial: Trial) -> None:
        if trial.proposal.repeats is not None:  # a mean has changed, and Optuna cannot be told twice
            self._replayed = False
        if trial.proposal.branch:
            return
        if not self._replayed or (asked := self._open.pop(_identity(trial.proposal.params), None)) is None:
            return
        state, values = optuna_state(trial), ranking.reported_values(trial, self.study.objectives)
        if state == TrialState.PRUNED and values:
            asked.report(values[0], step=0)  # TPE ranks pruned trials by their last report
        self._copy.tell(asked, values if state == TrialState.COMPLETE else None, state)

    def _replay(self) -> None:
        self._replayed, self._copy, self._open = True, new_study(self.study.objectives), {}
        self._copy.sampler = optuna.samplers.RandomSampler()
        for point in self.earlier.known:
            self._copy.tell(self._ask(point["params"]), point["values"])
        for trial in without_branches(self.study.trials.values()):
            self._keep(trial.proposal.params, self._ask(trial.proposal.params))
            if trial.state != "running":
                self.tell(trial)

    def _search(self, fixed: Params) -> Params | None:
        for attempt in range(1 if len(fixed) == len(self.ranges) else TRIES):
            self._copy.sampler = self._sampler(attempt)
            asked = self._ask(fixed)
            params = decode(self.ranges, asked.params)
            if self._is_new(params):
                self._keep(params, asked)
                return params
            self._copy.tell(asked, state=TrialState.FAIL)
            if attempt >= 4 * _TPE_TRIES and not fixed and (self.space.size or math.inf) <= _LISTABLE:
                break  # little is left, and walking the grid finds it sooner
        return None

    def _sampler(self, attempt: int) -> optuna.samplers.BaseSampler:
        """Seeded by the trial's position, so that a resumed sweep does not draw its first points again."""
        seed = random.Random(f"{self.space.sweep.seed} {len(self.study.trials)} {attempt}").getrandbits(32)
        if self.space.sweep.sampler not in _LEARNING or attempt >= _TPE_TRIES:
            return optuna.samplers.RandomSampler(seed)
        # Optuna's default of 10 random trials would leave a small sweep without any search.
        return optuna.samplers.TPESampler(seed=seed, n_startup_trials=min(max(len(self.ranges), 4), 6))

    def _ask(self, fixed: Params) -> optuna.Trial:
        if fixed:
            self._copy.enqueue_trial(encode(self.ranges, fixed))
        with warnings.catch_warnings(action="ignore"):
            return self._copy.ask(self._distributions)

    def _is_new(self, params: Params) -> bool:
        recipe = self.space.recipe_at(params)
        return not checks.conflicts(recipe) and training_identity(recipe) not in self._seen

    def _keep(self, params: Params, asked: optuna.Trial) -> None:
        self._seen.add(training_identity(self.space.recipe_at(params)))
        self._open[_identity(params)] = asked

    def _shuffled_grid(self) -> Iterator[Params]:
        """Every point of a finite space once, in an order that spreads a part of it over the whole."""
        size, rng = self.space.size or 0, random.Random(self.space.sweep.seed)
        moved: dict[int, int] = {}  # Fisher-Yates, without listing the grid
        for index in range(size):
            other = rng.randrange(index, size)
            yield self.space.point(moved.get(other, other))
            moved[other] = moved.get(index, index)


def _identity(params: Params) -> str:
    return json.dumps(params, sort_keys=True)
