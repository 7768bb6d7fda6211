"""`compare`: sweeps, trials and trainings side by side."""

from dataclasses import dataclass
from pathlib import Path

from sortsweep.config import dotted_keys, identity
from sortsweep.config.loading import load_recipe
from sortsweep.config.schema import Recipe
from sortsweep.errors import BadInput
from sortsweep.reports import plotting, schedule_plots
from sortsweep.results import Compared, CompareResult, Tree
from sortsweep.search.intervals import mean_with_interval
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.store.windows import WindowResult
from sortsweep.utils import files
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.utils.outputs import Output


@dataclass(frozen=True)
class _Entry:
    name: str
    recipe: Recipe
    windows: list[WindowResult]
    accuracies: list[float]
    fresh: bool = False


def compare(*names: StrPath, output: StrPath | None = None, runs: StrPath = DEFAULT_RUNS) -> CompareResult:
    """Each name is a sweep, for its best trial; `SWEEP:N`, for trial N; or a final training, or its folder."""
    if len(set(map(str, names))) < 2:
        raise BadInput("compare needs two different sweeps, trials (SWEEP:N) or trainings")
    runs_folder = RunsFolder.at(runs)
    target = Output.at(output or runs_folder.root / "compare.png", plotting.ENDINGS)
    entries = [_find(runs_folder, name) for name in dict.fromkeys(map(str, names))]
    keys = _differing([dotted_keys.flatten(entry.recipe.to_dict()) for entry in entries])
    scored_on = [dotted_keys.flatten({"task": identity.result_settings(entry.recipe)["task"]}) for entry in entries]
    task_keys = _differing(scored_on)
    compared: list[Compared] = [
        {
            "name": entry.name,
            **mean_with_interval(entry.accuracies, 0, 1),
            "seeds": len(entry.accuracies),
            "fresh": entry.fresh,
            "flops": entry.windows[-1].metrics["flops"],
            "values": {key: _brief(key, dotted_keys.flatten(entry.recipe.to_dict()).get(key)) for key in keys},
        }
        for entry in entries
    ]
    plot = schedule_plots.side_by_side({entry.name: entry.windows for entry in entries}, compared)
    target.write(plotting.render(plot.figure, target.ending))
    ranking = [entry["name"] for entry in sorted(compared, key=lambda entry: -entry["mean"])]
    path = str(target.path)
    return {"entries": compared, "ranking": None if task_keys else ranking, "task_keys": task_keys, "plot": path}


def _differing(trees: list[Tree]) -> list[str]:
    keys = dict.fromkeys(key for found in trees for key in found)
    return [key for key in keys if any(found.get(key) != trees[0].get(key) for found in trees)]


def _brief(key: str, value: object) -> object:
    return f"text {files.digest(value)[:6]}" if isinstance(value, str) and ("\n" in value or "sha256" in key) else value


def _find(runs: RunsFolder, name: str) -> _Entry:
    sweeps = {folder.name for folder in SweepFolder.all(runs)}
    for folder in () if name in sweeps else (Path(name), runs.trained / name, runs.root / name):
        if (folder / "recipe.yaml").is_file():
            if not (result := files.read_json(folder / "result.json")):
                raise BadInput(f"the training {name} has not finished")
            windows = [WindowResult.from_dict(window) for window in result["windows"]]
            return _Entry(name, load_recipe(folder / "recipe.yaml")[0], windows, [result["metrics"]["accuracy"]])
    sweep, _, number = name.rpartition(":")
    if name in sweeps or not (sweep and number.isdecimal()):
        sweep, number = name, ""
    found = SweepFolder.find(runs, sweep)
    trials = found.trials()
    trial = next((t for t in trials if t.number == int(number)), None) if number else found.winner(trials)
    if trial is None or trial.state != "complete":
        raise BadInput(f"{name} is no complete trial, so it has no score to compare")
    accuracies = [metrics["accuracy"] for metrics in [job.metrics for job in trial.fresh] or trial.seed_metrics]
    return _Entry(f"{found.name}:{trial.number}", trial.schedule, trial.windows, accuracies, bool(trial.fresh))
