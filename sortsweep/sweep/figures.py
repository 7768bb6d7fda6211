"""A sweep's trials as figures, for its parent run and its report."""

import warnings
from collections.abc import Sequence

import optuna

from sortsweep.config.space import Space
from sortsweep.plots import sweep as plots
from sortsweep.plots.heatmap import drawing
from sortsweep.sorting.maps import Maps
from sortsweep.sweep import selection
from sortsweep.sweep.distributions import distributions, encode
from sortsweep.sweep.trial import Trial
from sortsweep.training.store import Record, Store

MIN_FOR_IMPORTANCES = 4


def _curve(trial: Trial) -> plots.TrialCurve:
    lambdas, flops = [w.lam for w in trial.windows], [float(w.metrics["flops"]) for w in trial.windows]
    return plots.TrialCurve(trial.number, trial.state == "complete", trial.metrics["accuracy"], lambdas, flops)


def sweep_figures(trials: Sequence[Trial], best: Trial | None) -> dict[str, bytes]:
    """PNGs by name; those that the trials allow."""
    curves = [_curve(trial) for trial in trials if trial.windows]
    if not curves:
        return {}
    with drawing:
        figures = {
            "schedules": plots.schedules(curves, best.number if best else None),
            "history": plots.history(curves),
        }
        if complete := [curve for curve in curves if curve.complete]:
            on_front = selection.front(trials, ["accuracy", "flops"])
            figures["front"] = plots.front(complete, [trial.number for trial in on_front])
        return {name: plots.png(figure) for name, figure in figures.items()}


def importances(space: Space, trials: Sequence[Trial]) -> dict[str, float]:
    """How much each searched key decides which trials are the best quarter; nothing for too few trials."""
    objective = space.sweep.score
    complete = selection.ranked(trials, [objective])
    if len(complete) < MIN_FOR_IMPORTANCES or not space.ranges:
        return {}
    study, known = optuna.create_study(direction=selection.direction(objective)), distributions(space.ranges)
    for trial in complete:
        params, value = encode(space.ranges, trial.proposal.params), selection.value(trial.metrics, objective)
        study.add_trial(optuna.trial.create_trial(params=params, distributions=known, value=value))
    with warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=max(0.25, 2 / len(complete)))
        return optuna.importance.get_param_importances(study, evaluator=evaluator)


def window_maps(trial: Trial, store: Store, most: int) -> list[tuple[str, Maps, float | None]]:
    """Columns for `maps_figure`: at most `most` windows, evenly spread and ending with the last."""
    stride = -(-len(trial.windows) // most) or 1
    records = ((window, Record.read(store, window.key)) for window in trial.windows[::-stride][::-1])
    return [(f"window {w.number}, λ = {w.lam:.2g}", record.maps, w.lam) for w, record in records if record]
