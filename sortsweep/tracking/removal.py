"""Removing a sweep's experiments from the runs folder's own database."""

import shutil

from mlflow import MlflowClient

from sortsweep.folders import RunsFolder
from sortsweep.tracking.database import open_database


def remove_experiment(runs: RunsFolder, experiment_id: str) -> int:
    """Delete it with its artifacts, free its name, and return the bytes freed."""
    client = MlflowClient(open_database(runs))
    experiment = client.get_experiment(experiment_id)
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment_id)  # only an active one can be renamed
    client.rename_experiment(experiment_id, f"deleted {experiment_id}: {experiment.name}"[:250])
    client.delete_experiment(experiment_id)
    for folder in runs.artifacts.glob("*"):
        if folder.as_uri() == experiment.artifact_location:
            size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
            shutil.rmtree(folder)
            return size
    return 0
