"""Decide which resources each job gets, and how many jobs fit on a cluster at once. Imports no Ray."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from sortsweep.config.schema import Resources
from sortsweep.engine.job import require_versions
from sortsweep.errors import BadInput, SortsweepError
from sortsweep.utils.machines import Gpu, Machine

MAX_JOBS_PER_GPU = 4
"""The most jobs that share a GPU under `gpus: auto`. Their kernels take turns, so more would gain little."""
MAX_JOBS_PER_GPU_WITH_MPS = 16
"""The same under NVIDIA's Multi-Process Service, which runs the kernels of different processes at the same time."""
_GPU_BYTES_PER_JOB = 1.5 * 2**30
"""The memory that is allowed for a small model and its process's CUDA context, when many jobs share a GPU."""
_ROUNDING = 1e-9

Nodes = Mapping[str, Mapping[str, float]]
"""The resources that Ray offers, by node id."""


class NoRoom(BadInput):
    """No node can hold a job."""


@dataclass(frozen=True)
class Placement:
    """The resources and the device of each job of a launch."""

    cpus: float
    gpus: float
    device: str = "cpu"
    versions: dict[str, str] = field(default_factory=dict)
    """The versions on the probed nodes that can hold a job. A node that joins later must have the same."""
    cores: dict[str, int] = field(default_factory=dict)
    """The usable cores of each probed node, by node id. Ray may count cores that the node's processes cannot use."""
    notes: tuple[str, ...] = ()
    """Warnings for the user."""
    gpus_by_size: tuple[float, float] | None = None
    """The `gpus` of a large model and of a small one, if only training it can tell which it is."""

    def for_size(self, small: bool) -> "Placement":
        """Return the placement for models that were measured to be small, or were not."""
        return replace(self, gpus=self.gpus_by_size[small]) if self.gpus_by_size else self

    def slots(self, nodes: Nodes) -> int:
        """Return how many jobs fit on `nodes` at once."""
        return sum(self._slots_on(node_id, offer) for node_id, offer in nodes.items())

    def _slots_on(self, node_id: str, offer: Mapping[str, float]) -> int:
        # A node with fewer usable cores than a job asks for still runs one, provided that Ray offers enough.
        usable_cores = max(self.cores.get(node_id, math.inf), self.cpus)
        cpus = min(offer.get("CPU", 0), usable_cores)
        slots_by_cpu = math.floor(cpus / self.cpus + _ROUNDING)
        if not self.gpus:
            return slots_by_cpu
        if self.gpus > 1:
            return min(slots_by_cpu, int(offer.get("GPU", 0) // self.gpus))
        # A job's share cannot be spread over two GPUs.
        jobs_per_gpu = math.floor(1 / self.gpus + _ROUNDING)
        return min(slots_by_cpu, int(offer.get("GPU", 0)) * jobs_per_gpu)

    def __str__(self) -> str:
        parts = []
        if self.gpus > 0:
            parts.append(f"{self.gpus:g} {'GPUs' if self.gpus > 1 else 'GPU'} each")
        if self.device == "cpu":
            parts.append("on the CPU")
        return ", ".join(parts)


def place(resources: Resources, nodes: Nodes, machines: Mapping[str, Machine], small: bool) -> Placement:
    """Turn the `resources` that a sweep asks for into a placement.

    `nodes` is what Ray offers and `machines` is what the probe found, both by node id. `small` says whether the models
    are known to be small. Raises `NoRoom` if no node can hold a job, for which Ray would wait forever.
    """
    for machine in machines.values():
        if machine["fault"]:
            raise SortsweepError(f"on {machine['host']}, {machine['fault']}")

    cpus = resources.cpus
    gpus = _gpus_per_job(resources, nodes, machines, small)
    gpus_if_small = _gpus_per_job(resources, nodes, machines, small=True)
    cores = {node_id: machine["cores"] for node_id, machine in machines.items()}
    job_size = Placement(cpus, gpus, cores=cores)
    hosts = [machine for node_id, machine in machines.items() if job_size.slots({node_id: nodes[node_id]})]
    if not hosts:
        raise NoRoom(
            f"sweep.resources: a trial needs {cpus:g} CPUs and {gpus:g} GPUs, but no node has them "
            f"(nodes have {_describe_nodes(nodes)}). Change them in the search space, and run `tune` on it"
        )

    first_host = hosts[0]
    for machine in hosts:
        require_versions(machine["host"], machine["versions"], first_host["versions"], required_by=first_host["host"])

    has_cuda = any(machine["gpus"] for machine in hosts)
    return Placement(
        cpus=cpus,
        gpus=gpus,
        device="cuda" if gpus and has_cuda else "cpu",
        versions=first_host["versions"],
        cores=cores,
        notes=_unusable_gpu_notes(nodes, machines) if resources.gpus != 0 else (),
        gpus_by_size=(gpus, gpus_if_small) if gpus != gpus_if_small else None,
    )


def _gpus_per_job(resources: Resources, nodes: Nodes, machines: Mapping[str, Machine], small: bool) -> float:
    gpus = _automatic_gpus(resources.cpus, nodes, machines, small) if resources.gpus == "auto" else resources.gpus
    # Under MPS, the service is the one process that uses the GPU.
    is_exclusive = any(gpu["exclusive"] and not gpu["mps"] for machine in machines.values() for gpu in machine["gpus"])
    return math.ceil(gpus) if is_exclusive else gpus


def _automatic_gpus(cpus: float, nodes: Nodes, machines: Mapping[str, Machine], small: bool) -> float:
    """Resolve `gpus: auto`. A job gets a whole GPU, but small models share one as far as there are cores to feed it."""
    jobs_per_gpu_by_node = []
    for node_id, machine in machines.items():
        if machine["gpus"]:
            offer = nodes[node_id]
            slots_by_cpu = min(offer.get("CPU", 0), machine["cores"]) / cpus
            jobs_per_gpu_by_node.append(slots_by_cpu // offer["GPU"])
            jobs_per_gpu_by_node += [_most_jobs_on(gpu) for gpu in machine["gpus"]]
    if not jobs_per_gpu_by_node:
        return 0
    if not small:
        return 1.0
    jobs_per_gpu = max(1, min(jobs_per_gpu_by_node))
    # Ray counts resources in ten-thousandths, so the share is rounded down to those.
    return math.floor(1e4 / jobs_per_gpu) / 1e4


def _most_jobs_on(gpu: Gpu) -> int:
    if not gpu["mps"]:
        return MAX_JOBS_PER_GPU
    jobs_by_memory = int(gpu["memory"] / _GPU_BYTES_PER_JOB)
    return max(MAX_JOBS_PER_GPU, min(MAX_JOBS_PER_GPU_WITH_MPS, jobs_by_memory))


def _describe_nodes(nodes: Nodes) -> str:
    sizes = [f"{offer.get('CPU', 0):g} CPUs and {offer.get('GPU', 0):g} GPUs" for offer in nodes.values()]
    return ", ".join(dict.fromkeys(sizes))


def _unusable_gpu_notes(nodes: Nodes, machines: Mapping[str, Machine]) -> tuple[str, ...]:
    """Name each host on which Ray counts a GPU that torch cannot use. That is to be expected only of a Mac."""
    notes = [
        f"Ray offers a GPU on {machine['host']}, but torch {machine['versions']['torch']} has no CUDA device there."
        for node_id, machine in machines.items()
        if nodes[node_id].get("GPU") and not machine["gpus"] and machine["platform"] != "darwin"
    ]
    return tuple(dict.fromkeys(notes))
