"""A plain Optuna script around a user's own loop, in one process and with MLflow. `benchmarks.overhead` times this.

It trains the schedules that sortsweep tried, on one thread as each of sortsweep's trials does. It keeps its study in
memory, draws no pictures and writes no report.
"""

import argparse
import json
import time
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

import benchmarks.common  # noqa: F401 (it turns MLflow's telemetry off)
from benchmarks.spaces.parity_loop import train


def run_trial(point: dict[str, Any]) -> tuple[float, float]:
    """Train a point as one MLflow run. Return its final score, and the seconds that went into the loop itself."""
    import mlflow

    scores_by_window = []
    logging_seconds = 0.0

    def report(scores: dict[str, float]) -> None:
        nonlocal logging_seconds
        start = time.perf_counter()
        scores_by_window.append(scores)
        mlflow.log_metrics(scores, step=len(scores_by_window))
        logging_seconds += time.perf_counter() - start

    steps = [
        SimpleNamespace(dials=window["dials"], ends_window=number == window["steps"] - 1)
        for window in point["windows"]
        for number in range(window["steps"])
    ]
    with mlflow.start_run():
        mlflow.log_params(point["params"])
        start = time.perf_counter()
        train(SimpleNamespace(seed=point["seed"], lr=point["params"]["training.lr"], schedule=steps, report=report))
        return scores_by_window[-1]["margin"], time.perf_counter() - start - logging_seconds


def main() -> None:
    import mlflow
    import optuna

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder whose sweep.json lists the points")
    folder = parser.parse_args().folder
    points = json.loads((folder / "sweep.json").read_text())

    torch.set_num_threads(1)
    mlflow.set_tracking_uri(f"sqlite:///{folder / 'mlflow.db'}")
    mlflow.set_experiment("plain")
    study = optuna.create_study(direction="maximize")
    seconds = 0.0
    for point in points:
        study.enqueue_trial(point["params"])
        trial = study.ask()
        trial.suggest_float("training.lr", 3e-3, 3e-2, log=True)
        trial.suggest_int("curriculum.windows", 2, 8)
        trial.suggest_categorical("curriculum.start", [0.9, 0.7, 0.5])
        trial.suggest_categorical("curriculum.curve", [1, 2, 3])
        score, loop_seconds = run_trial(point)
        study.tell(trial, score)
        seconds += loop_seconds

    windows = sum(len(point["windows"]) for point in points)
    print(json.dumps({"scores": [trial.value for trial in study.trials], "windows": windows, "seconds": seconds}))


if __name__ == "__main__":
    main()
