"""`compare`: put sweeps, trials and final trainings side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sortsweep.config import dotted_keys, identity
from sortsweep.config.key_rules import holds_file_content
from sortsweep.config.loading import load_recipe
from sortsweep.config.objective import WORST, Objective
from sortsweep.config.schema import Recipe
from sortsweep.errors import BadInput
from sortsweep.reports import plotting, schedule_plots
from sortsweep.results import Compared, CompareResult, Metrics, Tree
from sortsweep.search.intervals import mean_with_interval
from sortsweep.search.ranking import best_trial, rank_trials
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.store.windows import WindowResult
from sortsweep.utils import files
from sortsweep.utils.folders import DEFAULT_RUNS, RunsFolder, StrPath
from sortsweep.utils.outputs import Output


def compare(*names: StrPath, output: StrPath | None = None, runs: StrPath = DEFAULT_RUNS) -> CompareResult:
    """Compare the recipes and validation scores of trials and final trainings, and plot them together.

    The score is the objective of the first sweep that is named, provided that every entry has its metric. Otherwise it
    is the accuracy, or else the loss.

    Example:
        >>> sortsweep.compare("lambda", "lambda:3", "runs/trained/best")["ranking"]

    Args:
        *names: Two or more things to compare. A sweep's name or file stands for its best trial, and `SWEEP:N` for
            its trial N. A final training is given by its name or its folder.
        output: The PNG, PDF or SVG file for the plot. The default is `compare.png` in the runs folder.
        runs: The runs folder.

    Returns:
        The `objective`; the `entries`, each with its mean score and its `values` of the recipe keys that differ; their
        `ranking`; and the path of the `plot`. If the tasks differ, `task_keys` says in which keys, and `ranking` is
        None.

    Raises:
        BadInput: There are fewer than two different entries, one has no final score, or they share no metric.
    """
    runs_folder = RunsFolder.at(runs)
    entries = _find_entries(runs_folder, [str(name) for name in names])
    plot_file = Output.at(output or runs_folder.root / "compare.png", plotting.EXTENSIONS)
    objective = _common_objective(entries)

    recipe_keys = _differing_keys([entry.recipe_values() for entry in entries])
    task_keys = _differing_keys([entry.task_values() for entry in entries])
    rows = [_row(entry, objective, recipe_keys) for entry in entries]
    plot = schedule_plots.side_by_side({entry.name: entry.windows for entry in entries}, rows, objective)
    plot_file.write(plotting.render(plot.figure, plot_file.ending))

    return {
        "objective": objective.name,
        "entries": rows,
        # Scores on different tasks cannot be ranked.
        "ranking": None if task_keys else _ranking(entries, rows, objective),
        "task_keys": task_keys,
        "plot": str(plot_file.path),
    }


@dataclass(frozen=True)
class _Entry:
    """A complete trial or a final training."""

    name: str
    source: tuple[Path, int | None]
    """The folder, and the number of a trial. Two names for the same entry have the same source."""
    recipe: Recipe
    windows: list[WindowResult]
    seed_metrics: list[Metrics]
    """The final validation metrics of each seed."""
    objective: Objective | None = None
    """The objective that a trial's sweep reports."""
    fresh: bool = False
    """Whether those seeds are the fresh ones of `confirm`."""
    place: int = 0
    """A trial's place in its sweep's ranking."""
    ranked_by: Objective | None = None
    """The objective of that ranking."""

    def recipe_values(self) -> Tree:
        return dotted_keys.flatten(self.recipe.to_dict())

    def task_values(self) -> Tree:
        """The task's settings that affect a score, by dotted key."""
        return dotted_keys.flatten({"task": identity.result_settings(self.recipe)["task"]})


