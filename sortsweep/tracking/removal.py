"""Removing a sweep's experiments from the runs folder's own database."""

import shutil

from mlflow import MlflowClient

from sortsweep.tracking.database import open_database
from sortsweep.utils.folders import RunsFolder


def remove_experiments(runs: RunsFolder, sweep: str) -> int:
    """Delete them with their artifacts, free their names, and return the bytes freed.

    They are found by name: in a database that was made anew, a stored id may be another sweep's.
    """
    client, freed = MlflowClient(open_database(runs)), 0
    for experiment in filter(None, map(client.get_experiment_by_name, [sweep, f"{sweep}/confirm"])):
        if (number := experiment.experiment_id) == "0":  # MLflow's own `Default`
            continue
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(number)  # only an active one can be renamed
        client.rename_experiment(number, f"deleted {number}: {experiment.name}"[:250])
        client.delete_experiment(number)
        for folder in (path for path in runs.artifacts.glob("*") if path.as_uri() == experiment.artifact_location):
            freed += sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
            shutil.rmtree(folder)
    return freed
