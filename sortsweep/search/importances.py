"""Which searched keys matter."""

import warnings
from collections.abc import Sequence

import optuna

from sortsweep.config.space import Space
from sortsweep.search import selection
from sortsweep.search.distributions import distributions, encode
from sortsweep.search.study import new_study
from sortsweep.search.trial import Trial


def trials_needed(space: Space) -> int:
    return max(10, 2 * len(space.ranges))


def importances(space: Space, trials: Sequence[Trial]) -> dict[str, float]:
    """How much each searched key decides which trials are the best quarter; nothing for too few trials.

    A pruned or diverged trial has no final score, but is known not to be among the best.
    """
    complete = selection.ranked(trials, [space.sweep.score])
    order = [*complete, *(trial for trial in trials if trial.state == "pruned" or trial.diverged)]
    if len(order) < trials_needed(space) or len(complete) < 2 or not space.ranges:
        return {}
    study, known = new_study(["error"]), distributions(space.ranges)
    for place, trial in enumerate(order):
        params = encode(space.ranges, trial.proposal.params)
        study.add_trial(optuna.trial.create_trial(params=params, distributions=known, value=place))
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=min(0.25, len(complete) / len(order)))
        return optuna.importance.get_param_importances(study, evaluator=evaluator)
