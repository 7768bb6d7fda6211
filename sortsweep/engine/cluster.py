"""Start a private Ray cluster that stays on this machine, or join the user's cluster.

Ray is imported inside the functions, because it reads `QUIET` and `LOOPBACK_ONLY` when it is imported.
"""

import logging
import os
import secrets
import shutil
import signal
import site
import socket
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from sortsweep.config.schema import Resources
from sortsweep.engine import probe
from sortsweep.engine.job import require_versions
from sortsweep.engine.placement import Nodes
from sortsweep.errors import BadInput, SortsweepError, describe
from sortsweep.utils import files, private_apis
from sortsweep.utils.guard import process_guard
from sortsweep.utils.machines import Machine
from sortsweep.utils.process import temporary_environment, without_garbage_collection

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # With usage statistics off, Ray would still post a report that says so.
    "RAY_USAGE_STATS_REPORT_URL": "",
    # Under `uv run`, Ray would upload the working directory and start its workers through uv.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
"""The environment variables that keep Ray from sending anything unasked."""
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""Without this variable Ray listens on the machine's routable address. Despite its name, it applies to Linux too."""
_LEAN = {
    # Tune's workers cannot use the processes that Ray starts in advance.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    # Only Ray's dashboard reads the metrics and the tasks' events.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
}
"""The environment variables that turn off the work of which a private cluster has no use."""

_SCRATCH_PREFIX = "sortsweep-"
_MAX_SCRATCH_PATH_BYTES = 43
"""Ray puts its sockets below the scratch folder, and the length of a socket's path is limited."""
_MIN_ABANDONED_SECONDS = 60
"""A younger scratch folder is never removed, since its driver may be just about to lock it."""
_private_nodes: set[str] = set()
"""The ids of the nodes that this process has started."""


def resolve_address(option: str | None, warn: Callable[[str], None]) -> str | None:
    """Return the address of the cluster to join, or None to start a private one.

    `option` is the value of `--address`. It overrides RAY_ADDRESS, which `ray job submit` sets.
    """
    address = option or os.environ.get("RAY_ADDRESS") or "local"
    if address == "local":
        return None
    if not option and "://" in address:
        warn(
            "RAY_ADDRESS is a URL, so it is ignored. "
            "To use that cluster, run sortsweep on one of its nodes or through `ray job submit`"
        )
        return None
    _check_address(address)
    return address


