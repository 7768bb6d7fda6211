"""The runs folder's own MLflow database: choosing it, opening it, and removing a sweep from it.

Importing this module does not import MLflow, which takes seconds.
"""

import logging
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import unquote

from sortsweep.errors import BadInput, SortsweepError
from sortsweep.utils import files, private_apis
from sortsweep.utils.files import sqlite_uri
from sortsweep.utils.folders import RunsFolder

logger = logging.getLogger("sortsweep")

_DEFAULT_EXPERIMENT_ID = "0"
"""The id of the experiment `Default`, which MLflow creates in every database."""


def resolve_tracking_uri(option: str | None, runs: RunsFolder) -> str | None:
    """The tracking URI from `option` or the environment, or None for the runs folder's own database."""
    uri = option or os.environ.get("MLFLOW_TRACKING_URI")
    if not uri:
        return None
    if re.search(r"://[^/:]*:(?!\d+/).*[/\s].*@", uri):
        raise BadInput("the tracking URI's password has a slash or a space. Write them as %2F and %20, and @ as %40")
    if uri.startswith("databricks"):
        raise BadInput("sortsweep cannot log to Databricks. Use an `mlflow server`, or leave the tracking URI unset")
    if uri.startswith("file:") or not re.match(r"[\w+]+://", uri):
        raise BadInput(
            "--tracking-uri or MLFLOW_TRACKING_URI names a folder, but MLflow no longer takes a file store. "
            "Write sqlite:///mlflow.db or http://HOST:PORT; with neither set, the runs folder's own database is used"
        )
    # A script that reads its results calls `mlflow.set_tracking_uri`, which sets the variable to this very database.
    if uri.startswith("sqlite:///"):
        path = uri.removeprefix("sqlite:///")
        if runs.database.resolve() in (Path(path).resolve(), Path(unquote(path)).resolve()):
            return None
    return uri


def open_database(runs: RunsFolder, warn: Callable[[str], None] = logger.warning) -> str:
    """Create the database, or adapt it to the installed MLflow and to the folder's location. Returns its URI."""
    private_apis.forget_artifact_folders()
    # Creating the schema fails if two processes do it at once.
    with files.locked(runs.root / ".mlflow.lock"):
        revision = _schema_revision(runs, warn)
        if revision is None:
            with _replacement_database(runs) as replacement:
                private_apis.create_mlflow_schema(sqlite_uri(replacement), runs.artifacts.as_uri())
        elif private_apis.mlflow_needs_migration(revision):
            backup = _migrate(runs, revision)
            warn(f"{runs.database} was migrated to this MLflow. The old one is kept as {backup.name}")
        _update_artifact_paths(runs)
    private_apis.close_mlflow_connections(sqlite_uri(runs.database))
    return sqlite_uri(runs.database)


def _connect(runs: RunsFolder) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(runs.database, timeout=60))


def _schema_revision(runs: RunsFolder, warn: Callable[[str], None]) -> str | None:
    """The revision of the database's schema, or None if a new database is needed.

    MLflow holds only copies of the results, so a damaged database is moved aside.
    """
    if not runs.database.exists():
        return None
    try:
        with _connect(runs) as database:
            return str(database.execute("SELECT version_num FROM alembic_version").fetchone()[0])
    except sqlite3.DatabaseError as error:
        if not re.search("malformed|not a database|no such table", str(error)):
            raise
        moved = runs.database.rename(runs.root / f"mlflow.damaged-{time.strftime('%Y%m%d-%H%M%S')}.db")
        warn(
            f"{runs.database} was damaged ({error}), and is now {moved.name}. "
            "No result is lost: each sweep or training, run again, logs itself into a new one"
        )
        return None


@contextmanager
def _replacement_database(runs: RunsFolder) -> Iterator[Path]:
    """Yield a temporary path. The database that the block builds there then replaces the runs folder's.

    A kill during MLflow's migrations leaves a database that never opens, so they must not run in place.
    """
    # The migrations make hundreds of commits that each wait for the disk, so a new database is built in memory.
    in_memory = not runs.database.exists() and os.access("/dev/shm", os.W_OK)
    with tempfile.TemporaryDirectory(dir="/dev/shm" if in_memory else None) as folder:
        replacement = Path(folder, "mlflow.db")
        yield replacement
        with files.atomic_path(runs.database) as temporary:
            shutil.copyfile(replacement, temporary)


def _migrate(runs: RunsFolder, revision: str) -> Path:
    """Upgrade the schema from `revision` to that of the installed MLflow. Returns the path of a backup."""
    backup = runs.root / f"mlflow.{revision}.db"
    with _replacement_database(runs) as replacement:
        with _connect(runs) as old, closing(sqlite3.connect(replacement)) as new:
            old.backup(new)
        with files.atomic_path(backup) as temporary:
            shutil.copyfile(replacement, temporary)
        command = [sys.executable, "-m", "mlflow", "db", "upgrade", sqlite_uri(replacement)]
        upgrade = subprocess.run(command, capture_output=True, text=True)
        if upgrade.returncode != 0:
            backup.unlink()
            last_line = upgrade.stderr.strip().rpartition("\n")[2]
            cause = f"{runs.database} cannot be migrated ({last_line})"
            raise SortsweepError(f"{cause}. If a newer MLflow wrote it, install that; or move it aside")
    return backup


def _update_artifact_paths(runs: RunsFolder) -> None:
    """Rewrite MLflow's absolute paths if the runs folder has moved. Otherwise every run would list no artifacts."""
    with _connect(runs) as database, database:  # The second context is the transaction.
        private_apis.move_mlflow_artifacts(database, runs.artifacts.as_uri())


def remove_experiments(runs: RunsFolder, sweep: str) -> int:
    """Delete a sweep's experiments and their artifacts, and return the number of bytes freed.

    The experiments are found by name. If the database was ever replaced, a saved id may belong to another sweep.
    """
    from mlflow import MlflowClient

    client = MlflowClient(open_database(runs))
    freed = 0
    for name in (sweep, f"{sweep}/confirm"):
        experiment = client.get_experiment_by_name(name)
        if experiment is None or experiment.experiment_id == _DEFAULT_EXPERIMENT_ID:
            continue
        experiment_id = experiment.experiment_id
        # A deleted experiment keeps its name, so it is renamed first. Only an active one can be renamed.
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment_id)
        client.rename_experiment(experiment_id, f"deleted {experiment_id}: {experiment.name}"[:250])
        client.delete_experiment(experiment_id)
        freed += _remove_artifacts(runs, experiment.artifact_location)
    return freed


def _remove_artifacts(runs: RunsFolder, location: str) -> int:
    """Delete the folder at the URI `location` only if it lies in the runs folder. Returns the bytes freed."""
    freed = 0
    for folder in runs.artifacts.glob("*"):
        if folder.as_uri() == location:
            freed += sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
            shutil.rmtree(folder)
    return freed
