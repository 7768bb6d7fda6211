"""Starting a private Ray cluster that stays on this machine, or joining the user's."""

import logging
import os
import secrets
import shutil
import site
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from sortsweep import files, internals
from sortsweep.engine import job
from sortsweep.engine.guard import guarding
from sortsweep.engine.placement import Node
from sortsweep.errors import BadInput, SortsweepError, describe
from sortsweep.host import environment

_PREFIX = "sortsweep-"
_MAX_TEMP_BYTES = 43  # socket paths beneath it are limited
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # despite its name, on Linux too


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
            with internals.ray_leaves_sigterm():
                if address:
                    stack.callback(ray.shutdown)
                    _join(address)
                else:
                    stack.enter_context(_private_cluster(scratch))
        if address:
            _check_versions()
        yield scratch


@contextmanager
def _private_cluster(scratch: Path) -> Iterator[None]:
    import ray

    # At Ray's default of nice 15, any other job on the machine would starve the trials.
    priority = {"RAY_worker_niceness": os.environ.get("RAY_worker_niceness", "0")}  # noqa: SIM112 (Ray's spelling)
    with guarding() as mark, environment({"RAY_AUTH_TOKEN": secrets.token_hex(32)}), internals.ray_on_loopback():
        try:
            with environment(private_home(scratch) | mark | priority):
                ray.init(
                    address="local",
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.WARNING,
                    object_store_memory=256 * 2**20,
                    **internals.ray_init_options(scratch),
                )
            yield
        finally:
            ray.shutdown()


def nodes() -> list[Node]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _check_versions() -> None:
    """Refuse a cluster with another sortsweep, or none, before any trial starts."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    def ask() -> str:  # nested, so that it travels by value
        try:
            from sortsweep.engine.job import version

            return version()
        except ImportError as error:
            return f"no sortsweep, or another ({error})"

    workers = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in workers]
    answers = ray.get([ray.remote(ask).options(num_cpus=0, scheduling_strategy=place).remote() for place in places])
    for node, answer in zip(workers, answers, strict=True):
        job.require_version(node["NodeManagerHostname"], answer, job.version())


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