def _find_entries(runs: RunsFolder, names: Sequence[str]) -> list[_Entry]:
    """The entries that the names stand for, each once."""
    problem = "compare needs two different sweeps, trials (SWEEP:N) or trainings"
    if len(set(names)) < 2:
        raise BadInput(problem)
    by_source: dict[tuple[Path, int | None], _Entry] = {}
    for name in names:
        entry = _find_entry(runs, name)
        by_source.setdefault(entry.source, entry)
    entries = list(by_source.values())
    if len(entries) < 2:
        raise BadInput(f"{problem}, but these names all stand for {entries[0].name}")
    return entries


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
    return _Entry(
        name=name, source=(folder.resolve(), None), recipe=recipe, windows=windows, seed_metrics=[windows[-1].metrics]
    )


def _trial_entry(runs: RunsFolder, given_name: str, sweep: str, number: int | None = None) -> _Entry:
    """The sweep's trial `number`, or by default its best trial."""
    folder = SweepFolder.find(runs, sweep)
    trials = folder.trials()
    if number is None:
        trial = best_trial(trials, folder.space.sweep.objectives)
    else:
        trial = next((trial for trial in trials if trial.number == number), None)
    if trial is None or trial.state != "complete":
        raise BadInput(f"{given_name} does not name a complete trial, so it has no score to compare")

    seed_metrics = trial.fresh_metrics if trial.fresh else trial.seed_metrics
    return _Entry(
        name=f"{folder.name}:{trial.number}",
        source=(folder.path, trial.number),
        recipe=trial.recipe_as_run,
        windows=trial.windows,
        seed_metrics=seed_metrics,
        objective=folder.space.sweep.reported_objective,
        fresh=bool(trial.fresh),
        place=rank_trials(trials, folder.space.sweep.objectives).index(trial),
        ranked_by=folder.space.sweep.main_objective,
    )


def _ranking(entries: Sequence[_Entry], rows: Sequence[Compared], objective: Objective) -> list[str]:
    """The entries' names, best first. The trials of one sweep keep its order, which compares them on the same seeds."""
    folders = {entry.source[0] for entry in entries}
    if len(folders) == 1 and entries[0].ranked_by == objective:
        return [entry.name for entry in sorted(entries, key=lambda entry: entry.place)]
    return [row["name"] for row in sorted(rows, key=lambda row: objective.signed(row["mean"]))]


def _common_objective(entries: Sequence[_Entry]) -> Objective:
    """The first objective whose metric every entry has."""
    all_metrics = [entry.windows[-1].metrics for entry in entries]
    shared = {name: score for name, score in all_metrics[0].items() if all(name in metrics for metrics in all_metrics)}
    of_sweeps = [entry.objective for entry in entries if entry.objective]
    for objective in [*of_sweeps[:1], Objective("accuracy"), Objective("min:loss"), *of_sweeps[1:], Objective("error")]:
        if objective.metric in shared:
            return objective
    scores = "; ".join(f"{entry.name} has {', '.join(entry.windows[-1].window)}" for entry in entries)
    raise BadInput(f"there is no metric in common by which to compare these: {scores}")


def _differing_keys(mappings: Sequence[Tree]) -> list[str]:
    """The keys whose value is not the same in all the mappings. A missing key counts as None."""
    all_keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    first = mappings[0]
    return [key for key in all_keys if any(mapping.get(key) != first.get(key) for mapping in mappings)]


def _row(entry: _Entry, objective: Objective, recipe_keys: Sequence[str]) -> Compared:
    scores = [objective.value(metrics) for metrics in entry.seed_metrics]
    mean = mean_with_interval(scores, *objective.limits(scores))
    if any(abs(score) >= WORST for score in scores):  # A seed that diverged ranks the entry last, but has no spread.
        mean["interval"] = None
    values = entry.recipe_values()
    return {
        "name": entry.name,
        **mean,
        "seeds": len(scores),
        "fresh": entry.fresh,
        "flops": entry.windows[-1].metrics["flops"],
        "values": {key: _abbreviate(key, values.get(key)) for key in recipe_keys},
    }


def _abbreviate(key: str, value: object) -> object:
    """Source code and checksums do not fit into a table, so a short hash stands for them."""
    if isinstance(value, str) and ("\n" in value or holds_file_content(key)):
        return f"text {files.digest(value)[:6]}"
    return value
