"""A sweep as `status` gives it."""

from typing import get_args

from sortsweep.config import schedule
from sortsweep.config.schema import Recipe
from sortsweep.reports.summary import summarise_sweep
from sortsweep.results import BriefStatus, Compute, References, Status
from sortsweep.search import ranking
from sortsweep.search.analysis import range_edges
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Job, State, Trial, chance_accuracy
from sortsweep.store.windows import flops_by_window
from sortsweep.tasks.sorting.published import PUBLISHED, is_papers_task
from sortsweep.tracking.recorder import read_ids
from sortsweep.tracking.view import PARENT

_FINAL_STEPS = 24_000


def brief_status(folder: SweepFolder, trials: list[Trial]) -> BriefStatus:
    winner = folder.winner(trials)
    return {
        "name": folder.name,
        "running": folder.is_running(),
        "target_trials": folder.space.trials,
        "counts": {state: sum(trial.state == state for trial in trials) for state in get_args(State)},
        "best": winner.number if winner else None,
        "best_metrics": winner.metrics if winner else None,
        "best_fresh": winner.confirmed if winner else None,
    }


def sweep_status(folder: SweepFolder, trials: list[Trial] | None = None) -> Status:
    trials = folder.trials() if trials is None else trials
    objectives, ids = folder.space.sweep.objectives, read_ids(folder.path)
    winner, confirmation = folder.winner(trials), folder.confirmation()
    confirmed = bool(winner and winner.fresh)
    newer = ranking.newer_than_confirmation(trials, confirmation, folder.space.sweep) if confirmation else []
    status: Status = {
        **brief_status(folder, trials),
        "summary": None,
        "folder": str(folder.path),
        "objectives": objectives,
        "confirmed": confirmed,
        "newer_than_confirmation": [trial.number for trial in newer],
        "edges": range_edges(folder.space, trials),
        "references": _references(folder, confirmed),
        "final_scale": _final_scale(winner.schedule) if winner else 1,
        "ranking": [trial.number for trial in ranking.rank_trials(trials, objectives)],
        "front": [trial.number for trial in ranking.pareto_front(trials, objectives)],
        "compute": _compute([job for trial in trials for job in trial.jobs]),
        "mlflow_experiment_id": ids.experiment,
        "mlflow_run_id": ids.runs.get(PARENT),
        "trials": [trial.summary(ids.runs) for trial in trials],
    }
    if winner is not None:
        status["summary"] = summarise_sweep(status, winner, confirmation)
    return status


def _references(folder: SweepFolder, confirmed: bool) -> References:
    """The accuracies that give the best one a meaning."""
    recipe = folder.space.recipe_at({})
    candidates = confirmation["candidates"] if confirmed and (confirmation := folder.confirmation()) else []
    return {
        "chance": chance_accuracy(recipe),
        "control": next((candidate["mean"] for candidate in candidates if candidate["name"] == "control"), None),
        "published": PUBLISHED["transformer"][-1] if is_papers_task(recipe.task) else None,
    }


def _final_scale(recipe: Recipe) -> int:
    """The `train --scale` to suggest. Only the paper's architecture with SOAP is known to repay a longer run."""
    model = recipe.model
    if model.factory or (model.stem, model.head, recipe.training.optimizer) != ("mlp", "vectors", "soap"):
        return 1
    return max(round(_FINAL_STEPS / schedule.total_steps(recipe)), 1)


def _compute(trials: list[Job]) -> Compute:
    """What was trained, and what sharing and pruning saved."""
    windows = [pair for trial in trials for pair in zip(trial.windows, flops_by_window(trial.windows), strict=True)]
    pruned = [
        trial.metrics["flops"] * (schedule.total_steps(trial.recipe) / trial.windows[-1].steps - 1)
        for trial in trials
        if trial.state == "pruned"
    ]
    return {
        "windows_trained": sum(not window.reused for window, _ in windows),
        "windows_reused": sum(window.reused for window, _ in windows),
        "flops_trained": sum(flops for window, flops in windows if not window.reused),
        "flops_reused": sum(flops for window, flops in windows if window.reused),
        "flops_pruned": round(sum(pruned)),
        "step_seconds": sum(window.step_seconds for window, _ in windows if not window.reused),
    }
