"""Every use of a name that Ray, Optuna, MLflow or torch does not promise to keep.

An upgrade of a library may move these names, so they are all listed in `NAMES`, and `tests/utils/test_private_apis.py`
says which one has moved. A name that is gone causes one warning, and the function that needs it does without it.
The libraries are imported only when a name is used.
"""

import inspect
import logging
import sqlite3
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Any

from sortsweep.errors import without_password

logger = logging.getLogger("sortsweep")

NAMES = {
    "ray._private.utils": {
        "set_sigterm_handler": "SIGTERM may end a sweep before its running trials are saved",
        "get_entrypoint_name": "a password in the command line may appear in Ray's logs",
    },
    "ray._private.ray_constants": {
        "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "SIGTERM may end a sweep before its running trials are saved",
        "ENABLE_RAY_CLUSTER": "a Ray that was imported before sortsweep started it may listen on the network",
    },
    "ray._private.node": {
        "Node.start_monitor": "Ray may take a second longer to start",
        "Node.start_log_monitor": "Ray may take a second longer to start",
        "Node.start_api_server": "Ray may take a second longer to start",
    },
    "ray._raylet": {
        "AuthenticationTokenLoader": "a process may be unable to start Ray a second time",
        "Config.initialize": "Ray before 2.59 may be unable to start a private cluster",
    },
    "ray.tune.result": {
        "AUTO_RESULT_KEYS": "a dial or a metric with the name of one of Tune's columns may be hidden by it",
        "DEBUG_METRICS": "a dial or a metric with the name of one of Tune's columns may be hidden by it",
    },
    "mlflow.tracking._tracking_service.utils": {
        "_artifact_repos_cache": "a process that opens a runs folder and its copy may mix up their pictures",
    },
    "mlflow.store.db.utils": {
        "_get_latest_schema_revision": "an older MLflow's database must be migrated with `mlflow db upgrade`",
    },
    "mlflow.store.tracking.sqlalchemy_store": {
        "SqlAlchemyStore": "a new runs folder loses its links to pictures if it is moved",
        "SqlAlchemyStore._engine_map": "a process may keep reading an MLflow database that has been replaced",
    },
    "torch._dynamo.exc": {"TorchDynamoException": "any error in a compiled step makes training run without compiling"},
    "torch._inductor": {"list_options": "torch.compile runs with its default options"},
}
"""The private names that sortsweep uses, by the module that defines them, each with what is lost without it."""

_RAY_MAIN_MODULE = "ray.scripts.scripts"

MLFLOW_PATH_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}
"""The tables in which MLflow stores absolute paths, each with the column that holds them."""


def _module_name(name: str) -> str:
    return next(module for module, names in NAMES.items() if name in names)


def _lookup(name: str) -> Any:
    """Return the value of one of the `NAMES`, or None if the installed library does not have it."""
    module_name = _module_name(name)
    try:
        return attrgetter(name)(import_module(module_name))
    except (ImportError, AttributeError):
        _warn_once(f"{module_name}.{name}", NAMES[module_name][name])
        return None


@cache
def _warn_once(what: str, loss: str) -> None:
    logger.warning(f"The installed libraries have no {what}, so {loss}. constraints.txt lists the tested versions")


@contextmanager
def _patched(name: str, value: object) -> Iterator[None]:
    """Give a private name another value during the block."""
    original = _lookup(name)
    with ExitStack() as stack:
        if original is not None:
            owner_name, _, attribute = name.rpartition(".")
            owner = import_module(_module_name(name))
            if owner_name:
                owner = getattr(owner, owner_name)
            stack.callback(setattr, owner, attribute, original)
            setattr(owner, attribute, value)
        yield


# Ray


def reread_ray_settings() -> None:
    """Make Ray read its environment variables again. It reads RAY_AUTH_MODE when it is first used."""
    initialize = _lookup("Config.initialize")
    if initialize is not None:
        initialize("")