def _check_address(address: str) -> None:
    """Fail at once on a wrong address, which Ray itself would retry for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(f"//{address}")
        if "://" in address or not parts.hostname or not parts.port:
            raise ValueError
    except ValueError:
        raise BadInput(f"--address or RAY_ADDRESS needs the head's HOST:PORT, auto or local, not {address!r}") from None
    try:
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except OSError as error:
        hint = "`--address local` starts one on this machine"
        raise SortsweepError(f"no Ray cluster answers at {address}: {error}. {hint}") from error


@contextmanager
def connect(address: str | None) -> Iterator[Path]:
    """Join the cluster at `address`, or start a private one if that is None, and yield a scratch folder.

    If the caller has already started Ray, that Ray is used and left running.
    """
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_folder())
        stack.enter_context(temporary_environment(QUIET if address else QUIET | LOOPBACK_ONLY))
        import ray

        if not ray.is_initialized():
            with private_apis.disable_ray_sigterm_handlers(), private_apis.hide_password_from_ray():
                if address:
                    stack.callback(_shut_down_ray)
                    _join(address)
                else:
                    stack.enter_context(_private_cluster(scratch))
        yield scratch


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.WARNING)
    except Exception as error:
        hint = "Run sortsweep on one of its nodes, with the cluster's token in RAY_AUTH_TOKEN"
        raise SortsweepError(f"cannot join the Ray cluster at {address}: {describe(error)}. {hint}") from error


@contextmanager
def _private_cluster(scratch: Path) -> Iterator[None]:
    import ray

    # At Ray's default of nice 15, any other program on the machine would starve the workers.
    priority = {"RAY_worker_niceness": os.environ.get("RAY_worker_niceness", "0")}  # noqa: SIM112 (Ray's spelling)
    with (
        ExitStack() as afterwards,
        process_guard() as guard_variables,
        # Ray asks for a token by default only from 2.59.
        # Without a token in the environment, Ray would write one to ~/.ray/auth_token.
        temporary_environment({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}),
        private_apis.ray_on_loopback(),
    ):
        private_apis.reread_ray_settings()
        afterwards.callback(private_apis.reread_ray_settings)
        try:
            with (
                temporary_environment(private_home(scratch) | guard_variables | priority | _LEAN),
                private_apis.without_ray_monitors(),
                _sighup_blocked(),
            ):
                ray.init(
                    address="local",  # Without an address, Ray would join the last cluster that `ray start` made.
                    num_cpus=probe.usable_cores(),
                    include_dashboard=False,
                    log_to_driver=False,
                    logging_level=logging.WARNING,
                    object_store_memory=256 * 2**20,
                    **private_apis.ray_init_options(scratch),
                )
            _private_nodes.update(nodes())
            yield
        finally:
            _shut_down_ray()


def _shut_down_ray() -> None:
    """Disconnect from Ray, and end its processes if this process started them."""
    import ray

    # Tune leaves Ray's object references in cycles, which any thread may collect, such as the one that draws the
    # report. If a reference is freed while Ray shuts down, Ray ends the whole process with status 1.
    with without_garbage_collection():
        ray.shutdown()


@contextmanager
def _sighup_blocked() -> Iterator[None]:
    """Block SIGHUP, so that the processes which are started meanwhile never receive it.

    A terminal that closes sends SIGHUP to its whole process group. Ray must outlive that until the jobs have saved.
    """
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def private_home(folder: Path) -> dict[str, str]:
    """Prepare `folder` as the HOME under which Ray starts, and return the environment variables that select it.

    `ray.init` queries cloud metadata servers, even with usage statistics off, unless `~/ray_bootstrap_config.yaml`
    exists. That file does not belong in the user's real home. Workers get the real one back through `JobConfig.home`.
    """
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        # The driver's other threads may look for their caches and settings while HOME is changed.
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
        "XDG_CONFIG_HOME": os.environ.get("XDG_CONFIG_HOME", str(Path.home() / ".config")),
        "HOME": str(folder),
        # Ray's processes must still find what was installed with `pip install --user`.
        "PYTHONUSERBASE": site.getuserbase(),
    }


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a temporary folder for Ray's sockets and logs, and remove the ones that killed drivers left behind."""
    parent = Path(tempfile.gettempdir())
    example_path = parent / f"{_SCRATCH_PREFIX}12345678"  # `mkdtemp` appends eight characters.
    if len(os.fsencode(example_path)) > _MAX_SCRATCH_PATH_BYTES:
        parent = Path("/tmp")
    _remove_abandoned_scratch_folders(parent)
    folder = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX, dir=parent))
    try:
        with files.locked(folder / "driver.lock"):
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_abandoned_scratch_folders(parent: Path) -> None:
    for lock in parent.glob(f"{_SCRATCH_PREFIX}*/driver.lock"):
        with suppress(OSError):
            age = time.time() - lock.stat().st_mtime
            if age > _MIN_ABANDONED_SECONDS and not files.is_locked(lock):
                shutil.rmtree(lock.parent)


def nodes() -> dict[str, dict[str, float]]:
    """Return the resources that Ray offers on each live node, by node id."""
    import ray

    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def delete_folders(folders: Mapping[str, Path], seconds: float) -> None:
    """Delete a folder on each node, by node id. Those of a private cluster go with its scratch folder."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    delete: Any = ray.remote(num_cpus=0)(lambda folder: shutil.rmtree(folder, ignore_errors=True))
    calls = [
        delete.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False)).remote(folder)
        for node_id, folder in folders.items()
        if node_id not in _private_nodes
    ]
    ray.wait(calls, num_returns=len(calls), timeout=seconds)


def survey(resources: Resources) -> tuple[Nodes, dict[str, Machine]]:
    """Return what Ray offers on every node, and what the probe finds on each node that has CPUs for jobs."""
    offers = nodes()
    nodes_with_cpus = {node_id: offer for node_id, offer in offers.items() if offer.get("CPU")}
    look_for_gpus = resources.gpus != 0
    machines = {}
    for node_id, offer in nodes_with_cpus.items():
        # A private node's workers are like this process, which can answer for them unless that would start CUDA.
        if node_id in _private_nodes and not (look_for_gpus and "GPU" in offer):
            machines[node_id] = probe.probe(look_for_gpus=False)
    other_nodes = {node_id: offer for node_id, offer in nodes_with_cpus.items() if node_id not in machines}
    machines |= probe.probe_nodes(other_nodes, look_for_gpus)
    # The driver trains nothing, so its torch may differ from the workers'.
    required = {"sortsweep": probe.versions()["sortsweep"]}
    for machine in machines.values():
        require_versions(machine["host"], machine["versions"], required, required_by="the driver")
    return offers, machines
