"""`sweep.seeds`: giving further seeds only to the trials that could still win.

The rule follows the intensifier of SMAC (Hutter et al. 2011).
"""

import math
import statistics
from collections.abc import Collection, Sequence
from dataclasses import replace

from sortsweep.config.objective import COSTS, WORST, Objective
from sortsweep.config.schema import Sweep
from sortsweep.search import ranking
from sortsweep.search.baselines import seed_label
from sortsweep.search.trial import Proposal, Trial, mean_metrics


def contenders(trials: Collection[Trial], sweep: Sweep) -> list[Trial]:
    """The trials that deserve another seed, best first.

    A contender has fewer than `sweep.seeds` seeds, and either leads or trails its rival by at most one standard error.
    The race goes by the search's own seeds, so a confirmation does not open it again.
    """
    ranked = ranking.rank_trials([Trial(trial.jobs) for trial in trials], sweep.objectives)
    leaders = ranking.leaders(ranked, sweep.objectives)
    noise = _seed_noise(ranked, sweep.main_objective)
    # The leader may owe its place to lucky first seeds, which only more seeds for the best mean can show.
    best_mean = min(ranked, key=lambda trial: sweep.main_objective.loss(trial.metrics), default=None)
    # A trial can be the best without leading the race, if `confirm` has rejected those ahead of it.
    best = ranking.best_trial(trials, sweep.objectives)
    unconfirmed_best = best.number if best and best.confirmed_place is None else None

    def could_win(trial: Trial) -> bool:
        if trial in leaders or trial is best_mean or trial.number == unconfirmed_best:
            return True
        return _is_close(trial, _rival(trial, leaders, sweep), sweep.main_objective, noise)

    return [trial for trial in ranked if len(trial.jobs) < sweep.seeds and could_win(trial)]


def next_seed(trial: Trial) -> Proposal:
    """The proposal that trains `trial` once more.

    Windows that ended early keep the lengths that they had on the first seed. That is the recipe which `best` writes,
    so the trial's mean score and its cost are those of that recipe.
    """
    written = trial.recipe_as_run if trial.recipe.curriculum.advance_at else trial.recipe
    seed = (trial.recipe.seed + len(trial.jobs)) % 2**63
    recipe = written.model_copy(update={"seed": seed})
    return replace(trial.proposal, recipe=recipe, label=seed_label(trial.name, seed), repeats=trial.number)


def _seed_noise(trials: Sequence[Trial], objective: Objective) -> float:
    """The typical standard deviation between the seeds of one trial. It is 0 until a trial has two."""
    deviations = []
    for trial in trials:
        losses = [objective.loss(metrics) for metrics in trial.seed_metrics]
        # A seed that diverged may have no score, and says nothing about the noise of the others.
        if len(losses) > 1 and max(losses) < WORST:
            deviations.append(statistics.stdev(losses))
    return statistics.median(deviations) if deviations else 0.0


def _rival(trial: Trial, leaders: Sequence[Trial], sweep: Sweep) -> Trial:
    """The leader that `trial` has to beat. If a cost is an objective, that is the best one which costs no more."""
    costs = [Objective(objective) for objective in sweep.objectives if objective in COSTS]
    trial_costs = {cost: cost.value(trial.metrics) for cost in costs}
    for leader in leaders:
        if all(cost.value(leader.metrics) <= trial_costs[cost] for cost in costs):
            return leader
    return trial


def _is_close(trial: Trial, rival: Trial, objective: Objective, noise: float) -> bool:
    """Whether `trial` trails by at most the standard error of the difference, on the seeds that both have."""
    trial_metrics = trial.metrics_by_seed
    rival_metrics = rival.metrics_by_seed
    seeds = [seed for seed in trial_metrics if seed in rival_metrics]
    trial_loss = objective.loss(mean_metrics([trial_metrics[seed] for seed in seeds]))
    rival_loss = objective.loss(mean_metrics([rival_metrics[seed] for seed in seeds]))
    return trial_loss - rival_loss <= noise * math.sqrt(2 / len(seeds))
