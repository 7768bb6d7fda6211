"""Every use of a private name of Ray or MLflow.

An upgrade of either library may move these names, so they are all listed in `NAMES`, and
`tests/utils/test_private_apis.py` says which one has moved. The libraries are imported only when a name is used.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from sortsweep.errors import without_password

NAMES = {
    "ray._private.utils": ["set_sigterm_handler", "get_entrypoint_name"],
    "ray._private.ray_constants": ["RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "ENABLE_RAY_CLUSTER"],
    "ray._private.node": ["Node.start_monitor", "Node.start_log_monitor", "Node.start_api_server"],
    "ray._raylet": ["AuthenticationTokenLoader"],
    "mlflow.tracking._tracking_service.utils": ["_artifact_repos_cache"],
    "mlflow.store.db.utils": ["_get_latest_schema_revision", "_upgrade_db"],
    "mlflow.store.tracking.sqlalchemy_store": ["SqlAlchemyStore", "SqlAlchemyStore._engine_map"],
}
"""The private names that sortsweep uses, by the module that defines them."""


def _module_of(name: str) -> ModuleType:
    """Import the module under which `NAMES` lists the name."""
    module_name = next(module for module, names in NAMES.items() if name in names)
    return import_module(module_name)


def _lookup(name: str) -> Any:
    return attrgetter(name)(_module_of(name))


@contextmanager
def _patched(name: str, value: object) -> Iterator[None]:
    """Give a private name another value during the block."""
    module = _module_of(name)
    original = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, original)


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
    command_line = without_password(_lookup("get_entrypoint_name")())
    return _patched("get_entrypoint_name", lambda: command_line)


@contextmanager
def ray_on_loopback() -> Iterator[None]:
    """Make Ray listen on the loopback address only, and use the authentication token of the current environment.

    Setting environment variables is not enough. Ray keeps both settings from when it first read them, and the caller
    may have imported Ray long before.
    """
    token_loader = _lookup("AuthenticationTokenLoader").instance()
    token_loader.reset_cache()
    try:
        with _patched("ENABLE_RAY_CLUSTER", False):
            yield
    finally:
        token_loader.reset_cache()


@contextmanager
def without_ray_monitors() -> Iterator[None]:
    """Keep `ray.init` from starting its autoscaler, its log monitor and its dashboard's server.

    Each is a process that takes a second to start, and a private cluster has no use for any of them.
    """
    node_class = import_module("ray._private.node").Node
    names = [name.removeprefix("Node.") for name in NAMES["ray._private.node"]]
    originals = {name: method for name, method in vars(node_class).items() if name in names}
    for name in originals:
        setattr(node_class, name, lambda *arguments, **options: None)
    try:
        yield
    finally:
        for name, method in originals.items():
            setattr(node_class, name, method)


def ray_init_options(scratch: Path) -> dict[str, Any]:
    """Return the private options of `ray.init` for a local cluster that keeps its temporary files in `scratch`."""
    return {"_node_ip_address": "127.0.0.1", "_temp_dir": str(scratch)}


def forget_artifact_folders() -> None:
    """Clear MLflow's cache of each run's artifact folder.

    The cache is keyed by run id. A copy of a runs folder has the same ids, so MLflow would use the original's folders.
    """
    _lookup("_artifact_repos_cache").clear()


def close_mlflow_connections(uri: str) -> None:
    """Close MLflow's cached connections to a database, which would keep reading a file that has been replaced."""
    engine = _lookup("SqlAlchemyStore._engine_map").get(uri)
    if engine:
        engine.dispose()


def create_mlflow_schema(uri: str, artifacts: str) -> None:
    """Create MLflow's tables in a new database, and close the connection. `artifacts` is the artifact root's URI."""
    store = _lookup("SqlAlchemyStore")(uri, artifacts)
    store.engine.dispose()


def mlflow_schema_revision() -> str:
    """Return the revision of the database schema that the installed MLflow expects."""
    return str(_lookup("_get_latest_schema_revision")())


def upgrade_mlflow_schema(engine: Any) -> None:
    """Migrate the database behind an SQLAlchemy engine to that revision, as `mlflow db upgrade` does."""
    _lookup("_upgrade_db")(engine)
