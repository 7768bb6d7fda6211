"""Ask a cluster's autoscaler for more nodes.

A request is a number of empty tasks, each as large as one job, that wait for room. Ray drops a driver's tasks when the
driver ends, also after kill -9, so a request never outlives its sweep.
"""

import subprocess
import time
from collections.abc import Callable
from typing import Any

import ray

from sortsweep.utils import private_apis

_MAX_WAITING_TASKS = 64
_AUTOSCALER_INTERVAL_SECONDS = 5
"""How often an autoscaler looks at the waiting tasks."""
_PATIENCE_SECONDS = 20
"""An autoscaler that is going to add a node begins to start it within this time."""


class NodeRequest:
    """A request for room for more jobs."""

    def __init__(self) -> None:
        self._size: tuple[float, float] | None = None
        self._waiting: list[Any] = []

    def ask_for(self, slots: int, cpus: float, gpus: float) -> None:
        """Ask for room for `slots` more jobs of this size than the cluster can hold, in place of the last request."""
        if (cpus, gpus) != self._size:
            self.withdraw()
            self._size = (cpus, gpus)
        if self._waiting:
            _, self._waiting = ray.wait(self._waiting, num_returns=len(self._waiting), timeout=0)
        wanted = min(max(slots, 0), _MAX_WAITING_TASKS)
        self.withdraw(keep=wanted)
        while len(self._waiting) < wanted:
            self._waiting.append(_start_empty_task(cpus, gpus))

    def withdraw(self, keep: int = 0) -> None:
        while len(self._waiting) > keep:
            ray.cancel(self._waiting.pop())


def wait_for_room(cpus: float, gpus: float, should_stop: Callable[[], bool]) -> bool:
    """Ask for room for one job, and return whether it came. The wait lasts as long as a node is being started."""
    task = _start_empty_task(cpus, gpus)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        finished, _ = ray.wait([task], timeout=1)
        if finished:
            return True
        if time.monotonic() > deadline and _is_starting_nodes():
            deadline = time.monotonic() + _PATIENCE_SECONDS
        if time.monotonic() > deadline + _AUTOSCALER_INTERVAL_SECONDS or should_stop():
            ray.cancel(task)
            return False


_empty_task: Any = ray.remote(lambda: None)


def _start_empty_task(cpus: float, gpus: float) -> Any:
    return _empty_task.options(num_cpus=cpus, num_gpus=gpus).remote()


def _is_starting_nodes() -> bool:
    # Ray has two autoscalers, and `ray status` is the only public interface that both of them have.
    address = ray.get_runtime_context().gcs_address
    command = private_apis.ray_command("status", "--address", address)
    status = subprocess.run(command, capture_output=True, text=True).stdout
    return "Pending:" in status and "(no pending nodes)" not in status
