"""`status` and `best`: reading a sweep, also while it runs."""

import csv
import io
import json
from typing import Any

from sortsweep import files
from sortsweep.config import schedule
from sortsweep.config.published import PUBLISHED, is_papers_task
from sortsweep.config.schema import Recipe
from sortsweep.errors import BadInput, SortsweepError
from sortsweep.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.sweep import selection
from sortsweep.sweep.folder import SweepFolder
from sortsweep.sweep.trial import Trial
from sortsweep.tracking.recorder import read_ids
from sortsweep.tracking.view import PARENT
from sortsweep.training.results import flops_by_window

_FINAL_STEPS = 24_000


def status(sweep: StrPath | None = None, *, runs: StrPath = DEFAULT_RUNS) -> dict[str, Any]:
    """A sweep's trials, in order of number; without a name, a line on each sweep."""
    runs_folder = RunsFolder.at(runs)
    if sweep is not None:
        return sweep_status(SweepFolder.find(runs_folder, sweep))
    briefly = ("name", "running", "target_trials", "counts", "best", "best_metrics")
    found = map(sweep_status, SweepFolder.all(runs_folder))
    return {"sweeps": [{key: whole[key] for key in briefly} for whole in found]}


def sweep_status(folder: SweepFolder, trials: list[Trial] | None = None) -> dict[str, Any]:
    trials = folder.trials() if trials is None else trials
    objectives, ids = folder.space.sweep.objectives, read_ids(folder.path)
    winner, confirmed = folder.winner(trials)
    return {
        "name": folder.name,
        "folder": str(folder.path),
        "running": folder.is_running(),
        "target_trials": folder.space.trials,
        "objectives": objectives,
        "counts": {
            state: sum(t.state == state for t in trials) for state in ("complete", "pruned", "failed", "running")
        },
        "best": winner.number if winner else None,
        "best_metrics": winner.metrics if winner else None,
        "confirmed": confirmed,
        "references": _references(folder, confirmed),
        "final_scale": _final_scale(winner.recipe) if winner else 1,
        "ranking": [trial.number for trial in selection.ranked(trials, objectives)],
        "front": [trial.number for trial in selection.front(trials, objectives)],
        "compute": _compute(trials),
        "mlflow_experiment_id": ids["experiment"],
        "mlflow_run_id": ids["runs"].get(PARENT),
        "trials": [trial.summary(ids["runs"].get(str(trial.number))) for trial in trials],
    }


def _references(folder: SweepFolder, confirmed: bool) -> dict[str, float | None]:
    """The accuracies that give the best one a meaning."""
    task = folder.space.recipe_at({}).task
    candidates = (folder.confirmation() or {})["candidates"] if confirmed else []
    return {
        "chance": 1 / task.length,
        "control": next((candidate["mean"] for candidate in candidates if candidate["name"] == "control"), None),
        "published": PUBLISHED["transformer"][-1] if is_papers_task(task) else None,
    }


def _final_scale(recipe: Recipe) -> int:
    """The `train --scale` to suggest. Only the paper's architecture with SOAP is known to repay a longer run."""
    model = recipe.model
    if model.factory or (model.stem, model.head, recipe.training.optimizer) != ("mlp", "vectors", "soap"):
        return 1
    return max(round(_FINAL_STEPS / schedule.total_steps(recipe)), 1)


def _compute(trials: list[Trial]) -> dict[str, Any]:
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


def to_csv(found: dict[str, Any]) -> str:
    """A `status` as a table: one row a trial, or one a sweep."""
    rows = []
    for item in found.get("trials", found.get("sweeps", [])):
        row = {key: value for key, value in item.items() if not isinstance(value, dict)}
        for nested in ("metrics", "best_metrics", "counts", "params"):
            row |= item.get(nested) or {}
        rows.append({key: _cell(value) for key, value in row.items()})
    text = io.StringIO()
    writer = csv.DictWriter(text, list({key: None for row in rows for key in row}) or ["number"], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return json.dumps(value) if isinstance(value, list | dict) else value


def best(
    sweep: StrPath,
    output: StrPath | None = None,
    *,
    trial: int | None = None,
    max_flops: float | None = None,
    min_accuracy: float | None = None,
    runs: StrPath = DEFAULT_RUNS,
) -> dict[str, Any]:
    """The best finished trial as a recipe with explicit lists, also written to `output`."""
    folder = SweepFolder.find(RunsFolder.at(runs), sweep)
    trials = folder.trials()
    winner, confirmed = folder.winner(trials)
    limited = max_flops is not None or min_accuracy is not None
    if trial is not None and limited:
        raise BadInput("--trial already says which trial; leave out --max-flops and --min-accuracy")
    if trial is not None:
        chosen = _by_number(trials, trial)
    elif winner is None:
        raise SortsweepError(f"no trial of {folder.name!r} has finished yet. See `sortsweep status {folder.name}`")
    else:
        chosen = _within(folder, trials, max_flops, min_accuracy) if limited else winner
    text = folder.recipe_text(chosen)
    if output is not None:
        files.write(files.output_path(output), text)
    return {
        "trial": chosen.number,
        "confirmed": confirmed and chosen is winner,
        "metrics": chosen.metrics,
        "recipe": schedule.explicit(chosen.recipe).to_dict(),
        "yaml": text,
        "file": output and str(output),
    }


def _by_number(trials: list[Trial], number: int) -> Trial:
    found = next((trial for trial in trials if trial.number == number), None)
    if found is None:
        raise BadInput(f"--trial: there is no trial {number} among the sweep's {len(trials)}")
    if found.state != "complete":
        raise BadInput(f"--trial: trial {number} is {found.state}, not complete. Its MLflow run has its recipe.yaml")
    return found


def _within(folder: SweepFolder, trials: list[Trial], max_flops: float | None, min_accuracy: float | None) -> Trial:
    if (found := selection.pick(trials, folder.space.sweep.objectives, max_flops, min_accuracy)) is None:
        front = selection.front(trials, ["accuracy", "flops"])
        offers = ", ".join(f"{trial.metrics['accuracy']:.4f} at {trial.metrics['flops']:.3g} FLOPs" for trial in front)
        raise BadInput(f"no finished trial is within these limits. The front has {offers}")
    return found
