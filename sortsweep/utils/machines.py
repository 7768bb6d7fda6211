"""What a node has that a job could use."""

from typing import TypedDict


class Gpu(TypedDict):
    """One GPU that torch can use."""

    name: str
    memory: int
    """The total memory in bytes."""
    mps: bool
    """Whether NVIDIA's Multi-Process Service is running on the GPU's machine."""
    exclusive: bool
    """Whether a GPU of this machine is in exclusive-process mode, in which only one process may use it."""


class Machine(TypedDict):
    """The hardware and software of one Ray node, as a probe that ran on that node saw them."""

    host: str
    platform: str
    """As `sys.platform`."""
    cores: int
    """The number of cores that a process may use, within its CPU affinity and its cgroup's quota."""
    memory: int
    """The total memory in bytes."""
    gpus: list[Gpu]
    fault: str | None
    """The reason why torch cannot use the GPUs that it detects, if there is such a problem."""
    versions: dict[str, str]
    """The versions that must be equal on all nodes."""
