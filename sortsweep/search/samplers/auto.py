"""`sweep.sampler: auto`: a few planned trials, and then points near the best trial and TPE's in turns.

A general tuner spends its first trials at random. The planned ones use what holds for curricula: the learning rate
matters most, a plain schedule is a good first guess, and the next question is how much of a curriculum the task wants.
A quarter of the trials are controls, which hold their dials constant.
docs/performance.md measures this sampler against the others.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

from sortsweep.config import checks, schedule
from sortsweep.config.identity import training_identity
from sortsweep.config.space import Params
from sortsweep.search import ranking
from sortsweep.search.analysis import beyond_the_edge
from sortsweep.search.baselines import CONSTANTS, control_of
from sortsweep.search.budgets import BUDGET_UNITS
from sortsweep.search.positions import is_ordered, nearest_value, position_of, value_at
from sortsweep.search.samplers.tpe import TpeSampler
from sortsweep.search.trial import Proposal, Trial, points_of

RATE = "training.lr"
START = "curriculum.start"
LAST_SHARE = "curriculum.last_share"

PLAIN_SCHEDULE: Params = {
    "curriculum.windows": 4,
    "curriculum.curve": 1,
    "curriculum.tilt": 1,
    "curriculum.last_share": 0.5,
    "curriculum.control": False,
    "curriculum.order": "easy_first",
    "training.lr_schedule": "hold",
    "training.keep_optimizer": True,
}
"""The first guess: even steps, with half of the budget on the target. A range that lacks a value gives its nearest."""
PLAIN_START = 0.25
"""Where in its range each dial starts at first, from the easiest start, 0, to the hardest, 1."""
MAX_MODEL_KEYS = 2
"""This many of the searched numbers of the model or the loop are each tried once higher and once lower."""

NEAR_SPREAD = 0.15
"""The standard deviation of a move near the best point, as a share of the key's range."""
_NEAR_ATTEMPTS = 20
_ROUND = 16
"""Controls come in the second half of each round of this many trials, so that they start from a tuned point."""
Step = Callable[[Params], Params]
"""Takes the best point so far, and returns the values to change."""


