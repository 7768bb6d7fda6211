"""A sweep's trials as figures, for its parent run and its report."""

from collections.abc import Sequence

from sortsweep.reports import sweep as plots
from sortsweep.reports.heatmap import drawing
from sortsweep.search import selection
from sortsweep.search.trial import Trial
from sortsweep.sorting.maps import Maps
from sortsweep.store.windows import Record, Store


def _curve(trial: Trial) -> plots.TrialCurve:
    lambdas, flops = [w.lam for w in trial.windows], [float(w.metrics["flops"]) for w in trial.windows]
    return plots.TrialCurve(trial.number, trial.state == "complete", trial.believed["accuracy"], lambdas, flops)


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


def window_maps(trial: Trial, store: Store, most: int) -> list[tuple[str, Maps, float | None]]:
    """Columns for `maps_figure`: at most `most` windows, evenly spread and ending with the last."""
    stride = -(-len(trial.windows) // most) or 1
    records = ((window, Record.read(store, window.key)) for window in trial.windows[::-stride][::-1])
    return [(f"window {w.number}, λ = {w.lam:.2g}", record.maps, w.lam) for w, record in records if record]
