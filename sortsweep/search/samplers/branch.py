"""`sweep.sampler: branch`: new schedules fork from the best trial, and reuse its first windows from the store.

A fork is judged by the final score of its schedule, never by the score right after the fork, because the window that
scores best at once often ends badly.
"""

import math
from collections.abc import Container
from dataclasses import dataclass, replace
from functools import cached_property

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution

from sortsweep.config import dotted_keys, schedule
from sortsweep.config.dials import LAMBDA, Dial, DialValues, dials_of
from sortsweep.config.fields import MAX_WINDOWS
from sortsweep.config.objective import COSTS, WORST
from sortsweep.config.schema import Recipe
from sortsweep.config.space import Params, Space
from sortsweep.results import Branch
from sortsweep.search import ranking
from sortsweep.search.departures import is_replaced_in_branches
from sortsweep.search.samplers.base import MAX_ATTEMPTS
from sortsweep.search.samplers.tpe import TpeSampler
from sortsweep.search.study import new_optuna_study
from sortsweep.search.trial import Proposal, Trial, without_branches

POINT_EVERY = 3
"""One trial in this many is an ordinary point of the space, chosen by TPE."""

MOVES: dict[str, BaseDistribution] = {
    # Where the branch leaves its parent, from the first window to the last but one.
    "fork": FloatDistribution(0, 1),
    # A factor on how far the dials move in the first new window.
    "stride": FloatDistribution(0.5, 2, log=True),
    # The length of the first new window, as a multiple of the last shared window's.
    "length": FloatDistribution(0.5, 2, log=True),
    # A factor on the learning rate of every new window.
    "rate": FloatDistribution(0.6, 1.6, log=True),
    # The branch's total iterations, from the smallest allowed budget to the largest.
    "budget": FloatDistribution(0, 1),
}
"""How a branch differs from its parent. TPE learns which moves gain the most."""


class BranchSampler(TpeSampler):
    def propose(self) -> Proposal | None:
        if self.start_points or self.is_point_due():
            return super().propose() or self._propose_branch()
        return self._propose_branch() or super().propose()

    def is_point_due(self) -> bool:
        """Whether the next trial should be a point of the space, and not a branch."""
        points = len(without_branches(self.study.trials.values()))
        return points * POINT_EVERY <= len(self.study.trials)

    def is_waiting_for_results(self) -> bool:
        """Any running job may become a parent."""
        return any(job.state == "running" for job in self.study.jobs.values())

    def _propose_branch(self) -> Proposal | None:
        can_fork = [trial for trial in self.study.trials.values() if trial.recipe.curriculum.count > 1]
        parents = ranking.leaders(can_fork, self.study.objectives)
        if not parents:
            return None
        parent = parents[len(self.study.trials) % len(parents)]
        smallest_budget, largest_budget = self._budget_limits(parent)
        move_study = self._study_of_moves()
        for attempt in range(MAX_ATTEMPTS):
            move_study.sampler = self.sampler_for_attempt(attempt)
            moves = move_study.ask(MOVES).params
            recipe = fork(parent.recipe, moves, smallest_budget, largest_budget, self._space_window_counts)
            if self.space.is_within_flops_budget(recipe) and self.is_new(recipe):
                self.mark_tried(recipe)
                branch = Branch(trial=parent.number, windows=kept_windows(parent.recipe, moves), moves=moves)
                return Proposal(recipe, self._branch_params(parent, recipe), branch=branch)
        return None

    @cached_property
    def _space_sample(self) -> list[Recipe]:
        return self.space.sample(200)

    @cached_property
    def _space_window_counts(self) -> set[int]:
        """The numbers of windows of a sample of the space's points."""
        return {recipe.curriculum.count for recipe in self._space_sample}

    @cached_property
    def _space_budgets(self) -> list[int]:
        """The total iterations of a sample of the space's points."""
        return [_total_iterations(recipe) for recipe in self._space_sample]

    def _budget_limits(self, parent: Trial) -> tuple[int, int]:
        """A branch may be shorter than its parent only if a cost is among the objectives."""
        parent_budget = _total_iterations(parent.recipe)
        cost_matters = any(objective in COSTS for objective in self.study.objectives)
        # What a budget of FLOPs pays for depends on the parent's model.
        budgets = [self.space.iterations_within(parent.recipe, flops) for flops in self.space.flops_budgets]
        budgets = budgets or self._space_budgets
        smallest = min(budgets) if cost_matters else parent_budget
        return smallest, max(parent_budget, *budgets)

    def _study_of_moves(self) -> optuna.Study:
        """An Optuna study in which each finished branch's moves have its loss minus its parent's as their value."""
        move_study = new_optuna_study(["min:loss"])
        for trial in self.study.trials.values():
            branch = trial.proposal.branch
            if branch is None or trial.state == "running":
                continue
            change = self._first_seed_loss(trial) - self._first_seed_loss(self.study.trials[branch["trial"]])
            move_study.add_trial(optuna.trial.create_trial(params=branch["moves"], distributions=MOVES, value=change))
        return move_study

    def _first_seed_loss(self, trial: Trial) -> float:
        if not trial.first_job.has_result:
            return WORST
        return self.space.sweep.main_objective.loss(trial.seed_metrics[0])

    def _branch_params(self, parent: Trial, recipe: Recipe) -> Params:
        """The parent's params, with the branch's lists in place of the keys that laid out its windows and rates."""
        params = {key: value for key, value in parent.proposal.params.items() if not is_replaced_in_branches(key)}
        values = recipe.model_dump()
        for key in _list_keys(self.space):
            params[key] = dotted_keys.get(values, key)
        return params


