"""schedule_tree.yaml with stock tools. They call sortsweep's training and logging code, and share no window."""

import multiprocessing
import sys
from typing import Any

import optuna

from benchmarks.common import ROOT
from sortsweep.config.loading import load_space
from sortsweep.engine import cluster
from sortsweep.tracking.database import open_database
from sortsweep.utils.files import digest, locked, sqlite_uri
from sortsweep.utils.folders import RunsFolder

SPACE = load_space(ROOT / "search_spaces/schedule_tree.yaml")
CHOICES = {key: list(range_.extremes) for key, range_ in SPACE.ranges.items()}
POINTS = [SPACE.point(index) for index in range(SPACE.trials)]


def train(params: dict[str, Any], runs: RunsFolder) -> float:
    from sortsweep.store.windows import FolderStore
    from sortsweep.tracking.experiment import Experiment
    from sortsweep.tracking.view import RunView
    from sortsweep.training.curriculum import CurriculumRun
    from sortsweep.training.runtime import choose_runtime

    recipe, name = SPACE.recipe_at(params), digest(params)
    experiment = Experiment(runs, None, "stock", name)

    run = CurriculumRun(recipe, choose_runtime(recipe, "cpu", 1), FolderStore(runs.windows), None, name, False)
    for window in run.each_window():
        state = "complete" if window.number == len(run.windows) else "running"
        experiment.show(RunView(name, name, state, recipe, params, run.keys[0], run.results))
    return window.metrics["accuracy"]


def create_experiment(runs: RunsFolder) -> None:
    from mlflow import MlflowClient

    MlflowClient(open_database(runs)).create_experiment("stock", runs.artifacts.as_uri())


def with_tune(runs: RunsFolder) -> float:
    with cluster.connect(None) as scratch:
        from ray import tune
        from ray.tune.search.optuna import OptunaSearch

        def trainable(config: dict[str, Any]) -> dict[str, float]:
            from benchmarks.stock import train

            return {"accuracy": train(config, runs)}

        create_experiment(runs)
        results = tune.Tuner(
            trainable,
            param_space={key: tune.choice(values) for key, values in CHOICES.items()},
            tune_config=tune.TuneConfig(
                "max", "accuracy", OptunaSearch(points_to_evaluate=POINTS), num_samples=len(POINTS), reuse_actors=True
            ),
            run_config=tune.RunConfig(storage_path=str(scratch / "tune"), verbose=0),
        ).fit()
        assert not results.errors
        return results.get_best_result().metrics["accuracy"]


def optimise(runs: RunsFolder) -> None:
    study = optuna.load_study(study_name="stock", storage=sqlite_uri(runs.root / "study.db"))
    while True:
        with locked(runs.root / "ask.lock"):  # on SQLite, two processes can be handed the same queued trial
            trial = study.ask()
        if trial.number >= len(POINTS):
            return
        study.tell(trial, train({key: trial.suggest_categorical(key, CHOICES[key]) for key in CHOICES}, runs))


def with_optuna(runs: RunsFolder) -> float:
    study = optuna.create_study(study_name="stock", storage=sqlite_uri(runs.root / "study.db"), direction="maximize")
    for point in POINTS:
        study.enqueue_trial(point)
    create_experiment(runs)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(optimise, [runs] * 2)
    return study.best_value


if __name__ == "__main__":
    RunsFolder.at(sys.argv[2]).create()
    print({"tune": with_tune, "optuna": with_optuna}[sys.argv[1]](RunsFolder.at(sys.argv[2])))
