"""The runs folder's own MLflow database."""

import os
import re
import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

from sortsweep import files, internals
from sortsweep.folders import RunsFolder
from sortsweep.store.sqlite import sqlite_uri

_PATH_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}


def chosen_uri(option: str | None, runs: RunsFolder) -> str | None:
    """The user's tracking URI; None for the runs folder's database."""
    uri = option or os.environ.get("MLFLOW_TRACKING_URI") or None
    # `mlflow.set_tracking_uri` sets the variable, as a script that reads its own results will have done.
    if uri and uri.startswith("sqlite:///"):
        path = uri.removeprefix("sqlite:///")
        if runs.database.resolve() in (Path(path).resolve(), Path(unquote(path)).resolve()):
            return None
    return uri


def without_password(uri: str) -> str:
    return re.sub(r"(://)[^/\s]*@", r"\1", uri)


def open_database(runs: RunsFolder) -> str:
    """Create the database or adapt it to where the folder is now, and return its URI."""
    internals.forget_artifact_folders()
    with files.locked(runs.root / ".mlflow.lock"):
        if not runs.database.exists():
            _create(runs)
        _relocate(runs)
    return sqlite_uri(runs.database)


def _create(runs: RunsFolder) -> None:
    # A kill during the migrations leaves a database that never opens, so it is built elsewhere;
    # in memory where possible, since each of their hundreds of commits waits for the disk.
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as folder:
        built = Path(folder) / "mlflow.db"
        internals.create_mlflow_schema(sqlite_uri(built), runs.artifacts.as_uri())
        with files.replacing(runs.database) as scratch:
            shutil.copyfile(built, scratch)


def _relocate(runs: RunsFolder) -> None:
    """MLflow stores absolute paths. The default experiment's shows where the folder was."""
    with closing(sqlite3.connect(runs.database, timeout=60)) as database, database:
        row = database.execute("SELECT artifact_location FROM experiments WHERE experiment_id = 0").fetchone()
        old, new = row[0].removesuffix("0") if row else "", f"{runs.artifacts.as_uri()}/"
        if old == new or not old.endswith("/artifacts/"):
            return
        for table, column in _PATH_COLUMNS.items():
            database.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old)) = :old",
                {"old": old, "new": new},
            )
