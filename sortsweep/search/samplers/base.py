"""The base class of samplers, which does what they have in common."""

import json
import math
import random
import warnings
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, ClassVar

import optuna
from optuna.trial import TrialState

from sortsweep.config import checks
from sortsweep.config.identity import training_identity
from sortsweep.config.schema import Recipe
from sortsweep.config.space import Params, Space
from sortsweep.search import ranking
from sortsweep.search.analysis import covering
from sortsweep.search.distributions import decode, distributions, encode
from sortsweep.search.study import Study, new_optuna_study, optuna_state
from sortsweep.search.trial import Job, Proposal, Trial, points_of
from sortsweep.search.warm_start import WarmStart

MAX_ATTEMPTS = 300
"""A sampler gives up after this many points in a row that repeat a trial or cannot be built."""
_ATTEMPTS_BEFORE_RANDOM = 5
"""A sampler that learns tends to suggest the same rejected point again, so later attempts are drawn at random."""
_ATTEMPTS_BEFORE_GRID = 20
"""When this many attempts are rejected, little of a finite space is left, and walking its grid finds that sooner."""
_MAX_GRID_WALK = 10**6


class Sampler:
    """Proposes the start points of a space, and then the points that one of Optuna's samplers suggests.

    A point that repeats an earlier training or cannot be built is rejected, and costs no trial.

    A subclass that wraps one of Optuna's samplers overrides `optuna_sampler`. One that chooses points in its own way
    overrides `sample`. It can read every result so far from `self.study.trials`, and should keep no other state, since
    a resumed sweep makes a new sampler.
    """

    learns: ClassVar[bool] = False
    """Whether the sampler uses results. If it does, fewer trials run at once, so that it gets some."""

    def __init__(self, space: Space, study: Study, warm_start: WarmStart, can_build: Callable[[Recipe], bool]) -> None:
        self.space = covering(space, [trial.proposal.params for trial in study.trials.values()])
        self.study = study
        self._warm_start = warm_start
        self._can_build = can_build
        self._history: _OptunaHistory | None = None
        self._tried = {training_identity(trial.recipe) for trial in study.trials.values()}
        self._grid = _shuffled_grid(space)

        carried_over = enumerate(warm_start.starts, start=-len(warm_start.starts))
        from_file = enumerate(space.sweep.start_from)
        started = {trial.proposal.start_from for trial in study.trials.values()}
        self.start_points = [(index, point) for index, point in [*carried_over, *from_file] if index not in started]
        """The start points that no trial has used yet, each with its `Proposal.start_from`."""

    def optuna_sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        """The Optuna sampler that suggests one point.

        It is made anew for each point, with another `seed`, so it can remember nothing but the study's trials. A
        sampler that follows one fixed sequence should override `sample`, and index it by `len(self.study.trials)`.
        """
        return optuna.samplers.RandomSampler(seed)

    def sample(self) -> Params | None:
        """A point for which `is_new` holds, or None if the space has no more."""
        params = self._suggest(fixed={})
        if params is None:
            return self.next_grid_point()
        return params

    def propose(self) -> Proposal | None:
        """The next trial, or None if there is none."""
        while self.start_points:
            index, point = self.start_points.pop(0)
            params = self._suggest(fixed=point)
            if params is not None:
                return self._accept(params, start_from=index)
        params = self.sample()
        return None if params is None else self._accept(params)

    def tell(self, job: Job) -> None:
        """Take note that `job` has finished."""
        if job.is_extra_seed:
            # The trial's mean has changed. Optuna takes only one result for a trial, so the history is built again.
            self._history = None
        elif self._history is not None and points_of([self.study.trial_of(job)]):
            self._history.finish(self.study.trial_of(job))

    def is_new(self, recipe: Recipe) -> bool:
        """Whether `recipe` can be built, and differs from every training that was proposed before."""
        if checks.conflicts(recipe) or training_identity(recipe) in self._tried:
            return False
        return self._can_build(recipe)

    def next_grid_point(self) -> Params | None:
        """The next new point of a finite space. A space with a continuous range has none."""
        for params in islice(self._grid, _MAX_GRID_WALK):
            if self.is_new(self.space.recipe_at(params)):
                return params
        return None

    def sampler_for_attempt(self, attempt: int) -> optuna.samplers.BaseSampler:
        # The seed depends on the number of trials, so that a resumed sweep does not draw its first points again.
        seed = random.Random(f"{self.space.sweep.seed} {len(self.study.trials)} {attempt}").getrandbits(32)
        if attempt >= _ATTEMPTS_BEFORE_RANDOM:
            return optuna.samplers.RandomSampler(seed)
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            return self.optuna_sampler(seed)

    def _suggest(self, fixed: Params) -> Params | None:
        """Have Optuna choose the keys that `fixed` leaves open, until that gives a new point."""
        history = self._current_history()
        attempts = MAX_ATTEMPTS
        if len(fixed) == len(self.space.ranges):
            attempts = 1
        elif not fixed and (self.space.size or math.inf) <= _MAX_GRID_WALK:
            attempts = _ATTEMPTS_BEFORE_GRID + 1
        for attempt in range(attempts):
            params = history.suggest(fixed, self.sampler_for_attempt(attempt))
            if self.is_new(self.space.recipe_at(params)):
                return params
        return None

    def _accept(self, params: Params, start_from: int | None = None) -> Proposal:
        recipe = self.space.recipe_at(params)
        self._cover(params)
        self._tried.add(training_identity(recipe))
        self._current_history().start(params)
        return Proposal(recipe, params, start_from=start_from)

    def _cover(self, params: Params) -> None:
        """Stretch the ranges of `sweep.widen` over a point that lies outside them."""
        wider = covering(self.space, [params])
        if wider.ranges != self.space.ranges:
            self.space = wider
            self._history = None

    def _current_history(self) -> "_OptunaHistory":
        if self._history is None:
            self._history = _OptunaHistory(self.space, self.study, self._warm_start)
        return self._history


