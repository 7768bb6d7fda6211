"""Every use of a private name of Ray or MLflow. `tests/test_internals.py` names the one that an upgrade moves."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Any

from sortsweep.errors import without_password

NAMES = {
    "ray._private.utils": ["set_sigterm_handler", "get_entrypoint_name"],
    "ray._private.ray_constants": ["RAY_DISABLE_FAILURE_SIGNAL_HANDLER", "ENABLE_RAY_CLUSTER"],
    "ray._raylet": ["AuthenticationTokenLoader"],
    "mlflow.tracking._tracking_service.utils": ["_artifact_repos_cache"],
    "mlflow.store.db.utils": ["_get_latest_schema_revision", "_upgrade_db"],
    "mlflow.store.tracking.sqlalchemy_store": ["SqlAlchemyStore", "SqlAlchemyStore._engine_map"],
}


def _home(name: str) -> Any:
    return import_module(next(module for module, names in NAMES.items() if name in names))


def _get(name: str) -> Any:
    return attrgetter(name)(_home(name))


@contextmanager
def _replaced(name: str, value: object) -> Iterator[None]:
    before = _get(name)
    setattr(_home(name), name, value)
    try:
        yield
    finally:
        setattr(_home(name), name, before)


@contextmanager
def ray_leaves_sigterm() -> Iterator[None]:
    """Ray would set two handlers: one raises SystemExit, which can deadlock an import; the other aborts 3 s later."""
    with (
        _replaced("set_sigterm_handler", lambda sigterm_handler: None),
        _replaced("RAY_DISABLE_FAILURE_SIGNAL_HANDLER", True),
    ):
        yield


def ray_sees_no_password() -> AbstractContextManager[None]:
    """Ray keeps the driver's command line in its logs and its dashboard."""
    command = without_password(_get("get_entrypoint_name")())
    return _replaced("get_entrypoint_name", lambda: command)


@contextmanager
def ray_on_loopback() -> Iterator[None]:
    """With the token that the environment holds now. Ray fixed both on import, which may be long ago."""
    tokens = _get("AuthenticationTokenLoader").instance()
    tokens.reset_cache()
    try:
        with _replaced("ENABLE_RAY_CLUSTER", False):
            yield
    finally:
        tokens.reset_cache()


def ray_init_options(scratch: Path) -> dict[str, Any]:
    return {"_node_ip_address": "127.0.0.1", "_temp_dir": str(scratch)}


def forget_artifact_folders() -> None:
    """MLflow remembers each run's artifact folder by the run's id, which a copy of the runs folder shares."""
    _get("_artifact_repos_cache").clear()


def reconnect(uri: str) -> None:
    """MLflow keeps its connections, which go on reading a database that has been replaced."""
    if engine := _get("SqlAlchemyStore._engine_map").get(uri):
        engine.dispose()


def create_mlflow_schema(uri: str, artifacts: str) -> None:
    _get("SqlAlchemyStore")(uri, artifacts).engine.dispose()


def mlflow_schema_revision() -> str:
    return str(_get("_get_latest_schema_revision")())


def upgrade_mlflow_schema(engine: Any) -> None:
    _get("_upgrade_db")(engine)