def _list_keys(space: Space) -> list[str]:
    """The keys of the lists that spell a branch's schedule."""
    dial_names = list(space.base["task"]["dials"])
    if not dial_names:
        return ["curriculum.lambdas", "curriculum.iterations", "curriculum.lrs"]
    return [*(f"curriculum.dials.{name}" for name in dial_names), "curriculum.steps", "curriculum.lrs"]


@dataclass(frozen=True)
class _Row:
    """One window of a schedule that is being rewritten."""

    dials: DialValues
    iterations: float
    lr: float


def kept_windows(parent: Recipe, moves: dict[str, float]) -> int:
    """How many of the parent's windows a branch shares. Late forks are likelier, since they cost less."""
    return max(math.ceil(math.sqrt(moves["fork"]) * (parent.curriculum.count - 1)), 1)


def fork(
    parent: Recipe,
    moves: dict[str, float],
    smallest_budget: int,
    largest_budget: int,
    window_counts: Container[int] = range(1, MAX_WINDOWS + 1),
) -> Recipe:
    """The branch that `moves` make: the parent's first windows, one new window, and then the parent's harder ones.

    If that would be a number of windows that is not in `window_counts`, or more than the budget has room for, the
    branch keeps its parent's dials and changes only the lengths and the rates.
    """
    rows = [
        _Row(values, window.iterations, window.lr)
        for values, window in zip(schedule.dial_values(parent), schedule.resolve(parent), strict=True)
    ]
    kept_count = kept_windows(parent, moves)
    kept_rows = rows[:kept_count]

    if parent.training.lr_schedule == "single":
        # One rate curve spans the whole training, so another total would change the shared windows too.
        total = _total_iterations(parent)
    else:
        total = round(smallest_budget + moves["budget"] * (largest_budget - smallest_budget))
    kept_iterations = [int(row.iterations) for row in kept_rows]

    new_rows = _rows_after_fork(rows, kept_count, moves, parent)
    if kept_count + len(new_rows) not in window_counts or len(new_rows) > total - sum(kept_iterations):
        next_row = rows[kept_count]
        new_rows = [replace(next_row, iterations=next_row.iterations * moves["length"]), *rows[kept_count + 1 :]]
    # Each window needs one iteration. The parent's budget has room for that, even if the chosen total has not.
    iterations_left = max(total - sum(kept_iterations), len(new_rows))

    return schedule.with_windows(
        parent,
        dials=[row.dials for row in kept_rows + new_rows],
        counts=kept_iterations + schedule.apportion(iterations_left, [row.iterations for row in new_rows]),
        lrs=[row.lr for row in kept_rows] + [_three_digits(row.lr * moves["rate"]) for row in new_rows],
    )


def _rows_after_fork(rows: list[_Row], kept_count: int, moves: dict[str, float], parent: Recipe) -> list[_Row]:
    """The windows that follow the shared ones. Their iterations are only weights, to be fitted to the budget."""
    dials = dials_of(parent.task)
    last_kept = rows[kept_count - 1]
    moved = rows[kept_count]
    last = rows[-1]
    new_values = {}
    for dial in dials:
        value = dial.between(last_kept.dials[dial.name], moved.dials[dial.name], moves["stride"])
        new_values[dial.name] = value if dial.whole else _three_digits(value)

    harder = [row for row in rows[kept_count + 1 : -1] if _is_harder(row.dials, new_values, dials)]
    if not _is_harder(last.dials, new_values, dials):
        return [*harder, last]
    lr = moved.lr
    if LAMBDA in new_values:
        lr *= (new_values[LAMBDA] / moved.dials[LAMBDA]) ** parent.training.lr_coupling
    return [_Row(new_values, last_kept.iterations * moves["length"], lr), *harder, last]


def _is_harder(values: DialValues, other_values: DialValues, dials: list[Dial]) -> bool:
    """Whether one window is harder than another in some dial, and easier in none."""
    is_easier_somewhere = any(dial.is_harder(other_values[dial.name], values[dial.name]) for dial in dials)
    return values != other_values and not is_easier_somewhere


def _total_iterations(recipe: Recipe) -> int:
    return sum(schedule.iterations(recipe.curriculum))


def _three_digits(value: float) -> float:
    """Rounded, so that the recipe is easy to read."""
    return float(f"{value:.3g}")
