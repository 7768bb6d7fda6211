"""A sweep's status, which `status` and `tune` return, and on which the report and MLflow's description are built."""

from collections.abc import Sequence
from typing import get_args

from sortsweep.config.schema import Recipe
from sortsweep.reports.summary import summarise_sweep
from sortsweep.results import BriefStatus, Compute, Confirmation, References, Status
from sortsweep.search import ranking
from sortsweep.search.analysis import range_edges
from sortsweep.search.answer import Answer
from sortsweep.search.budgets import best_at_each_budget
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Job, State, Trial, all_jobs
from sortsweep.store.windows import flops_by_window
from sortsweep.tracking.recorder import read_ids
from sortsweep.tracking.view import PARENT


def brief_status(folder: SweepFolder, trials: list[Trial], answer: Answer | None) -> BriefStatus:
    """The part of the status that a list of sweeps shows."""
    winner = answer.winner if answer else None
    return {
        "name": folder.name,
        "running": folder.is_running(),
        "objectives": folder.space.sweep.objectives,
        "target_trials": folder.space.trials,
        "counts": {state: sum(trial.state == state for trial in trials) for state in get_args(State)},
        "best": winner.number if winner else None,
        "best_metrics": winner.metrics if winner else None,
        "best_fresh": winner.confirmed if winner else None,
    }


def sweep_status(folder: SweepFolder, trials: list[Trial] | None = None) -> Status:
    """The whole status. A caller that has already read the sweep's trials can pass them."""
    if trials is None:
        trials = folder.trials()
    sweep = folder.space.sweep
    ids = read_ids(folder.path)
    answer = folder.answer(trials)
    confirmation = folder.confirmation()
    confirmed = bool(answer and answer.confirmation)
    newer = ranking.newer_than_confirmation(trials, confirmation, sweep) if confirmation else []
    ranked_numbers = [trial.number for trial in ranking.rank_trials(trials, sweep.objectives)]
    status: Status = {
        **brief_status(folder, trials, answer),
        "summary": None,
        "folder": str(folder.path),
        "confirmed": confirmed,
        "newer_than_confirmation": [trial.number for trial in newer],
        "edges": range_edges(folder.space, trials),
        "references": _references(folder.space.recipe_at({}), confirmation if confirmed else None),
        "final_scale": answer.winner.recipe_as_run.preset.final_scale if answer else 1,
        "ranking": ranked_numbers,
        "front": [trial.number for trial in ranking.pareto_front(trials, sweep.objectives)],
        "best_at_budget": best_at_each_budget(folder.space, trials, ranked_numbers),
        "compute": _compute(all_jobs(trials)),
        "mlflow_experiment_id": ids.experiment,
        "mlflow_run_id": ids.runs.get(PARENT),
        "trials": [trial.summary(ids.runs, sweep.reported_objective) for trial in trials],
    }
    if answer is not None:
        status["summary"] = summarise_sweep(status, answer)
    return status


def _references(recipe: Recipe, confirmation: Confirmation | None) -> References:
    """The scores to compare the winner's with: chance, training without a curriculum, and the paper's result."""
    candidates = confirmation["candidates"] if confirmation else []
    means = {candidate["name"]: candidate["mean"] for candidate in candidates}
    return {
        "chance": recipe.preset.chance,
        "control": means.get("control"),
        "published": recipe.preset.published,
    }


def _compute(jobs: Sequence[Job]) -> Compute:
    """What the jobs trained, and what sharing and pruning saved."""
    compute: Compute = {
        "windows_trained": 0,
        "windows_reused": 0,
        "flops_trained": 0,
        "flops_reused": 0,
        "flops_pruned": round(sum(_flops_not_trained(job) for job in jobs if job.state == "pruned")),
        "step_seconds": 0,
    }
    for job in jobs:
        for window, flops in zip(job.windows, flops_by_window(job.windows), strict=True):
            if window.reused:
                compute["windows_reused"] += 1
                compute["flops_reused"] += flops
            else:
                compute["windows_trained"] += 1
                compute["flops_trained"] += flops
                compute["step_seconds"] += window.step_seconds
    return compute


def _flops_not_trained(job: Job) -> float:
    """The FLOPs that the rest of a pruned job's schedule would have taken, at its mean cost for a step so far."""
    return job.metrics["flops"] * (job.planned_steps / job.windows[-1].steps - 1)
