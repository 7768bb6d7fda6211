"""The runs folder's own MLflow database."""

import logging
import os
import re
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import unquote

from sortsweep.errors import BadInput, SortsweepError, describe
from sortsweep.utils import files, private_apis
from sortsweep.utils.files import sqlite_uri
from sortsweep.utils.folders import RunsFolder

logger = logging.getLogger("sortsweep")
_PATH_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}


def resolve_tracking_uri(option: str | None, runs: RunsFolder) -> str | None:
    """The user's tracking URI; None for the runs folder's database."""
    uri = option or os.environ.get("MLFLOW_TRACKING_URI") or None
    if uri is None:
        return None
    if re.search(r"://[^/:]*:(?!\d+/).*[/\s].*@", uri):
        raise BadInput("the tracking URI's password has a slash or a space. Write them as %2F and %20, and @ as %40")
    if uri.startswith("file:") or not re.match(r"[\w+]+://|databricks", uri):
        raise BadInput(
            "--tracking-uri or MLFLOW_TRACKING_URI names a folder, but MLflow no longer takes a file store. "
            "Write sqlite:///mlflow.db or http://HOST:PORT; with neither set, the runs folder's own database is used"
        )
    # `mlflow.set_tracking_uri` sets the variable, as a script that reads its own results will have done.
    if uri.startswith("sqlite:///"):
        path = uri.removeprefix("sqlite:///")
        if runs.database.resolve() in (Path(path).resolve(), Path(unquote(path)).resolve()):
            return None
    return uri


def open_database(runs: RunsFolder, warn: Callable[[str], None] = logger.warning) -> str:
    """Create the database, or adapt it to this MLflow and to where the folder is now. Returns its URI."""
    private_apis.forget_artifact_folders()
    with files.locked(runs.root / ".mlflow.lock"):
        revision = _revision(runs, warn) if runs.database.exists() else None
        if revision is None:
            with _building(runs) as built:
                private_apis.create_mlflow_schema(sqlite_uri(built), runs.artifacts.as_uri())
        elif revision != private_apis.mlflow_schema_revision():
            warn(f"{runs.database} was migrated to this MLflow. The old one is kept as {_migrate(runs, revision).name}")
        _relocate(runs)
    private_apis.reconnect(sqlite_uri(runs.database))
    return sqlite_uri(runs.database)


def _revision(runs: RunsFolder, warn: Callable[[str], None]) -> str | None:
    """Of the schema. MLflow is only a view, so a damaged database is set aside."""
    try:
        with closing(sqlite3.connect(runs.database, timeout=60)) as database:
            return str(database.execute("SELECT version_num FROM alembic_version").fetchone()[0])
    except sqlite3.DatabaseError as error:
        if not re.search("malformed|not a database|no such table", str(error)):
            raise
        aside = runs.database.rename(runs.root / f"mlflow.damaged-{time.strftime('%Y%m%d-%H%M%S')}.db")
        warn(
            f"{runs.database} was damaged ({error}), and is now {aside.name}. "
            "No result is lost: each sweep or training, run again, logs itself into a new one"
        )
        return None


@contextmanager
def _building(runs: RunsFolder) -> Iterator[Path]:
    # A kill during the migrations leaves a database that never opens, so they run elsewhere;
    # in memory where possible, since each of their hundreds of commits waits for the disk.
    memory = not runs.database.exists() and os.access("/dev/shm", os.W_OK)
    with tempfile.TemporaryDirectory(dir="/dev/shm" if memory else None) as folder:
        yield Path(folder, "mlflow.db")
        with files.atomic_path(runs.database) as scratch:
            shutil.copyfile(Path(folder, "mlflow.db"), scratch)


def _migrate(runs: RunsFolder, revision: str) -> Path:
    """Returns the backup."""
    import sqlalchemy

    backup = runs.root / f"mlflow.{revision}.db"
    with _building(runs) as built:
        with closing(sqlite3.connect(runs.database, timeout=60)) as old, closing(sqlite3.connect(built)) as new:
            old.backup(new)
        with files.atomic_path(backup) as scratch:
            shutil.copyfile(built, scratch)
        engine = sqlalchemy.create_engine(sqlite_uri(built))
        try:
            private_apis.upgrade_mlflow_schema(engine)
        except Exception as error:
            backup.unlink()
            cause = f"{runs.database} cannot be migrated ({describe(error)})"
            raise SortsweepError(f"{cause}. If a newer MLflow wrote it, install that; or move it aside") from error
        finally:
            engine.dispose()
    return backup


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
