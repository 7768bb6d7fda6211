"""Which searched keys matter."""

import warnings
from collections.abc import Sequence

import optuna

from sortsweep.config.space import Space
from sortsweep.search import selection
from sortsweep.search.distributions import distributions, encode
from sortsweep.search.study import new_study
from sortsweep.search.trial import Trial

MIN_FOR_IMPORTANCES = 4


def importances(space: Space, trials: Sequence[Trial]) -> dict[str, float]:
    """How much each searched key decides which trials are the best quarter; nothing for too few trials."""
    objective = space.sweep.score
    complete = selection.ranked(trials, [objective])
    if len(complete) < MIN_FOR_IMPORTANCES or not space.ranges:
        return {}
    study, known = new_study([objective]), distributions(space.ranges)
    for trial in complete:
        params, value = encode(space.ranges, trial.proposal.params), selection.value(trial.metrics, objective)
        study.add_trial(optuna.trial.create_trial(params=params, distributions=known, value=value))
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=max(0.25, 2 / len(complete)))
        return optuna.importance.get_param_importances(study, evaluator=evaluator)
