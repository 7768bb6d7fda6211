"""A plain Optuna script in one process, which logs each window's scores to MLflow. `benchmarks.overhead` times this.

It calls sortsweep's training code on the points that sortsweep tried, so both do the same work. It keeps its study in
memory, stores no weights, draws no pictures and writes no report.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from benchmarks.common import NoStore
from sortsweep.config.loading import load_space
from sortsweep.config.schema import Recipe
from sortsweep.search.distributions import distributions, encode
from sortsweep.store.windows import WindowResult
from sortsweep.trainer.curriculum import CurriculumRun
from sortsweep.trainer.runtime import choose_runtime


def train(recipe: Recipe, params: dict[str, Any]) -> list[WindowResult]:
    """Train a recipe as one MLflow run."""
    import mlflow

    run = CurriculumRun(recipe, choose_runtime(recipe, "cpu"), NoStore())
    with mlflow.start_run():
        mlflow.log_params(params)
        for window in run.each_window():
            scores = {f"target/{name}": score for name, score in window.metrics.items() if score is not None}
            scores |= {f"window/{name}": score for name, score in (window.window | window.dials).items()}
            mlflow.log_metrics(scores, step=window.number)
    return run.results


def main() -> None:
    # MLflow is imported only after `benchmarks.common` has turned its telemetry off.
    import mlflow
    import optuna

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder whose sweep.json has the space, its overrides and points")
    folder = parser.parse_args().folder
    sweep = json.loads((folder / "sweep.json").read_text())
    space = load_space(sweep["space"], sweep["overrides"])

    mlflow.set_tracking_uri(f"sqlite:///{folder / 'mlflow.db'}")
    mlflow.set_experiment("plain")
    study = optuna.create_study(direction="maximize")
    windows = []
    for point in sweep["points"]:
        study.enqueue_trial(encode(space.ranges, point))
        trial = study.ask(distributions(space.ranges))
        windows += train(space.recipe_at(point), point)
        study.tell(trial, windows[-1].metrics["margin"])

    seconds = sum(window.seconds for window in windows)
    print(json.dumps({"scores": [trial.value for trial in study.trials], "windows": len(windows), "seconds": seconds}))


if __name__ == "__main__":
    main()