@contextmanager
def disable_ray_sigterm_handlers() -> Iterator[None]:
    """Keep `ray.init` from installing its two SIGTERM handlers, so that sortsweep can save its trials first.

    One of Ray's handlers raises SystemExit, which can deadlock an import. The other aborts the process 3 s later.
    """
    with (
        _patched("set_sigterm_handler", lambda sigterm_handler: None),
        _patched("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
    ):
        yield


def hide_password_from_ray() -> AbstractContextManager[None]:
    """Hide any password in the driver's command line from Ray, which shows that line in its logs and its dashboard."""
    get_command_line = _lookup("get_entrypoint_name")
    if get_command_line is None:
        return nullcontext()
    command_line = without_password(get_command_line())
    return _patched("get_entrypoint_name", lambda: command_line)


@contextmanager
def ray_on_loopback() -> Iterator[None]:
    """Make Ray listen on the loopback address only, and use the authentication token of the current environment.

    Setting environment variables is not enough. Ray keeps both settings from when it first read them, and the caller
    may have imported Ray long before.
    """
    token_loader = _lookup("AuthenticationTokenLoader")
    with ExitStack() as stack:
        if token_loader is not None:
            forget_token = token_loader.instance().reset_cache
            forget_token()
            stack.callback(forget_token)
        stack.enter_context(_patched("ENABLE_RAY_CLUSTER", False))
        yield


@contextmanager
def without_ray_monitors() -> Iterator[None]:
    """Keep `ray.init` from starting its autoscaler, its log monitor and its dashboard's server.

    Each is a process that takes a second to start, and a private cluster has no use for any of them.
    """
    with ExitStack() as stack:
        for name in ("Node.start_monitor", "Node.start_log_monitor", "Node.start_api_server"):
            stack.enter_context(_patched(name, lambda *arguments, **options: None))
        yield


def ray_init_options(scratch: Path) -> dict[str, Any]:
    """Return the private options of `ray.init` for a local cluster that keeps its temporary files in `scratch`."""
    options = {"_node_ip_address": "127.0.0.1", "_temp_dir": str(scratch)}
    # `ray.init` takes these options out of its `**kwargs`, so its signature does not show them. It refuses any others.
    source = inspect.getsource(import_module("ray").init)
    for name in list(options):
        if name not in source:
            _warn_once(f"option {name} of ray.init", "Ray uses its default")
            del options[name]
    return options


def ray_command(*arguments: str) -> list[str]:
    """Return a command line for the `ray` program of this Python, which need not be on the PATH."""
    return [sys.executable, "-m", _RAY_MAIN_MODULE, *arguments]


def tune_result_keys() -> set[str]:
    """Return the keys that Tune adds to each result of a trial."""
    return {*(_lookup("AUTO_RESULT_KEYS") or ()), *(_lookup("DEBUG_METRICS") or ())}


# Optuna


def close_optuna_storage(storage: Any) -> None:
    """Close the connections of an `RDBStorage`. Its methods are documented, but its attribute `engine` is not."""
    if hasattr(storage, "engine"):
        storage.engine.dispose()


# MLflow


def forget_artifact_folders() -> None:
    """Clear MLflow's cache of each run's artifact folder.

    The cache is keyed by run id. A copy of a runs folder has the same ids, so MLflow would use the original's folders.
    """
    folders = _lookup("_artifact_repos_cache")
    if folders is not None:
        folders.clear()


def close_mlflow_connections(uri: str) -> None:
    """Close MLflow's cached connections to a database, which would keep reading a file that has been replaced."""
    engines = _lookup("SqlAlchemyStore._engine_map") or {}
    if uri in engines:
        engines[uri].dispose()


def create_mlflow_schema(uri: str, artifacts: str) -> None:
    """Create MLflow's tables in a new database, and close the connection. `artifacts` is the artifact root's URI."""
    store_class = _lookup("SqlAlchemyStore")
    if store_class is None:
        # A client creates the tables too, but cannot be given an artifact root.
        import_module("mlflow").MlflowClient(uri).search_experiments()
    else:
        store_class(uri, artifacts)
    close_mlflow_connections(uri)


def mlflow_needs_migration(revision: str) -> bool:
    """Return whether the installed MLflow expects another revision of the database's schema."""
    latest_revision = _lookup("_get_latest_schema_revision")
    return latest_revision is not None and revision != latest_revision()


def move_mlflow_artifacts(database: sqlite3.Connection, artifacts: str) -> None:
    """Point the absolute paths in MLflow's tables at `artifacts`, which is the URI of a runs folder's artifact root."""
    try:
        # The default experiment's artifacts are at `.../artifacts/0`, which shows where the folder was.
        row = database.execute("SELECT artifact_location FROM experiments WHERE experiment_id = 0").fetchone()
        if row is None:
            return
        old = row[0].removesuffix("0")
        new = f"{artifacts}/"
        if old == new or not old.endswith("/artifacts/"):
            return
        for table, column in MLFLOW_PATH_COLUMNS.items():
            database.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old)) = :old",
                {"old": old, "new": new},
            )
    except sqlite3.OperationalError as error:
        if not str(error).startswith("no such "):
            raise
        _warn_once(f"{str(error).removeprefix('no such ')} in MLflow", "a moved runs folder may show no pictures")


# torch


def compiler_error() -> type[Exception]:
    """Return the class of the errors that `torch.compile` raises when it cannot compile a function."""
    return _lookup("TorchDynamoException") or Exception


def known_compiler_options(options: Mapping[str, object]) -> dict[str, object]:
    """Return those options of `torch.compile` that the installed torch has. It would refuse any other."""
    list_options = _lookup("list_options")
    known_names = list_options() if list_options else []
    return {name: value for name, value in options.items() if name in known_names}