class _OptunaHistory:
    """The sweep's results as an Optuna study in memory, which is what Optuna's samplers learn from.

    Samplers do not see the stored study, because rejected points must leave no trace there, and because that study has
    a row for each seed and retry where a sampler needs one mean for each point.
    """

    def __init__(self, space: Space, study: Study, warm_start: WarmStart) -> None:
        self._ranges = space.ranges
        self._distributions = distributions(space.ranges)
        self._objectives = study.objectives
        self._study = new_optuna_study(study.objectives)
        self._study.sampler = optuna.samplers.RandomSampler()
        self._running: dict[str, optuna.Trial] = {}
        self._suggested: optuna.Trial | None = None

        for point in warm_start.known:
            self._study.tell(self._ask(point["params"]), point["values"])
        for trial in points_of(study.trials.values()):
            self.start(trial.proposal.params)
            if trial.state != "running":
                self.finish(trial)

    def suggest(self, fixed: Params, sampler: optuna.samplers.BaseSampler) -> Params:
        """A point that has the values in `fixed`. It counts as rejected unless `start` is called with it next."""
        self._reject_suggestion()
        self._study.sampler = sampler
        self._suggested = self._ask(fixed)
        return decode(self._ranges, self._suggested.params)

    def start(self, params: Params) -> None:
        """Record that a trial is running at this point."""
        if self._suggested is not None and decode(self._ranges, self._suggested.params) == params:
            self._running[_as_key(params)] = self._suggested
            self._suggested = None
        else:
            self._reject_suggestion()
            self._running[_as_key(params)] = self._ask(params)

    def finish(self, trial: Trial) -> None:
        """Record a trial's result."""
        running = self._running.pop(_as_key(trial.proposal.params), None)
        if running is None:
            return
        state = optuna_state(trial.first_job)
        values = ranking.reported_values(trial, self._objectives)
        if state == TrialState.PRUNED and values:
            running.report(values[0], step=0)  # TPE ranks pruned trials by their last report.
        self._study.tell(running, values if state == TrialState.COMPLETE else None, state)

    def _reject_suggestion(self) -> None:
        if self._suggested is not None:
            self._study.tell(self._suggested, state=TrialState.FAIL)
            self._suggested = None

    def _ask(self, fixed: Params) -> optuna.Trial:
        if fixed:
            self._study.enqueue_trial(encode(self._ranges, fixed))
        with warnings.catch_warnings(action="ignore"):
            return self._study.ask(self._distributions)


def _as_key(params: dict[str, Any]) -> str:
    return json.dumps(params, sort_keys=True)


def _shuffled_grid(space: Space) -> Iterator[Params]:
    """Every point of a finite space once. The order is random, so that a part of the grid covers the whole space.

    This is a Fisher-Yates shuffle that stores only the swapped indices, since a grid can be too large to list.
    """
    size = space.size or 0
    rng = random.Random(space.sweep.seed)
    swapped: dict[int, int] = {}
    for index in range(size):
        chosen = rng.randrange(index, size)
        yield space.point(swapped.get(chosen, chosen))
        swapped[chosen] = swapped.get(index, index)
