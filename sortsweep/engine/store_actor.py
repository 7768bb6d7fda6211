"""The window store as an actor on the driver's node, so that workers need no disk and no route of their own."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import ray
from ray.actor import ActorProxy
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sortsweep.engine.job import Failure
from sortsweep.store.windows import FolderStore, Kind
from sortsweep.utils import files

_AWAY_SECONDS = 3
"""A driver that has not looked for this long was suspended, and its workers may have been too."""


@dataclass
class WorkerProgress:
    """Of a running trial, between its reports."""

    keys: list[str] = field(default_factory=list)
    steps: int = 0
    saved: bool = False
    hung: bool = False
    failure: Failure | None = None
    notes: list[str] = field(default_factory=list)
    heard: float = field(default_factory=time.monotonic)


class StoreActor:
    """It sees every call of a worker, and so is also the watchdog. `trial` is a trial's number."""

    def __init__(self, folder: Path, stall_seconds: float) -> None:
        self.windows, self.stall_seconds, self.stopping = FolderStore(folder), stall_seconds, False
        self.running: dict[int, WorkerProgress] = {}
        self.watched = time.monotonic()
        self.workers: dict[int, Any] = {}
        self.claims: dict[int, IO[bytes]] = {}

    def _heard(self, trial: int) -> WorkerProgress:
        self.running.setdefault(trial, WorkerProgress()).heard = time.monotonic()
        return self.running[trial]

    def _release(self, trial: int) -> None:
        if (lock := self.claims.pop(trial, None)) is not None:
            Path(lock.name).unlink(missing_ok=True)
            lock.close()

    @ray.method
    def begin(self, trial: int, keys: list[str], worker: Any) -> None:
        self._heard(trial).keys, self.workers[trial] = keys, worker

    @ray.method
    def get(self, trial: int, key: str, kind: Kind) -> bytes | None:
        self._heard(trial)
        return self.windows.get(key, kind)

    @ray.method
    def put(self, trial: int, key: str, kind: Kind, content: bytes) -> None:
        self.windows.put(key, kind, content)
        self._heard(trial).saved |= kind != "record"
        if kind == "record":
            self._release(trial)

    @ray.method
    def read(self, trial: int, path: str, offset: int) -> bytes:
        """A piece of a file that the trial's recipe names."""
        self._heard(trial)
        with Path(path).open("rb") as file:
            file.seek(offset)
            return file.read(2**23)

    @ray.method
    def claim(self, trial: int, key: str) -> bool:
        """Whether nobody else is training this window. A file lock, so that it spans sweeps and ends with this one."""
        self._release(trial)
        if (lock := files.try_lock(self.windows.folder / "claims" / key)) is not None:
            self.claims[trial] = lock
        return lock is not None

    @ray.method
    def heartbeat(self, trial: int, steps: int) -> bool:
        """Whether to go on."""
        progress = self._heard(trial)
        progress.steps = max(progress.steps, steps)
        return not self.stopping

    @ray.method
    def note(self, trial: int, message: str) -> None:
        self._heard(trial).notes.append(message)

    @ray.method
    def fail(self, trial: int, failure: Failure) -> None:
        """Tune shows its callbacks that a trial raised, but not what."""
        self._heard(trial).failure = failure

    @ray.method
    def watch(self, stop: bool) -> dict[int, WorkerProgress]:
        """For the driver. Kills the workers that have been silent for too long."""
        self.stopping, away, self.watched = stop, time.monotonic() - self.watched, time.monotonic()
        for progress in self.running.values() if away > _AWAY_SECONDS else ():
            progress.heard = min(progress.heard + away, self.watched)
        for trial, worker in self.workers.items():
            if not (progress := self.running[trial]).hung and time.monotonic() - progress.heard > self.stall_seconds:
                progress.hung = True
                ray.kill(worker)
        found = {trial: replace(progress) for trial, progress in self.running.items()}
        for progress in self.running.values():
            progress.keys, progress.notes = [], []  # the driver has them now
        return found

    @ray.method
    def end(self, trial: int) -> WorkerProgress:
        self._release(trial)
        self.workers.pop(trial, None)
        return self.running.pop(trial, WorkerProgress())


@contextmanager
def start_store_actor(folder: Path, stall_seconds: float) -> Iterator[ActorProxy[StoreActor]]:
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    store = ray.remote(StoreActor).options(num_cpus=0, scheduling_strategy=here).remote(folder, stall_seconds)
    try:
        yield store
    finally:
        ray.kill(store)  # type: ignore[arg-type]