class AutoSampler(TpeSampler):
    def propose(self) -> Proposal | None:
        return self._control() or super().propose()

    def _control(self) -> Proposal | None:
        """The next control, if one is due."""
        trials = list(self.study.trials.values())
        end = min(self.space.possible_trials, (len(trials) // _ROUND + 1) * _ROUND)
        missing = (end + 1) // 4 - sum(not trial.uses_curriculum for trial in trials)
        if self.start_points or not points_of(trials) or 2 * missing < end - len(trials):
            return None
        for params, held_at in self._control_options():
            point = self.space.recipe_at(params)
            if checks.conflicts(point):
                continue
            recipe = control_of(point, held_at, self.space.cost_of)
            if self.is_new(recipe):
                self._cover(params)
                self._tried.add(training_identity(recipe))
                kept = {
                    key: value
                    for key, value in params.items()
                    if key in BUDGET_UNITS or not key.startswith("curriculum.")
                }
                return Proposal(recipe, kept, held_at=held_at)
        return None

    def _control_options(self) -> Iterator[tuple[Params, float]]:
        """Points to make a control of, each with its constant: first each constant, then moves of the best control."""
        best = self._best_point()
        controls = [trial for trial in self.study.trials.values() if trial.proposal.held_at is not None]
        tried = [trial.proposal.held_at for trial in controls]
        yield from ((best, held_at) for held_at in CONSTANTS if held_at not in tried)

        for leader in (ranking.rank_trials(controls, self.study.objectives) or controls)[:1]:
            held_at = leader.proposal.held_at or 0
            params = best | leader.proposal.params
            beyond = beyond_the_edge(self.space, params)
            if RATE in beyond:
                yield params | {RATE: beyond[RATE]}, held_at
            if RATE in params and len(controls) % 2:
                at_same_constant = [trial for trial in controls if trial.proposal.held_at == held_at]
                yield params | self._next_rate(params, at_same_constant), held_at
            yield best, held_at
            yield from ((nearby, held_at) for nearby in self._nearby(params, moves_model=True))

    def sample(self) -> Params | None:
        # The number of points so far says which step is next, so a resumed sweep goes on where it was.
        for step in self._plan[len(self._own_points()) :]:
            best = self._best_point()
            params = best | step(best)
            if self.is_new(self.space.recipe_at(params)):
                return params
        best = self._best_point()
        for key, value in beyond_the_edge(self.space, best).items():
            recipe = self.space.recipe_at(best | {key: value})
            if self.is_new(recipe) and schedule.uses_curriculum(recipe):
                return best | {key: value}
        # A front needs trials all over the space, so it gets TPE's points alone.
        if len(self.study.objectives) == 1 and (len(self._own_points()) - len(self._plan)) % 2 == 0:
            new_points = (params for params in self._nearby(best) if self.is_new(self.space.recipe_at(params)))
            return next(new_points, None) or super().sample()
        return super().sample()

    def _nearby(self, point: Params, moves_model: bool = False) -> Iterator[Params]:
        """Points that have the budget of `point`, and move each of its other numbers a little."""
        rng = random.Random(f"{self.space.sweep.seed} {len(self.study.trials)}")
        for _ in range(_NEAR_ATTEMPTS):
            params = dict(point)
            for key, range_ in self.space.ranges.items():
                if is_ordered(range_) and key not in BUDGET_UNITS and (moves_model or not key.startswith("model.")):
                    params[key] = value_at(range_, position_of(range_, point[key]) + rng.gauss(0, NEAR_SPREAD))
            yield params

    @cached_property
    def _plan(self) -> list[Step]:
        """The planned trials. A step that leads to no new point is skipped."""
        if len(self.study.objectives) > 1:
            return []
        ranges = self.space.ranges
        # A start point is a better guess than the plain schedule, and its rate is taken to be tuned.
        is_cold = not (self.space.sweep.start_from or self._warm_start.starts)
        tunes_rate = is_cold and RATE in ranges

        steps: list[Step] = []
        if is_cold:
            steps.append(lambda best: self._first_guess())
        if tunes_rate:
            steps += [self._next_rate, self._next_rate]
        if LAST_SHARE in ranges or self._starts_easy_at_low_end:
            steps.append(partial(self._shift_curriculum, start=0.75, last_share=0.85))
            steps.append(partial(self._shift_curriculum, start=0.1, last_share=0.15))
        if tunes_rate:
            steps.append(self._next_rate)
        model_keys = [key for key in ranges if key.startswith(("model.", "loop.args.")) and is_ordered(ranges[key])]
        for key in model_keys[:MAX_MODEL_KEYS]:
            steps += [partial(self._move, key=key, shift=0.4), partial(self._move, key=key, shift=-0.4)]
        # The largest budget nearly always wins, so the summary's best trial at a smaller one needs a fair try.
        for key in ranges.keys() & BUDGET_UNITS:
            steps.append(partial(self._smallest_budget, key=key))
        return steps

    def _own_points(self) -> list[Trial]:
        """The trials that are points of the space, apart from the start points."""
        points = points_of(self.study.trials.values())
        return [trial for trial in points if trial.proposal.start_from is None]

    def _best_point(self) -> Params:
        """The params of the best point. Until one is complete, those of the first."""
        points = points_of(self.study.trials.values())
        candidates = ranking.rank_trials(points, self.study.objectives) or points
        return candidates[0].proposal.params if candidates else self._first_guess()

    def _first_guess(self) -> Params:
        """The plain schedule at the largest budget, with every other key in the middle of its range."""
        params = {}
        for key, range_ in self.space.ranges.items():
            # `curriculum.curve` may be searched for each dial, as in `curriculum.curve.digits`.
            plain_key = ".".join(key.split(".")[:2])
            if plain_key in PLAIN_SCHEDULE:
                params[key] = nearest_value(range_, PLAIN_SCHEDULE[plain_key])
            else:
                params[key] = value_at(range_, 1 if key in BUDGET_UNITS else 0.5)
        return params | self._starts(PLAIN_START)

    def _next_rate(self, best: Params, trials: Sequence[Trial] = ()) -> Params:
        """The rate in the middle of the wider gap beside the best one. Running trials count as tried."""
        range_ = self.space.ranges[RATE]
        position = position_of(range_, best[RATE])
        tried = {position_of(range_, trial.proposal.params[RATE]) for trial in trials or self._own_points()}
        below = max((other for other in tried if other < position), default=0)
        above = min((other for other in tried if other > position), default=1)
        # Equal gaps are decided for the higher rate, which short trainings tend to prefer.
        neighbour = above if above - position >= position - below - 0.01 else below
        return {RATE: value_at(range_, (position + neighbour) / 2)}

    def _shift_curriculum(self, best: Params, start: float, last_share: float) -> Params:
        """Less of a curriculum starts harder and stays longer on the target. Both arguments are places in a range."""
        params = self._starts(start)
        if LAST_SHARE in self.space.ranges:
            params[LAST_SHARE] = value_at(self.space.ranges[LAST_SHARE], last_share)
        return params

    def _move(self, best: Params, key: str, shift: float) -> Params:
        """Move one key by a share of its range. A range with few values moves to the next one."""
        range_ = self.space.ranges[key]
        if range_.size == 2:
            shift *= 2
        return {key: value_at(range_, position_of(range_, best[key]) + shift)}

    def _smallest_budget(self, best: Params, key: str) -> Params:
        """Skipped steps make the plan's last one come up again, and one such trial is enough."""
        smallest = value_at(self.space.ranges[key], 0)
        is_tried = any(trial.proposal.params[key] == smallest for trial in self._own_points())
        return {} if is_tried else {key: smallest}

    def _starts(self, hardness: float) -> Params:
        """The searched starts of the dials, `hardness` of the way from the easiest in each range to the hardest."""
        return {
            key: value_at(self.space.ranges[key], hardness if is_low_easy else 1 - hardness)
            for key, is_low_easy in self._starts_easy_at_low_end.items()
        }

    @cached_property
    def _starts_easy_at_low_end(self) -> dict[str, bool]:
        """For each key that searches a dial's start: whether the lowest value of its range is the easiest."""
        directions = {}
        for dial in self.space.recipe_at({}).task.all_dials():
            for key in (START, f"{START}.{dial.name}"):
                if key in self.space.ranges and is_ordered(self.space.ranges[key]):
                    directions[key] = dial.easy < dial.target
        return directions
