"""`sweep.sampler: branch`: schedules grow as a tree, from the stored windows of the best trial.

A window is judged by where it led, never by its own score: the one that scores best at once often ends badly.
"""

import math
from functools import cached_property

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution

from sortsweep.config import checks, schedule
from sortsweep.config.identity import training_identity
from sortsweep.config.schema import COSTS, Curriculum, Recipe
from sortsweep.config.space import Space
from sortsweep.results import Branch
from sortsweep.search import ranking
from sortsweep.search.samplers.base import TRIES, SearchProposer
from sortsweep.search.study import Study, new_study
from sortsweep.search.trial import Proposal, Trial, without_branches
from sortsweep.search.warm_start import WarmStart

LISTS = ("curriculum.lambdas", "curriculum.iterations", "curriculum.lrs")
"""The keys that say what a branch is."""
ROOT_EVERY = 3
"""One trial in so many is a point of the space, as under `tpe`."""
MOVES: dict[str, BaseDistribution] = {
    "fork": FloatDistribution(0, 1),
    "stride": FloatDistribution(0.5, 2, log=True),
    "length": FloatDistribution(0.5, 2, log=True),
    "rate": FloatDistribution(0.6, 1.6, log=True),
    "budget": FloatDistribution(0, 1),
}
"""Where to leave the parent; factors on the next window's fall in log lambda, on its length and on all later rates;
and the way from the least budget to the most."""


def kept_windows(parent: Recipe, moves: dict[str, float]) -> int:
    """Late forks are likelier, since they cost less."""
    return max(math.ceil(math.sqrt(moves["fork"]) * (parent.curriculum.count - 1)), 1)


def grow(parent: Recipe, moves: dict[str, float], least: int, most: int) -> Recipe:
    """The parent's first windows, one new window, and then the parent's harder ones."""
    kept, lambdas, windows = kept_windows(parent, moves), schedule.lambdas(parent), schedule.resolve(parent)
    rows = [(lam, window.iterations, window.lr) for lam, window in zip(lambdas, windows, strict=True)]
    (before, count, _), (old, _, rate), last = rows[kept - 1], rows[kept], rows[-1]
    lam = float(f"{before * (old / before) ** moves['stride']:.3g}")
    tail: list[tuple[float, float, float]] = [*(row for row in rows[kept + 1 : -1] if row[0] < lam), last]
    if lam > last[0]:
        tail.insert(0, (lam, count * moves["length"], rate * (lam / old) ** parent.training.lr_coupling))
    total = round(least + moves["budget"] * (most - least))
    if parent.training.lr_schedule == "single":  # its rate curve, and so every window, depends on the total
        total = sum(row[1] for row in rows)
    left = max(total - sum(row[1] for row in rows[:kept]), len(tail))
    plan = Curriculum(
        lambdas=[row[0] for row in rows[:kept] + tail],
        iterations=[row[1] for row in rows[:kept]] + schedule.apportion(left, [row[1] for row in tail]),
        lrs=[row[2] for row in rows[:kept]] + [float(f"{row[2] * moves['rate']:.3g}") for row in tail],
        **parent.curriculum.model_dump(include={"control", "advance_at"}),
    )
    return parent.model_copy(update={"curriculum": plan})


class BranchProposer(SearchProposer):
    def _new_point(self) -> Proposal | None:
        if not self._new_trials():
            return None
        ways = [super()._new_point, self._branch]
        if not self._starts and len(without_branches(self.study.trials.values())) * ROOT_EVERY > len(self.study.trials):
            ways.reverse()
        proposal = ways[0]() or ways[1]()
        self.used_up = proposal is None and all(job.state != "running" for job in self.study.jobs.values())
        return proposal

    @cached_property
    def _budgets(self) -> list[int]:
        return [sum(schedule.iterations(recipe.curriculum)) for recipe in self.space.sample(200)]

    def _branch(self) -> Proposal | None:
        objectives = self.study.objectives
        leaders = ranking.pareto_front((t for t in self.study.trials.values() if len(t.plan) > 1), objectives)
        if not leaders:
            return None
        parent, learner = leaders[len(self.study.trials) % len(leaders)], self._learner()
        own = sum(schedule.iterations(parent.recipe.curriculum))
        least, most = min(self._budgets) if set(objectives) & set(COSTS) else own, max(own, *self._budgets)
        for attempt in range(TRIES):
            learner.sampler = self._sampler(attempt)
            moves = learner.ask(MOVES).params
            recipe = grow(parent.recipe, moves, least, most)
            if not checks.conflicts(recipe) and (identity := training_identity(recipe)) not in self._seen:
                self._seen.add(identity)
                params = {key: value for key, value in parent.proposal.params.items() if not _is_replaced(key)}
                params |= {key: getattr(recipe.curriculum, key.removeprefix("curriculum.")) for key in LISTS}
                branch = Branch(trial=parent.number, windows=kept_windows(parent.recipe, moves), moves=moves)
                return Proposal(recipe, params, branch=branch)
        return None

    def _learner(self) -> optuna.Study:
        """It knows what each earlier move gained over its parent."""
        learner, score = new_study(["error"]), self.space.sweep.score
        for trial in self.study.trials.values():
            if (branch := trial.proposal.branch) and trial.state != "running":
                loss = self._loss(trial, score) - self._loss(self.study.trials[branch["trial"]], score)
                learner.add_trial(optuna.trial.create_trial(params=branch["moves"], distributions=MOVES, value=loss))
        return learner

    @staticmethod
    def _loss(trial: Trial, score: str) -> float:
        return ranking.objective_loss(trial.outcomes[0], score) if trial.has_result else ranking.WORST


def _is_replaced(key: str) -> bool:
    """By a branch's explicit lists."""
    kept = ("curriculum.control", "curriculum.advance_at")
    return key in ("training.lr", "training.lr_coupling") or (key.startswith("curriculum.") and key not in kept)


def proposer_for(space: Space, study: Study, earlier: WarmStart | None = None) -> SearchProposer:
    return (BranchProposer if space.sweep.sampler == "branch" else SearchProposer)(space, study, earlier)
