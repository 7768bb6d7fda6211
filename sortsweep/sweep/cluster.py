"""Starting a private Ray cluster that stays on this machine, or joining the user's."""

import logging
import os
import secrets
import shutil
import site
import socket
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from sortsweep import files
from sortsweep.errors import BadInput, SortsweepError, describe
from sortsweep.sweep.guard import guarding

_PREFIX = "sortsweep-"
_MAX_TEMP_BYTES = 43  # socket paths beneath it are limited
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # despite its name, on Linux too


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})


def private_home(folder: Path) -> dict[str, str]:
    """Variables for starting Ray. It asks cloud metadata servers who it is unless HOME has this file."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    kept = {"XDG_CACHE_HOME": ".cache", "XDG_CONFIG_HOME": ".config"}  # other threads may look meanwhile
    places = {name: os.environ.get(name, str(Path.home() / default)) for name, default in kept.items()}
    return places | {"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """For Ray's sockets and logs. Those that killed sweeps left behind are removed."""
    parent = Path(tempfile.gettempdir())
    if len(os.fsencode(parent / f"{_PREFIX}12345678")) > _MAX_TEMP_BYTES:
        parent = Path("/tmp")
    for lock in parent.glob(f"{_PREFIX}*/driver.lock"):
        with suppress(OSError):
            if time.time() - lock.stat().st_mtime > 60 and not files.is_locked(lock):
                shutil.rmtree(lock.parent)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    try:
        with files.locked(folder / "driver.lock"):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def connect(address: str | None) -> Iterator[Path]:
    """Yields a scratch folder. A Ray that the caller has already started is used, and left running."""
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        stack.enter_context(environment(QUIET if address else QUIET | LOOPBACK_ONLY))
        import ray

        if not ray.is_initialized():
            with _keeping_sigterm():
                if address:
                    stack.callback(ray.shutdown)
                    _join(address)
                else:
                    stack.enter_context(_private_cluster(scratch))
        yield scratch


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray would set two handlers: one raises SystemExit, which can deadlock an import; the other aborts 3 s later."""
    from ray._private import ray_constants, utils

    before = utils.set_sigterm_handler, ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER
    utils.set_sigterm_handler = lambda sigterm_handler: None
    ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER = True
    try:
        yield
    finally:
        utils.set_sigterm_handler, ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER = before


@contextmanager
def _private_cluster(scratch: Path) -> Iterator[None]:
    import ray
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    # Both of these were fixed on import, which the caller may have done long ago.
    routable, ray_constants.ENABLE_RAY_CLUSTER = ray_constants.ENABLE_RAY_CLUSTER, False
    tokens = AuthenticationTokenLoader.instance()
    # At Ray's default of nice 15, any other job on the machine would starve the trials.
    priority = {"RAY_worker_niceness": os.environ.get("RAY_worker_niceness", "0")}  # noqa: SIM112 (Ray's spelling)
    with guarding() as mark, environment({"RAY_AUTH_TOKEN": secrets.token_hex(32)}):
        try:
            tokens.reset_cache()
            with environment(private_home(scratch) | mark | priority):
                ray.init(
                    address="local",
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.WARNING,
                    object_store_memory=256 * 2**20,
                    _node_ip_address="127.0.0.1",
                    _temp_dir=str(scratch),
                )
            yield
        finally:
            ray.shutdown()
            tokens.reset_cache()
            ray_constants.ENABLE_RAY_CLUSTER = routable


def check_address(address: str) -> None:
    """Ray itself would retry a wrong address for minutes."""
    if address == "auto":
        return
    try:
        place = urlsplit(f"//{address}")
        if "://" in address or not place.hostname or not place.port:
            raise ValueError
    except ValueError:
        raise BadInput(f"--address needs the head node's HOST:PORT, or auto, but is {address!r}") from None
    try:
        socket.create_connection((place.hostname, place.port), timeout=10).close()
    except OSError as error:
        raise SortsweepError(f"no Ray cluster answers at {address}: {error}") from error


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.WARNING)
    except Exception as error:
        hint = "Run sortsweep on one of its nodes, with the cluster's token in RAY_AUTH_TOKEN"
        raise SortsweepError(f"cannot join the Ray cluster at {address}: {describe(error)}. {hint}") from error
