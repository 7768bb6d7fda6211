"""The store actor: a Ray actor on the driver's node through which workers reach the stored windows.

Workers therefore need no shared disk and no connection of their own. Tune's checkpoints cannot do this, because they
need shared storage and belong to one Tune trial, whereas jobs whose schedules start alike share their windows.

The actor sees every call that a worker makes. So it also collects each job's progress for the driver, and is the
watchdog that finds a hung worker, which Tune would not notice. It also writes what the jobs print to the log.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

import ray
from ray.actor import ActorProxy
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sortsweep.engine import cluster
from sortsweep.engine.job import Failure
from sortsweep.store.disk_cap import DiskCap
from sortsweep.store.windows import FolderStore, Kind
from sortsweep.utils import files

_SUSPENDED_SECONDS = 3
"""A driver that has not polled for this long was suspended, and its workers may have been suspended too."""
_CLEANING_SECONDS = 10
_FILE_CHUNK_BYTES = 2**23
_NO_ROOM = (
    "sweep.max_disk has no room for the weights of every running trial, so some are not stored. They are trained "
    "again after an interruption, or when they are needed. Raise it, or lower sweep.parallel."
)


@dataclass
class WorkerProgress:
    """What the store actor knows about the current attempt at a job, beyond the results that Tune carries."""

    keys: list[str] = field(default_factory=list)
    """The job's window keys. The list is empty once the driver has fetched them."""
    steps: int = 0
    """How many steps of the schedule are done."""
    saved: bool = False
    """Whether this attempt has stored any weights or partial state."""
    hung: bool = False
    """Whether the worker has been silent for too long. The driver then kills it."""
    has_begun: bool = False
    """Whether the job has built its model."""
    activity: str = ""
    """What the job is busy with instead of training, such as `compiling the model`."""
    failure: Failure | None = None
    """Why the job failed. It stays None if the worker died instead."""
    warnings: list[str] = field(default_factory=list)
    """The warnings that the driver has yet to fetch."""
    last_call_at: float = field(default_factory=time.monotonic)
    """The `time.monotonic()` of the worker's latest call."""


