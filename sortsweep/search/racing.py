"""Which trials deserve another seed: those that could still win, after SMAC's intensifier (Hutter et al. 2011)."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace

from sortsweep.config.schema import COSTS, Sweep
from sortsweep.search import ranking
from sortsweep.search.trial import Proposal, Trial, mean_metrics


def contenders(trials: Iterable[Trial], sweep: Sweep) -> list[Trial]:
    """Those with fewer than `sweep.seeds` that lead, or trail by at most a standard error on the same seeds.

    With a cost among the objectives, a trial has to beat only those that cost no more.
    """
    ranked, costs = ranking.rank_trials(trials, sweep.objectives), set(sweep.objectives) & set(COSTS)
    spreads = [statistics.stdev(losses) for trial in ranked if len(losses := _losses(trial, sweep.score)) > 1]
    noise, leaders = statistics.median(spreads) if spreads else 0.0, ranking.pareto_front(ranked, sweep.objectives)

    def could_win(trial: Trial) -> bool:
        cheap = (
            leader
            for leader in leaders
            if all(
                ranking.objective_value(leader.metrics, cost) <= ranking.objective_value(trial.metrics, cost)
                for cost in costs
            )
        )
        rival = next(cheap, trial)
        count = min(len(trial.outcomes), len(rival.outcomes))
        ours, theirs = (
            ranking.objective_loss(mean_metrics(side.outcomes[:count]), sweep.score) for side in (trial, rival)
        )
        return ours - theirs <= noise * math.sqrt(2 / count)

    return [trial for trial in ranked if len(trial.jobs) < sweep.seeds and (trial in leaders or could_win(trial))]


def _losses(trial: Trial, objective: str) -> Sequence[float]:
    return [ranking.objective_loss(outcome, objective) for outcome in trial.outcomes]


def next_seed(trial: Trial) -> Proposal:
    seed = (trial.recipe.seed + len(trial.jobs)) % 2**63
    recipe = trial.recipe.model_copy(update={"seed": seed})
    return replace(trial.proposal, recipe=recipe, label=f"{trial.name}, seed {seed}", repeats=trial.number)
