"""Having an autoscaler add nodes. The demand is waiting tasks, so it ends with the driver, after kill -9 too."""

import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import ray

_MOST_ASKED = 64
_PATIENCE_SECONDS = 20
"""Within which an autoscaler begins to start a node. It looks every 5 s."""


class NodeRequest:
    """For slots of this size."""

    def __init__(self, cpus: float, gpus: float) -> None:
        self._task: Any = ray.remote(num_cpus=cpus, num_gpus=gpus)(lambda: None)
        self._waiting: list[Any] = []

    def ask_for(self, slots: int) -> None:
        """That many more than the cluster has."""
        self._waiting = ray.wait(self._waiting, num_returns=len(self._waiting), timeout=0)[1] if self._waiting else []
        while len(self._waiting) > max(slots, 0):
            ray.cancel(self._waiting.pop())
        self._waiting += [self._task.remote() for _ in range(min(slots, _MOST_ASKED) - len(self._waiting))]

    def wait_for_one(self, should_stop: Callable[[], bool]) -> bool:
        """Whether a node came. Waits for as long as one is being started."""
        call, deadline = self._task.remote(), time.monotonic() + _PATIENCE_SECONDS
        while not ray.wait([call], timeout=1)[0]:
            if time.monotonic() > deadline and _is_starting_nodes():
                deadline = time.monotonic() + _PATIENCE_SECONDS
            if time.monotonic() > deadline + 5 or should_stop():
                ray.cancel(call)
                return False
        return True


def _is_starting_nodes() -> bool:
    """`ray status` is the one public view that both of Ray's autoscalers have."""
    command = [
        sys.executable,
        "-m",
        "ray.scripts.scripts",
        "status",
        "--address",
        ray.get_runtime_context().gcs_address,
    ]
    status = subprocess.run(command, capture_output=True, text=True).stdout
    return "Pending:" in status and "(no pending nodes)" not in status
