"""`compare`: put sweeps, trials and final trainings side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sortsweep.config import dotted_keys, identity
from sortsweep.config.loading import load_recipe
from sortsweep.config.schema import Recipe, holds_file_content
from sortsweep.errors import BadInput
from sortsweep.reports import plotting, schedule_plots
from sortsweep.results import Compared, CompareResult, Tree
from sortsweep.search.intervals import mean_with_interval
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.store.windows import WindowResult
from sortsweep.utils import files
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.utils.outputs import Output


def compare(*names: StrPath, output: StrPath | None = None, runs: StrPath = DEFAULT_RUNS) -> CompareResult:
    """Compare the recipes and validation accuracies of trials and final trainings, and plot them together.

    Example:
        >>> sortsweep.compare("lambda", "lambda:3", "runs/trained/best")["ranking"]

    Args:
        *names: Two or more things to compare. A sweep's name or file stands for its best trial, and `SWEEP:N` for
            its trial N. A final training is given by its name or its folder.
        output: The PNG, PDF or SVG file for the plot. The default is `compare.png` in the runs folder.
        runs: The runs folder.

    Returns:
        The `entries`, each with its mean accuracy and its `values` of the recipe keys that differ; their `ranking`;
        and the path of the `plot`. If the tasks differ, `task_keys` says in which keys, and `ranking` is None.

    Raises:
        BadInput: There are fewer than two different names, or one of them has no final score.
    """
    unique_names = list(dict.fromkeys(str(name) for name in names))
    if len(unique_names) < 2:
        raise BadInput("compare needs two different sweeps, trials (SWEEP:N) or trainings")
    runs_folder = RunsFolder.at(runs)
    plot_file = Output.at(output or runs_folder.root / "compare.png", plotting.EXTENSIONS)
    entries = [_find_entry(runs_folder, name) for name in unique_names]

    recipe_keys = _differing_keys([entry.recipe_values() for entry in entries])
    task_keys = _differing_keys([entry.task_values() for entry in entries])
    rows = [_row(entry, recipe_keys) for entry in entries]
    plot = schedule_plots.side_by_side({entry.name: entry.windows for entry in entries}, rows)
    plot_file.write(plotting.render(plot.figure, plot_file.ending))

    ranking = None
    if not task_keys:  # Accuracies on different tasks cannot be ranked.
        ranking = [row["name"] for row in sorted(rows, key=lambda row: -row["mean"])]
    return {"entries": rows, "ranking": ranking, "task_keys": task_keys, "plot": str(plot_file.path)}


@dataclass(frozen=True)
class _Entry:
    """A complete trial or a final training."""

    name: str
    recipe: Recipe
    windows: list[WindowResult]
    accuracies: list[float]
    """The final validation accuracy of each seed."""
    fresh: bool = False
    """Whether those seeds are the fresh ones of `confirm`."""

    def recipe_values(self) -> Tree:
        return dotted_keys.flatten(self.recipe.to_dict())

    def task_values(self) -> Tree:
        """The task's settings that affect a score, by dotted key."""
        return dotted_keys.flatten({"task": identity.result_settings(self.recipe)["task"]})


def _find_entry(runs: RunsFolder, name: str) -> _Entry:
    """Try `name` as a sweep's name, then as a final training, then as `SWEEP:N`, and last as a sweep's file."""
    if name in {folder.name for folder in SweepFolder.all(runs)}:
        return _trial_entry(runs, name, sweep=name)
    for training_folder in (Path(name), runs.trained / name, runs.root / name):
        if (training_folder / "recipe.yaml").is_file():
            return _training_entry(training_folder, name)
    sweep, _, number = name.rpartition(":")
    if sweep and number.isdecimal():
        return _trial_entry(runs, name, sweep=sweep, number=int(number))
    return _trial_entry(runs, name, sweep=name)


def _training_entry(folder: Path, name: str) -> _Entry:
    result = files.read_json(folder / "result.json")
    if not result:
        raise BadInput(f"the training {name} has not finished")
    windows = [WindowResult.from_dict(window) for window in result["windows"]]
    recipe, _ = load_recipe(folder / "recipe.yaml")
    return _Entry(name=name, recipe=recipe, windows=windows, accuracies=[result["metrics"]["accuracy"]])


def _trial_entry(runs: RunsFolder, given_name: str, sweep: str, number: int | None = None) -> _Entry:
    """The sweep's trial `number`, or by default its best trial."""
    folder = SweepFolder.find(runs, sweep)
    trials = folder.trials()
    if number is None:
        trial = folder.winner(trials)
    else:
        trial = next((trial for trial in trials if trial.number == number), None)
    if trial is None or trial.state != "complete":
        raise BadInput(f"{given_name} does not name a complete trial, so it has no score to compare")

    seed_metrics = [job.metrics for job in trial.fresh] if trial.fresh else trial.seed_metrics
    return _Entry(
        name=f"{folder.name}:{trial.number}",
        recipe=trial.schedule,
        windows=trial.windows,
        accuracies=[metrics["accuracy"] for metrics in seed_metrics],
        fresh=bool(trial.fresh),
    )


def _differing_keys(mappings: Sequence[Tree]) -> list[str]:
    """The keys whose value is not the same in all the mappings. A missing key counts as None."""
    all_keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    first = mappings[0]
    return [key for key in all_keys if any(mapping.get(key) != first.get(key) for mapping in mappings)]


def _row(entry: _Entry, recipe_keys: Sequence[str]) -> Compared:
    values = entry.recipe_values()
    return {
        "name": entry.name,
        **mean_with_interval(entry.accuracies, low=0, high=1),
        "seeds": len(entry.accuracies),
        "fresh": entry.fresh,
        "flops": entry.windows[-1].metrics["flops"],
        "values": {key: _abbreviate(key, values.get(key)) for key in recipe_keys},
    }


def _abbreviate(key: str, value: object) -> object:
    """Source code and checksums do not fit into a table, so a short hash stands for them."""
    if isinstance(value, str) and ("\n" in value or holds_file_content(key)):
        return f"text {files.digest(value)[:6]}"
    return value
