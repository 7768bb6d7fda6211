"""Run schedule_tree.yaml with stock Ray Tune or Optuna, and print the best accuracy. `benchmarks.sharing` times this.

Both tools call sortsweep's training and logging code, but their trials share no windows.
"""

import argparse
import multiprocessing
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
OPTUNA_PROCESSES = 2


def train(params: dict[str, Any], runs: RunsFolder) -> float:
    """Train one point of the space, log each window to MLflow, and return the final accuracy."""
    # Only the workers need these, so the driver does not pay for importing them.
    from sortsweep.store.windows import FolderStore
    from sortsweep.tracking.experiment import Experiment
    from sortsweep.tracking.view import RunView
    from sortsweep.trainer.curriculum import CurriculumRun
    from sortsweep.trainer.runtime import choose_runtime

    recipe = SPACE.recipe_at(params)
    name = digest(params)
    experiment = Experiment(runs, None, "stock", name)
    runtime = choose_runtime(recipe, "cpu", threads=1)
    run = CurriculumRun(recipe, runtime, FolderStore(runs.windows), owner=name, salt=name)
    for window in run.each_window():
        state = "complete" if window.number == len(run.windows) else "running"
        view = RunView(
            id=name,
            name=name,
            state=state,
            recipe=recipe,
            params=params,
            untrained_key=run.keys[0],
            windows=run.results,
        )
        experiment.show(view)
    return window.metrics["accuracy"]


def create_experiment(runs: RunsFolder) -> None:
    from mlflow import MlflowClient

    MlflowClient(open_database(runs)).create_experiment("stock", runs.artifacts.as_uri())


def run_with_tune(runs: RunsFolder) -> float:
    with cluster.connect(None) as scratch:
        # Ray is imported only after `connect` has applied its settings.
        from ray import tune
        from ray.tune.search.optuna import OptunaSearch

        def trainable(config: dict[str, Any]) -> dict[str, float]:
            # This file runs as `__main__`, so without this import Ray would pickle `train` and its globals.
            from benchmarks.stock import train

            return {"accuracy": train(config, runs)}

        create_experiment(runs)
        tuner = tune.Tuner(
            trainable,
            param_space={key: tune.choice(values) for key, values in CHOICES.items()},
            tune_config=tune.TuneConfig(
                mode="max",
                metric="accuracy",
                search_alg=OptunaSearch(points_to_evaluate=POINTS),
                num_samples=len(POINTS),
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(storage_path=str(scratch / "tune"), verbose=0),
        )
        results = tuner.fit()
        assert not results.errors
        return results.get_best_result().metrics["accuracy"]


def run_with_optuna(runs: RunsFolder) -> float:
    study = optuna.create_study(study_name="stock", storage=sqlite_uri(runs.root / "study.db"), direction="maximize")
    for point in POINTS:
        study.enqueue_trial(point)
    create_experiment(runs)
    with multiprocessing.get_context("fork").Pool(OPTUNA_PROCESSES) as pool:
        pool.map(optuna_worker, [runs] * OPTUNA_PROCESSES)
    return study.best_value


def optuna_worker(runs: RunsFolder) -> None:
    """Train the study's queued points until none is left."""
    study = optuna.load_study(study_name="stock", storage=sqlite_uri(runs.root / "study.db"))
    while True:
        # On SQLite, two processes that ask at once can be handed the same queued trial.
        with locked(runs.root / "ask.lock"):
            trial = study.ask()
        if trial.number >= len(POINTS):
            return
        params = {key: trial.suggest_categorical(key, values) for key, values in CHOICES.items()}
        study.tell(trial, train(params, runs))


def main() -> None:
    tools = {"tune": run_with_tune, "optuna": run_with_optuna}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", choices=list(tools))
    parser.add_argument("runs", help="an empty folder for the trainings")
    options = parser.parse_args()
    runs = RunsFolder.at(options.runs)
    runs.create()
    print(tools[options.tool](runs))


if __name__ == "__main__":
    main()
