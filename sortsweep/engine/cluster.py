"""Starting a private Ray cluster that stays on this machine, or joining the user's."""

import logging
import os
import secrets
import shutil
import signal
import site
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from sortsweep.config.schema import Resources
from sortsweep.engine import job, probe
from sortsweep.engine.guard import process_guard
from sortsweep.engine.placement import Nodes
from sortsweep.errors import BadInput, SortsweepError, describe
from sortsweep.results import Machine
from sortsweep.utils import files, private_apis
from sortsweep.utils.process import temporary_environment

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
        stack.enter_context(temporary_environment(QUIET if address else QUIET | LOOPBACK_ONLY))
        import ray

        if not ray.is_initialized():
            with private_apis.ray_leaves_sigterm(), private_apis.ray_sees_no_password():
                if address:
                    stack.callback(ray.shutdown)
                    _join(address)
                else:
                    stack.enter_context(_private_cluster(scratch))
        yield scratch


@contextmanager
def _private_cluster(scratch: Path) -> Iterator[None]:
    import ray

    # At Ray's default of nice 15, any other job on the machine would starve the trials.
    priority = {"RAY_worker_niceness": os.environ.get("RAY_worker_niceness", "0")}  # noqa: SIM112 (Ray's spelling)
    with (
        process_guard() as mark,
        temporary_environment({"RAY_AUTH_TOKEN": secrets.token_hex(32)}),
        private_apis.ray_on_loopback(),
    ):
        try:
            with temporary_environment(private_home(scratch) | mark | priority), _deaf_children():
                ray.init(
                    address="local",
                    num_cpus=probe.usable_cores(),
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.WARNING,
                    object_store_memory=256 * 2**20,
                    **private_apis.ray_init_options(scratch),
                )
            yield
        finally:
            ray.shutdown()


@contextmanager
def _deaf_children() -> Iterator[None]:
    """A closed terminal hangs up on its whole process group, and Ray must outlive that until the trials are saved."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def nodes() -> dict[str, dict[str, float]]:
    import ray

    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def survey(resources: Resources) -> tuple[Nodes, dict[str, Machine]]:
    """What Ray offers, and what the nodes that have CPUs for trials say themselves."""
    offers = nodes()
    machines = probe.survey({node: offer for node, offer in offers.items() if offer.get("CPU")}, resources.gpus != 0)
    for machine in machines.values():
        ours = {"sortsweep": probe.versions()["sortsweep"]}  # the driver's torch trains nothing
        job.require_versions(machine["host"], machine["versions"], ours, "the driver")
    return offers, machines


def resolve_address(option: str | None, warn: Callable[[str], None]) -> str | None:
    """Of the cluster to join; None for a private one. `ray job submit` sets the variable."""
    address = option or os.environ.get("RAY_ADDRESS") or "local"
    if not option and "://" in address:
        warn(
            "RAY_ADDRESS is a URL, so it is ignored. To use that cluster, run on one of its nodes, or `ray job submit`"
        )
    elif address != "local":
        _check_address(address)
        return address
    return None


def _check_address(address: str) -> None:
    """Ray itself would retry a wrong address for minutes."""
    if address == "auto":
        return
    try:
        place = urlsplit(f"//{address}")
        if "://" in address or not place.hostname or not place.port:
            raise ValueError
    except ValueError:
        raise BadInput(f"--address or RAY_ADDRESS needs the head's HOST:PORT, auto or local, not {address!r}") from None
    try:
        socket.create_connection((place.hostname, place.port), timeout=10).close()
    except OSError as error:
        way_on = "`--address local` starts one on this machine"
        raise SortsweepError(f"no Ray cluster answers at {address}: {error}. {way_on}") from error


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.WARNING)
    except Exception as error:
        hint = "Run sortsweep on one of its nodes, with the cluster's token in RAY_AUTH_TOKEN"
        raise SortsweepError(f"cannot join the Ray cluster at {address}: {describe(error)}. {hint}") from error