class StoreActor:
    """The window store and the watchdog of one launch. The driver calls `poll`, `end` and `set_disk_cap`."""

    def __init__(self, folder: Path, stall_seconds: float, log_file: Path) -> None:
        self._log_file = log_file
        self._windows = FolderStore(folder)
        self._stall_seconds = stall_seconds
        self._stopping = False
        self._disk_cap: DiskCap | None = None
        self._written_keys: set[str] = set()
        self._worker_folders: dict[str, Path] = {}
        self._last_poll_at = time.monotonic()
        # These two are keyed by the job's number.
        self._progress: dict[int, WorkerProgress] = {}
        self._claims: dict[int, IO[bytes]] = {}

    @ray.method
    def watch(self, job_number: int, node_id: str, worker_folder: Path) -> None:
        """Start to watch a new attempt at a job. A worker calls this before it runs any of the user's code."""
        self._progress[job_number] = WorkerProgress()
        self._worker_folders[node_id] = worker_folder

    @ray.method
    def worker_folders(self) -> dict[str, Path]:
        """Return the folder that holds the copies of code and data on each node, by node id."""
        return self._worker_folders

    @ray.method
    def begin(self, job_number: int, keys: list[str]) -> None:
        """Record a job's window keys."""
        progress = self._record_call(job_number)
        progress.keys = keys
        progress.has_begun = True

    @ray.method
    def activity(self, job_number: int, text: str) -> None:
        self._record_call(job_number).activity = text

    @ray.method
    def get(self, job_number: int, key: str, kind: Kind) -> bytes | None:
        self._record_call(job_number)
        return self._windows.get(key, kind)

    @ray.method
    def put(self, job_number: int, key: str, kind: Kind, content: bytes) -> None:
        if self._disk_cap is not None and kind != "record":
            # A job's first windows may be written before the driver knows their keys.
            self._written_keys.add(key)
            if not self._disk_cap.make_room(self._windows, len(content), self._written_keys):
                self._record_call(job_number).warnings.append(_NO_ROOM)
                return
        self._windows.put(key, kind, content)
        progress = self._record_call(job_number)
        if kind == "record":  # A window's record is written last, so the window is finished.
            self._release_claim(job_number)
        else:
            progress.saved = True

    @ray.method
    def set_disk_cap(self, cap: DiskCap) -> None:
        """Hold this cap from now on. The driver sends a new one whenever the weights that matter most change."""
        self._disk_cap = cap

    @ray.method
    def read_chunk(self, job_number: int, path: str, offset: int) -> bytes:
        """Read a piece of a file that the job's recipe names. The result is empty at the end of the file."""
        self._record_call(job_number)
        with Path(path).open("rb") as file:
            file.seek(offset)
            return file.read(_FILE_CHUNK_BYTES)

    @ray.method
    def claim(self, job_number: int, key: str) -> bool:
        """Try to reserve a window for this job to train. Return False if another job is training it.

        A claim is a file lock, so other sweeps respect it too, and it ends when this process does.
        """
        self._release_claim(job_number)
        lock = files.try_lock(self._windows.folder / "claims" / key)
        if lock is None:
            return False
        self._claims[job_number] = lock
        return True

    @ray.method
    def heartbeat(self, job_number: int, steps: int) -> bool:
        """Record how many steps are done, and return whether the job should continue."""
        progress = self._record_call(job_number)
        progress.steps = max(progress.steps, steps)
        return not self._stopping

    @ray.method
    def warn(self, job_number: int, message: str) -> None:
        self._record_call(job_number).warnings.append(message)

    @ray.method
    def log(self, text: str) -> None:
        """Append a job's lines to the log. This is no sign of life, since a job that is stuck in a loop may print."""
        with suppress(OSError), self._log_file.open("ab") as file:
            file.write(text.encode(errors="backslashreplace"))

    @ray.method
    def fail(self, job_number: int, failure: Failure) -> None:
        """Record why a job has failed. Tune tells its callbacks that a Tune trial raised, but not what."""
        self._record_call(job_number).failure = failure

    @ray.method
    def poll(self, stop: bool) -> dict[int, WorkerProgress]:
        """Mark the hung workers, and return the progress of each running job by its number.

        With `stop`, each worker is told at its next heartbeat to save its state and return.
        """
        self._stopping = stop
        self._discount_suspension()
        self._mark_hung_workers()
        snapshot = {job_number: replace(progress) for job_number, progress in self._progress.items()}
        for progress in self._progress.values():
            # The driver gets these only once.
            progress.keys = []
            progress.warnings = []
        return snapshot

    @ray.method
    def end(self, job_number: int) -> WorkerProgress:
        """Forget a job whose Tune trial has ended, and return its final progress."""
        self._release_claim(job_number)
        return self._progress.pop(job_number, WorkerProgress())

    def _record_call(self, job_number: int) -> WorkerProgress:
        """Note that the job's worker is alive, and return the job's progress."""
        progress = self._progress.setdefault(job_number, WorkerProgress())
        progress.last_call_at = time.monotonic()
        return progress

    def _release_claim(self, job_number: int) -> None:
        lock = self._claims.pop(job_number, None)
        if lock is not None:
            Path(lock.name).unlink(missing_ok=True)
            lock.close()

    def _discount_suspension(self) -> None:
        """Do not count the time for which the sweep was suspended as the workers' silence."""
        now = time.monotonic()
        since_last_poll = now - self._last_poll_at
        self._last_poll_at = now
        if since_last_poll > _SUSPENDED_SECONDS:
            for progress in self._progress.values():
                progress.last_call_at = min(progress.last_call_at + since_last_poll, now)

    def _mark_hung_workers(self) -> None:
        for progress in self._progress.values():
            if time.monotonic() - progress.last_call_at > self._stall_seconds:
                progress.hung = True


@contextmanager
def start_store_actor(folder: Path, stall_seconds: float, log_file: Path) -> Iterator[ActorProxy[StoreActor]]:
    """Serve the windows in `folder` from this node, and append what the jobs print to `log_file`.

    A worker that is silent for `stall_seconds` counts as hung.
    """
    on_this_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    actor_class = ray.remote(StoreActor).options(num_cpus=0, scheduling_strategy=on_this_node)
    store = actor_class.remote(folder, stall_seconds, log_file.absolute())
    try:
        yield store
    finally:
        with suppress(ray.exceptions.RayError):  # A node may have been lost.
            cluster.delete_folders(ray.get(store.worker_folders.remote(), timeout=_CLEANING_SECONDS), _CLEANING_SECONDS)
        ray.kill(store)  # type: ignore[arg-type]
